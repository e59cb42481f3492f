"""Commands that print and compare request bodies."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from os.path import isfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from turnstore_projections.errors import Erased, NotFound

from .app import FAILED, AsJson, BranchId, StoreOptions, WireName, command
from .terminal import Styled, note, say_body, say_json, say_lines

if TYPE_CHECKING:
    from .. import Payload, Request, Store

Described = Annotated[bool, typer.Option("--json", help="Print JSON with the path and headers, and the body as text.")]


@command("payload")
def payload(
    db: StoreOptions,
    branch: BranchId,
    at: Annotated[int | None, typer.Option(metavar="POINT", help="The point. Default: the head.")] = None,
    as_json: Described = False,
) -> None:
    """Print the request body for a point of a branch.

    It is computed from the log, and nothing is written.
    """
    _say_payload(db.open().branch(branch).payload(at), as_json)


@command("replay")
def replay(
    db: StoreOptions,
    request: Annotated[str, typer.Argument(metavar="REQUEST", help="A request's id, BRANCH@POINT.")],
    bundle: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Read it from an exported bundle, and open no database.")
    ] = None,
    response: Annotated[bool, typer.Option("--response", help="Print the provider's response instead.")] = False,
    as_json: Described = False,
) -> None:
    """Print the exact bytes of a recorded request.

    They are rebuilt from the log, and checked against the request's SHA-256.
    """
    with _holding(request, bundle, db) as store:
        found = _recorded(store, request) if response else store.replay(request)
    if not response:
        _say_payload(found.payload, as_json)
    elif found.response is None:
        raise NotFound(f"Request {request!r} has no response on record.", f"Its outcome is {found.outcome!r}.")
    else:
        say_json(found.response)


def _holding(request: str, bundle: Path | None, db: StoreOptions) -> "AbstractContextManager[Store]":
    from ..frontends import bundle_key, store_holding

    return nullcontext(db.open()) if bundle is None else store_holding(bundle, bundle_key(), request, db.named_tenant)


def _recorded(store: "Store", id: str) -> "Request":
    """The request, even where its body was erased: its response may remain."""
    from ..frontends import request_named

    try:
        return store.replay(id)
    except Erased:
        if (found := request_named(store, id)).response is None:
            raise
        return found


@command("diff")
def diff(
    db: StoreOptions,
    earlier: Annotated[str, typer.Argument(metavar="A", help="A file, a request's id, a branch, or BRANCH@POINT.")],
    later: Annotated[str, typer.Argument(metavar="B", help="Any of the same.")],
    wire: WireName = None,
    as_json: AsJson = False,
) -> None:
    """Tell whether request B extends A, or where they first part.

    The exit status is 1 if it does not.
    """
    from .. import compare

    store = cache(db.open)  # two files need no database
    result = compare(_named(earlier, store), _named(later, store), wire=wire)
    if as_json:
        say_json(result)
    else:
        verdict, *excerpts = str(result).split("\n")
        say_lines([[Styled(verdict, "green" if result.extends else "red")], *([line] for line in excerpts)])
    if not result.extends:
        raise typer.Exit(FAILED)


def _named(name: str, store: Callable[[], "Store"]) -> object:
    """A file's bytes, a branch's payload at its head or a point, or the request recorded at that point."""
    if isfile(name) or name.startswith("/dev/"):  # the shell's <(command) is not a regular file
        return Path(name).read_bytes()
    branch, _, point = name.rpartition("@")
    try:
        with suppress(NotFound):
            return store().branch(name).payload()
        if branch and point.isascii() and point.isdigit() and len(point) < 19:
            with suppress(NotFound):
                return store().replay(name)
            return store().branch(branch).payload(int(point))
        store()
    except NotFound as error:
        raise NotFound(f"{name!r} is not a file. {error.cause}", error.remedy) from error
    raise NotFound(f"There is no file, branch or request {name!r}.", "Check the name, the database and the tenant.")


def _say_payload(payload: "Payload", as_json: bool) -> None:
    from ..serialise import shape

    if as_json:
        say_json({**shape(payload), "body": payload.body.decode()})
        return
    say_body(payload.body)
    if payload.omitted:
        note(Styled(f"The body leaves out {len(payload.omitted):,} of the stored parts; --json lists them.", "dim"))
