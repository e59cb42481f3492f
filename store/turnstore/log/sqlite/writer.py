"""The connection that writes. Every write passes through it, and is refused unless it will last."""

import sqlite3
from contextlib import suppress

from turnstore_projections.errors import StoreUnavailable

from .connection import TOO_BUSY, SQLiteConnection, SQLiteConnector
from .files import HeldFiles


class SQLiteWriter(SQLiteConnection):
    """Inside its `with` block, no other store in any process writes. What is not committed by the end is undone."""

    def __init__(self, connector: SQLiteConnector) -> None:
        super().__init__(connector)
        self._depth = 0
        self._excluding: HeldFiles | None = None
        self._written_over = False

    def __enter__(self) -> None:
        super().__enter__()
        self._depth += 1
        if self._depth > 1:
            return
        try:
            if self.raw is None:
                self.open()
            if files := self._connector.files:
                if not files.start_writing(timeout := self._connector.timeout):
                    raise StoreUnavailable(f"Another writer kept the database locked for {timeout:g} s.", TOO_BUSY)
                self._excluding = files
                if self._written_over or files.was_written_over():
                    self._check_integrity(files)
        except BaseException:
            self.__exit__()
            raise

    def _check_integrity(self, files: HeldFiles) -> None:
        """The file may only have been touched, or may be another database under this one's write-ahead log."""
        if not self._written_over:
            with suppress(sqlite3.DatabaseError):
                self.execute("PRAGMA shrink_memory")
                if self.execute("PRAGMA integrity_check(1)") == [("ok",)]:
                    return files.note_modified()
        self._written_over = True
        raise self._connector.displaced()

    def commit(self) -> None:
        """The check comes last. A file that goes after it would have taken the write along whenever it went."""
        raw = self.raw or self.open()
        if self._excluding and not self._excluding.are_in_place():
            self.roll_back()
            self._connector.rescue(raw)
            raise self._connector.displaced()
        raw.execute("COMMIT")

    def __exit__(self, *_: object) -> None:
        try:
            if self._depth == 1:
                self.roll_back()
                if self._excluding:
                    self._make_way(self._excluding)
        finally:
            self._depth -= 1
            self.lock.release()

    def _make_way(self, files: HeldFiles) -> None:
        try:
            files.note_position()
        finally:
            self._excluding = None
            files.stop_writing()
