"""Imports request bodies, lists of messages, and the transcripts of Claude Code, Codex and ChatGPT.

`records` reads a file's JSON, and a format's module makes an `outline` of it. `planning` compares that with what
`earlier` imports stored, and `storing` writes the rest.
"""

import os
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from .. import Conflict, InvalidInput, NotFound, Store
from ..extend import wire_named
from ..extend.importing import Progress, check_optional_name, obj
from . import chatgpt, claude_code, codex, plain
from .outline import Imported, ImportSource, Outline, Report
from .records import FileRecord, records_in
from .storing import ConversationImport

__all__ = ["Imported", "Report", "import_file", "import_files"]


_FORMATS = (claude_code, codex, chatgpt, plain)
_SAMPLE = 20  # This many records may come before one that shows the format.
_SUFFIXES = (".json", ".jsonl", ".ndjson")


class _Unrecognised(InvalidInput):
    """The file holds no conversation. In a folder, such a file is passed over."""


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
    source = ImportSource(Path(file), Report(os.fspath(file)), id, wire, model)
    meter = _FilesProgress([source.path], progress)
    try:
        _import(store, source, owner, meter)
    except (InvalidInput, Conflict, NotFound) as error:
        kind = InvalidInput if isinstance(error, InvalidInput) else type(error)
        raise kind(f"{os.fspath(file)}: {error.cause}", error.remedy) from error
    meter.finish(source.path)
    return source.report


def import_files(
    store: Store,
    *paths: str | os.PathLike[str],
    wire: str | None = None,
    model: str | None = None,
    owner: str | None = None,
    progress: Progress | None = None,
) -> list[Report]:
    """Imports these files, and the JSON files in and below these folders. A refused file stops no other."""
    _check_options(None, wire, model, owner)
    named = [Path(path) for path in paths]
    files = list(dict.fromkeys(file for path in named for file in _files_in(path)))
    meter, reports = _FilesProgress(files, progress), []
    for file in files:
        reports.append(report := Report(str(file)))
        try:
            _import(store, ImportSource(file, report, None, wire, model), owner, meter)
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
    """The files nearer the top come first, so that a session is stored before its subagents."""
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file())
    return sorted((file for file in found if not file.name.startswith("._")), key=lambda f: (len(f.parts), f))


def _import(store: Store, source: ImportSource, owner: str | None, meter: "_FilesProgress") -> None:
    report = source.report
    try:
        with source.path.open("rb") as file:
            outlines = _outlines(records_in(file, report.notes, meter.advance), source)
    except OSError as error:
        kind = NotFound if isinstance(error, FileNotFoundError) else InvalidInput
        raise kind(f"The file cannot be read: {error.strerror}.", "Check the path and its permissions.") from error
    prepared = [ConversationImport(store, outline, owner, report) for outline in outlines]
    share = _size(source.path) / max(sum(sum(each.sizes.values()) for each in prepared), 1)
    for conversation in prepared:
        if imported := conversation.write(lambda size: meter.advance(int(size * share * _FilesProgress.WRITING))):
            report.conversations.append(imported)


def _outlines(records: Iterator[FileRecord], source: ImportSource) -> list[Outline]:
    sample = list(islice(records, _SAMPLE))
    reader = next((reader for _, value in sample for reader in _FORMATS if reader.recognises(value)), None)
    if reader is None and sample and obj(sample[0].value).get("turnstore") == "bundle":
        raise _Unrecognised("It is a bundle from `turnstore export`.", "Load it with `turnstore restore`.")
    if reader is None:
        raise _Unrecognised(
            "It holds no conversation in a format that turnstore reads.",
            "Give a request body, a list of messages, or a transcript from Claude Code, Codex or ChatGPT.",
        )
    source.report.format = reader.NAME
    outlines: dict[str, Outline] = {}
    for outline in reader.read(chain(sample, records), source):
        if not any(entry.message is not None for entry in outline.entries):
            source.leave_out("conversations with no messages")
        elif outlines.setdefault(outline.id, outline) is not outline:
            raise InvalidInput(f"It holds the conversation {outline.id!r} twice.", "Remove one of the two.")
    return list(outlines.values())


class _FilesProgress:
    """Reports progress through some files. A byte counts once when it is read, and `WRITING` more when it is stored."""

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
