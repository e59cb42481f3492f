"""Takes files through the stages of an import, and reports on each."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import chain, islice
from pathlib import Path

from .. import Conflict, InvalidInput, NotFound, Store
from ..extend import wire_named
from ..extend.importing import Progress, check_optional_name, prepare_queries
from .formats import SAMPLE, FileFormat, UnknownFormat, format_of
from .ordering import files_in, parents_first
from .outline import ImportSource, Outline, Report
from .records import FileRecord, records_in
from .storing import ConversationImport


class Importer:
    """Imports files with one set of options.

    A database that is yet to be made should not be made for a file that is then refused. For that, give an empty
    `store` to check against, and a function to `create` the real one when the first write is due.
    """

    def __init__(
        self,
        store: Store,
        wire: str | None,
        model: str | None,
        owner: str | None,
        progress: Progress | None,
        create: Callable[[], Store] | None = None,
    ) -> None:
        self.store, self.create, self.progress = store, create, progress
        self.model, self.owner = check_optional_name(model, "model"), check_optional_name(owner, "owner")
        self.wire = None if wire is None else wire_named(wire).name

    def one(self, file: str | os.PathLike[str], id: str | None) -> Report:
        id = check_optional_name(id, "conversation id")
        source = ImportSource(Path(file), Report(os.fspath(file)), id, self.wire, self.model)
        meter = _FilesProgress([source.path], self.progress)
        try:
            self._import(source, meter)
        except (InvalidInput, Conflict, NotFound) as error:
            kind = InvalidInput if isinstance(error, InvalidInput) else type(error)
            raise kind(f"{os.fspath(file)}: {error.cause}", error.remedy) from error
        prepare_queries(self.store)
        meter.finish(source.path)
        return source.report

    def many(self, paths: list[Path]) -> list[Report]:
        files = parents_first(list(dict.fromkeys(file for path in paths for file in files_in(path))))
        meter, reports = _FilesProgress(list(files), self.progress), []
        for file, relatives in files.items():
            reports.append(report := Report(str(file)))
            try:
                self._import(ImportSource(file, report, None, self.wire, self.model, relatives), meter)
            except (InvalidInput, Conflict, NotFound) as error:
                passed_over = isinstance(error, UnknownFormat) and file not in paths
                notes, refusal = ([error.cause], None) if passed_over else ([], str(error))
                reports[-1] = Report(report.file, report.format, report.conversations, notes=notes, error=refusal)
            prepare_queries(self.store)
            meter.finish(file)
        return reports

    def _import(self, source: ImportSource, meter: "_FilesProgress") -> None:
        report = source.report
        try:
            with source.path.open("rb") as file:
                format, outlines = _read(records_in(file, report.notes, meter.advance), source)
        except OSError as error:
            kind = NotFound if isinstance(error, FileNotFoundError) else InvalidInput
            raise kind(f"The file cannot be read: {error.strerror}.", "Check the path and its permissions.") from error
        prepared = self._checked(format, outlines, source)
        if prepared and self.create:
            self.store, self.create = self.create(), None
        share = _size(source.path) * _FilesProgress.WRITING / max(sum(sum(c.sizes.values()) for c in prepared), 1)
        for conversation in prepared:
            if imported := conversation.write(self.store, lambda size: meter.advance(int(size * share))):
                report.conversations.append(imported)

    def _checked(self, format: FileFormat, outlines: list[Outline], source: ImportSource) -> list[ConversationImport]:
        def apart(id: str) -> AbstractContextManager[None]:
            return source.apart(id) if format.is_export else nullcontext()

        prepared: dict[str, ConversationImport] = {}
        for outline in outlines:
            if all(entry.message is None for entry in outline.entries):
                source.leave_out("conversations with no messages")
                continue
            with apart(outline.id):
                if outline.id in prepared:
                    raise InvalidInput(f"It holds the conversation {outline.id!r} twice.", "Remove one of the two.")
                prepared[outline.id] = ConversationImport(self.store, outline, self.owner, source.report)
        if source.refusals and not prepared:
            raise source.refusals[0]
        source.report.error = " ".join(source.report.refused) or None
        return list(prepared.values())


def _read(records: Iterator[FileRecord], source: ImportSource) -> tuple[FileFormat, list[Outline]]:
    sample = list(islice(records, SAMPLE))
    format = format_of([record.value for record in sample])
    source.report.format = format.name
    return format, format.read(chain(sample, records), source)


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
