"""Commands that find conversations and messages."""

from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from turnstore_projections.errors import InvalidInput
from turnstore_projections.validation import if_given

from .app import AsJson, StoreOptions, command
from .terminal import Piece, Styled, columns, excerpt, note, progress, say, say_json, say_lines, say_table, when

if TYPE_CHECKING:
    from .. import Hit, Page

Owner = Annotated[str | None, typer.Option(metavar="NAME", help="Only this owner's.")]
Cursor = Annotated[str | None, typer.Option("--cursor", metavar="CURSOR", help="Go on from where the last page ended.")]

_BESIDE_TITLE = 85  # about the width of the other columns


@command("ls")
def ls(
    db: StoreOptions,
    owner: Owner = None,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only those that this agent spoke in.")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Only those that used this model.")] = None,
    metadata: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=TEXT", help="Only those with this metadata; KEY:=JSON for a number."),
    ] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Only those last active at or after this.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Only those last active before this.")] = None,
    named: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only those with this in their id or title.")
    ] = None,
    active_since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those with any activity at or after this.")
    ] = None,
    active_until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only those with any activity before this.")
    ] = None,
    limit: Annotated[int | None, typer.Option("--limit", "-n", min=1, metavar="N", help="At most N.")] = None,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """List conversations, latest activity first."""
    wanted = dict(map(_pair, metadata or ()))
    times = {"since": since, "until": until, "active_since": active_since, "active_until": active_until}
    moments = {name: moment(time) for name, time in times.items()}
    store = db.open()
    page = store.conversations(
        owner=if_given(owner),
        metadata=wanted,
        agent=agent,
        model=model,
        named=named,
        limit=limit,
        cursor=cursor,
        **moments,
    )
    if as_json:
        say_json(page)
    elif page:
        width = max(columns() - _BESIDE_TITLE, 30)
        rows = ((c.id, c.updated, c.owner, c.branches, c.messages, excerpt(c.title, width)) for c in page)
        say_table(("Conversation", "Last active", "Owner", "Branches", "Messages", "Title"), rows)
    else:
        note("No conversations.")
        db.note_if_elsewhere(store)
    _more(page)


@command("search")
def search(
    db: StoreOptions,
    words: Annotated[list[str], typer.Argument(metavar="WORDS...", help="Any text; none of it is an operator.")],
    owner: Owner = None,
    conversation: Annotated[str | None, typer.Option(metavar="ID", help="Only in this conversation.")] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, metavar="N", help="At most N.")] = 20,
    cursor: Cursor = None,
    as_json: AsJson = False,
) -> None:
    """Find the messages that hold all the words."""
    page = db.open().search(
        " ".join(words), owner=if_given(owner), conversation=conversation, limit=limit, cursor=cursor
    )
    if as_json:
        say_json(page)
    elif page:
        say_lines(line for hit in page for line in _shown(hit))
    else:
        note("No messages match.")
    _more(page)


@command("rebuild")
def rebuild(
    db: StoreOptions,
    feed: Annotated[bool, typer.Option("--feed", help="Also reset the feed. Its followers must start afresh.")] = False,
) -> None:
    """Make the list and the search index again from the log."""
    store = db.open()
    with progress("Rebuilding") as tell:
        store.rebuild(feed=feed, progress=tell)
    say(f"Rebuilt the list and the search index of tenant {db.tenant!r}.")
    if feed:
        say("Reset its feed.")


def _more(page: "Page[Any, str]") -> None:
    if page.cursor is not None:
        note(Styled(f"There are more: add --cursor={page.cursor}", "dim"))


def _shown(hit: "Hit") -> Iterator[list[Piece]]:
    about = f"  {when(hit.time)}  {hit.role if hit.kind == 'message' else hit.kind or ''}"
    yield [Styled(f"{hit.branch}@{hit.point}", "cyan"), Styled(about, "dim")]
    text = "".join(" " if char in "\t\r\n" else char for char in hit.snippet)
    pieces: list[Piece] = ["    ", Styled(hit.damage or "", "red")]
    done = 0
    for start, stop in hit.matches:
        pieces += (text[done:start], Styled(text[start:stop], "bold"))
        done = stop
    yield [*pieces, text[done:]]


def _pair(given: str) -> tuple[str, Any]:
    from turnstore_projections.jsonio import parse

    key, equals, value = given.partition("=")
    if not equals:
        raise InvalidInput(f"{given!r} is not a filter on metadata.", "Write KEY=TEXT, or KEY:=JSON.")
    return (key[:-1], parse(value, f"value of {key[:-1]}")) if key.endswith(":") else (key, value)


def moment(given: str | None) -> datetime | None:
    try:
        return None if given is None else datetime.fromisoformat(given)
    except ValueError as error:
        raise InvalidInput(f"{given!r} is not a time.", "Write it as 2026-03-31 or 2026-03-31T14:00+02:00.") from error
