"""The command that runs the HTTP service."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from turnstore_projections.errors import InvalidInput

from .app import StoreOptions, command, text_of
from .terminal import say


@command("serve")
def serve(
    db: StoreOptions,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 picks a free one.")] = 8642,
    workers: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="How many processes serve.")] = 1,
    tokens: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Lines of `TOKEN read|write TENANT`, in place of one token.")
    ] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Let no token write.")] = False,
) -> None:
    """Serve the HTTP API and the viewer.

    The token is $TURNSTORE_TOKEN, or else is made and printed at start.
    """
    import secrets

    from ..extras import require
    from ..frontends import check_unlocked
    from ..listening import listen
    from ..service.access import Access, Tokens, parse_tokens

    require("uvicorn", "server")
    from ..service.running import run

    if not host.strip():  # which would mean every address
        raise InvalidInput("--host is empty.", "Give it a value, or leave it out.")
    if db.url == ":memory:" and workers > 1:
        raise InvalidInput("Workers cannot share a database in memory.", "Give --db a path or a URL.")
    made = None if tokens or os.environ.get("TURNSTORE_TOKEN") else secrets.token_urlsafe(24)
    if tokens:
        granted = parse_tokens(text_of(tokens))
    else:
        granted = {made or os.environ["TURNSTORE_TOKEN"].strip(): Access(db.tenant)}
    granted = {token: Access(access.tenant, read_only or access.read_only) for token, access in granted.items()}
    Tokens(granted)  # so that a weak token fails here, not in each worker
    check_unlocked(db.open(create=not read_only))
    with listen(host, port) as listener:
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        say(f"API:    {url}/openapi.json")
        say(f"Viewer: {url}/viewer/{f'#token={made}' if made else ''}")
        if made:
            say(f"Token:  {made}")
        sys.stdout.flush()
        run(listener, db.url, db.schema, granted, workers)
