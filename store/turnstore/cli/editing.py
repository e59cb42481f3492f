"""Commands that change a branch."""

from pathlib import Path
from typing import Annotated

import typer

from turnstore_projections.errors import InvalidInput

from .app import AsJson, BranchId, StoreOptions, command, text_of
from .terminal import say, say_json


@command("fork")
def fork(
    db: StoreOptions,
    branch: BranchId,
    at: Annotated[
        int | None, typer.Option(metavar="POINT", help="The last point it inherits. Default: the head.")
    ] = None,
    before: Annotated[int | None, typer.Option(metavar="POINT", help="The first point it does not inherit.")] = None,
    boundary: Annotated[str | None, typer.Option(metavar="TEXT", help="A notice to follow that history.")] = None,
    id: Annotated[str | None, typer.Option("--id", metavar="ID", help="Its id. Default: a random one.")] = None,
    helper: Annotated[bool, typer.Option("--helper", help="Hide it from a chat's UI.")] = False,
    no_history: Annotated[bool, typer.Option("--no-history", help="Start it with no messages.")] = False,
    as_json: AsJson = False,
) -> None:
    """Start a branch from a point of another, and print its id."""
    child = (
        db.open()
        .branch(branch)
        .fork(at, before=before, boundary=boundary, id=id, helper=helper, history=not no_history)
    )
    if as_json:
        say_json(child)
    else:
        say(child.id)


@command("update")
def update(
    db: StoreOptions,
    branch: BranchId,
    metadata: Annotated[str, typer.Argument(metavar="JSON", help='Such as {"title": "Late order", "pinned": null}.')],
) -> None:
    """Merge into a branch's metadata, and print the result. A key that is given null is removed."""
    from turnstore_projections.jsonio import parse

    say_json(db.open().branch(branch).update(parse(metadata, "metadata")))


@command("compact")
def compact(
    db: StoreOptions,
    branch: BranchId,
    summary: Annotated[str | None, typer.Argument(metavar="[SUMMARY]", help="The summary's text.")] = None,
    file: Annotated[Path | None, typer.Option("--file", metavar="FILE", help="Read the summary from a file.")] = None,
    through: Annotated[
        int | None, typer.Option(metavar="POINT", help="The last point that it replaces. Default: the head.")
    ] = None,
    as_of: Annotated[
        int | None, typer.Option(metavar="POINT", help="The head when the summary was written. Default: --through.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Replace a branch's history with a summary.

    The originals stay in the log, and every earlier request still replays.
    """
    if (summary is None) == (file is None):
        raise InvalidInput("A compaction takes one summary.", "Give its text, or --file, but not both.")
    text = text_of(file).strip() if file else summary or ""
    message = db.open().branch(branch).compact(text, through, as_of=as_of)
    if as_json:
        say_json(message)
    else:
        say(f"The summary at point {message.point} replaces the history of {branch} through point {message.through}.")


@command("enqueue")
def enqueue(
    db: StoreOptions,
    branch: BranchId,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What the user says.")],
    as_json: AsJson = False,
) -> None:
    """Steer a running turn.

    The text enters the history before that turn's next request, or else opens the next turn.
    """
    [message] = db.open().branch(branch).enqueue(text)
    if as_json:
        say_json(message)
    else:
        say(f"The input is queued at point {message.point} of {branch}.")
