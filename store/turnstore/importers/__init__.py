"""Brings in conversations from files: request bodies, lists of messages, and Claude Code's, Codex's and ChatGPT's."""

import os
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from turnstore_projections.validation import check_optional_name
from turnstore_projections.wires import wire_named
from turnstore_projections.wires.json_access import obj

from .. import Conflict, InvalidInput, NotFound, Store
from ..progress import Progress
from . import chatgpt, claude_code, codex, plain
from .outline import Imported, Outline, Reading, Report
from .records import Record, records_in
from .storing import Storing

__all__ = ["Imported", "Report", "import_file", "import_files"]


_FORMATS = (claude_code, codex, chatgpt, plain)
_SAMPLE = 20  # records that may come before one that shows the format
_SUFFIXES = (".json", ".jsonl", ".ndjson")


class _Unrecognised(InvalidInput):
    pass


def import_file(
    store: Store,
    file: str | os.PathLike[str],
    *,
    id: str | None = None,
    wire: str | None = None,
    model: str | None = None,
    owner: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Stores what the store lacks of the file's conversations. A file with anything wrong in it stores nothing."""
    _check_options(id, wire, model, owner)
    reading = Reading(Path(file), Report(os.fspath(file)), id, wire, model)
    meter = _Meter([reading.path], progress)
    try:
        _import(store, reading, owner, meter)
    except (InvalidInput, Conflict, NotFound) as error:
        kind = InvalidInput if isinstance(error, InvalidInput) else type(error)
        raise kind(f"{os.fspath(file)}: {error.cause}", error.remedy) from error
    meter.finish(reading.path)
    return reading.report


def import_files(
    store: Store,
    *paths: str | os.PathLike[str],
    wire: str | None = None,
    model: str | None = None,
    owner: str | None = None,
    progress: Progress | None = None,
) -> list[Report]:
    """Imports these files, and the JSON files in and below these folders. One that is refused stops no other."""
    _check_options(None, wire, model, owner)
    named = [Path(path) for path in paths]
    files = list(dict.fromkeys(file for path in named for file in _files_in(path)))
    meter, reports = _Meter(files, progress), []
    for file in files:
        reports.append(report := Report(str(file)))
        try:
            _import(store, Reading(file, report, None, wire, model), owner, meter)
        except (InvalidInput, Conflict, NotFound) as error:
            passed_over = isinstance(error, _Unrecognised) and file not in named
            notes, refusal = ([error.cause], None) if passed_over else ([], str(error))
            reports[-1] = Report(report.file, report.format, report.conversations, notes=notes, error=refusal)
        meter.finish(file)
    return reports


def _check_options(id: str | None, wire: str | None, model: str | None, owner: str | None) -> None:
    for what, value in (("conversation id", id), ("model", model), ("owner", owner)):
        check_optional_name(value, what)
    if wire is not None:
        wire_named(wire)


def _files_in(path: Path) -> list[Path]:
    """Those nearer the top come first, so that a session is stored before its subagents."""
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file())
    return sorted((file for file in found if not file.name.startswith("._")), key=lambda f: (len(f.parts), f))


def _import(store: Store, reading: Reading, owner: str | None, meter: "_Meter") -> None:
    report = reading.report
    try:
        with reading.path.open("rb") as file:
            outlines = _outlines(records_in(file, report.notes, meter.advance), reading)
    except OSError as error:
        kind = NotFound if isinstance(error, FileNotFoundError) else InvalidInput
        raise kind(f"The file cannot be read: {error.strerror}.", "Check the path and its permissions.") from error
    prepared = [Storing(store, outline, owner, report) for outline in outlines]
    share = _size(reading.path) / max(sum(sum(storing.sizes.values()) for storing in prepared), 1)
    for storing in prepared:
        if imported := storing.write(lambda size: meter.advance(int(size * share * _Meter.WRITING))):
            report.conversations.append(imported)


def _outlines(records: Iterator[Record], reading: Reading) -> list[Outline]:
    sample = list(islice(records, _SAMPLE))
    reader = next((reader for _, value in sample for reader in _FORMATS if reader.recognises(value)), None)
    if reader is None and sample and obj(sample[0].value).get("turnstore") == "bundle":
        raise _Unrecognised("It is a bundle from `turnstore export`.", "Load it with `turnstore restore`.")
    if reader is None:
        raise _Unrecognised(
            "It holds no conversation in a format that turnstore reads.",
            "Give a request body, a list of messages, or a transcript from Claude Code, Codex or ChatGPT.",
        )
    reading.report.format = reader.NAME
    outlines: dict[str, Outline] = {}
    for outline in reader.read(chain(sample, records), reading):
        if not any(entry.message is not None for entry in outline.entries):
            reading.leave_out("conversations with no messages")
        elif outlines.setdefault(outline.id, outline) is not outline:
            raise InvalidInput(f"It holds the conversation {outline.id!r} twice.", "Remove one of the two.")
    return list(outlines.values())


class _Meter:
    """Progress through some files, in bytes read plus a weight for each byte stored."""

    WRITING = 2

    def __init__(self, files: list[Path], progress: Progress | None) -> None:
        self.work = {file: _size(file) * (1 + self.WRITING) for file in files}
        self.progress, self.total = progress, sum(self.work.values())
        self.done = self.finished = 0

    def advance(self, work: int) -> None:
        self.done = min(self.done + work, self.total)
        if self.progress:
            self.progress(self.done, self.total)

    def finish(self, file: Path) -> None:
        self.finished += self.work[file]
        self.advance(self.finished - self.done)


def _size(file: Path) -> int:
    return file.stat().st_size if file.is_file() else 0
