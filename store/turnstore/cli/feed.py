"""The command that prints a tenant's feed."""

import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Annotated

import typer

from .app import StoreOptions, command
from .terminal import Piece, Styled, excerpt, note, say_json, say_lines

if TYPE_CHECKING:
    from .. import FeedEntry

PAGE = 1000
PAUSE = 0.2  # seconds between looks, once it has caught up


@command("changes")
def changes(
    db: StoreOptions,
    after: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="Start after this entry, or at `now`. Default: the start.")
    ] = None,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Wait for more, until interrupted.")] = False,
    topic: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only entries with this topic.")] = None,
    content: Annotated[bool, typer.Option("--content", help="Also give each owner, event and message.")] = False,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=1, metavar="N", help="At most N.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON for each entry instead.")] = False,
) -> None:
    """Print the tenant's feed: every event of every branch, in one order."""
    store, printed = db.open(), 0
    with suppress(KeyboardInterrupt) if follow else nullcontext():
        while limit is None or printed < limit:
            room = PAGE if limit is None else min(PAGE, limit - printed)
            page = store.changes(after=after, limit=room, topics=topic or None, content=content)
            if as_json:
                for entry in page:
                    say_json(entry)
            else:
                say_lines(list(_shown(entry)) for entry in page)
            after, printed = page.cursor, printed + len(page)
            if not page.more:
                if not follow:
                    break
                time.sleep(PAUSE)
    if not printed:
        note(f"No changes. To go on from here, add --after={after}" if after else "No changes.")
        db.note_if_elsewhere(store)


def _shown(entry: "FeedEntry") -> Iterator[Piece]:
    yield from (Styled(entry.cursor, "dim"), f"  {entry.key}  {entry.topic:<9}  ")
    if entry.branch is not None:
        yield Styled(f"{entry.branch}@{entry.point}", "cyan")
    if entry.destroyed:
        yield "  destroyed " + ", ".join(f"{a}" if a == b else f"{a}-{b}" for a, b in entry.destroyed)
    if entry.message:
        yield f"  {entry.message.role}: {excerpt(entry.message.text)}"
    if entry.damage:
        yield Styled(f"  {entry.damage}", "red")
