"""The command that brings in files."""

import gc
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from turnstore_projections.errors import InvalidInput, NotFound

from .app import ERROR, AsJson, StoreOptions, WireName, command
from .terminal import Styled, counted, note, progress, say, say_json, say_table

if TYPE_CHECKING:
    from ..importers import Report

_LISTED = 20
_SEARCHED = ".json, .jsonl and .ndjson"


@command("import")
def import_(
    db: StoreOptions,
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Files, or folders to look through.")],
    id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="The conversation's id. Default: from the file.")
    ] = None,
    wire: WireName = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="The model. Default: from the file.")] = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="The owner of what is imported.")] = None,
    as_json: AsJson = False,
) -> None:
    """Bring in conversations from files.

    It reads request bodies, lists of messages, turnstore's export of messages, the sessions of Claude Code, Codex and
    pi, and the data exports of ChatGPT and Claude.ai. Importing again adds only what is new.
    """
    from ..importers.files import Importer
    from ..importers.formats import WHAT_IS_READ

    if missing := next((path for path in paths if not path.exists()), None):
        raise NotFound(f"There is no file or folder {str(missing)!r}.", "Check the path.")
    one_file = len(paths) == 1 and not paths[0].is_dir()
    if id is not None and not one_file:
        raise InvalidInput("--id names what is in one file.", "Import that file on its own, or leave --id out.")
    store, create = db.open_or_stand_in()
    with progress("Importing") as tell, _collecting_seldom():
        importer = Importer(store, wire, model, owner, tell, create)
        reports = [importer.one(paths[0], id)] if one_file else importer.many(paths)
    if not any(report.format or report.error for report in reports):
        _say_notes(reports)
        raise NotFound("No file there holds a conversation.", f"Folders are searched for {_SEARCHED}. {WHAT_IS_READ}")
    if as_json:
        say_json(reports)
    else:
        _summarise(reports)
    if refused := [report for report in reports if report.error]:
        for report in refused:
            for error in report.refused or [str(report.error)]:
                note(Styled("Error: ", "red"), f"{report.file}: {error}")
        raise typer.Exit(ERROR)


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """A large file is millions of objects with no cycles, which the garbage collector would keep visiting."""
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _summarise(reports: list["Report"]) -> None:
    changed = [(each, report.format) for report in reports for each in report.conversations if each.added]
    if changed:
        rows = [(each.id, source, each.added, each.forks) for each, source in changed[:_LISTED]]
        say_table(("Conversation", "From", "New messages", "New forks"), rows)
        if len(changed) > _LISTED:
            say(Styled(f"and {len(changed) - _LISTED:,} more, which --json lists", "dim"))
        added, conversations = sum(each.added for each, _ in changed), len({each.conversation for each, _ in changed})
        say()
        say(Styled(f"Added {counted(added, 'message')} to {counted(conversations, 'conversation')}.", "green"))
    else:
        say("Nothing was added.")
    if present := sum(each.present for report in reports for each in report.conversations):
        say(f"Already stored: {counted(present, 'message')}.")
    if left_out := sum((report.left_out for report in reports), Counter()):
        say()
        say_table(("Count", "Left out"), [(count, reason) for reason, count in left_out.most_common()])
    _say_notes(reports)


def _say_notes(reports: list["Report"]) -> None:
    for report in reports:
        for text in report.notes:
            note(Styled("Note: ", "yellow"), f"{report.file}: {text}")
