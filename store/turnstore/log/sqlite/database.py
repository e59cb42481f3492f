"""The log in one SQLite file, or in memory."""

import os
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from threading import RLock
from typing import Any

from eventsourcing.persistence import IntegrityError, StoredEvent

from turnstore_projections.errors import CorruptLog, StoreUnavailable

from ...process_fork import ForkAware
from ...waiting import Retry
from .. import migrations
from ..database import Guard, OnCreate, Params, Row, SqlTransaction, StandIns, stream_columns
from ..driver import Driver
from .appending import Appender, PendingAppend
from .connection import TOO_BUSY, SQLiteConnection, SQLiteConnector, spelt
from .dialect import DIALECT
from .scrubbing import Scrubber, is_vast
from .writer import SQLiteWriter

_BETWEEN_STEPS = 0.05  # seconds; longer than any pause of a writer that waits
_LONGEST_WAIT = 2e6  # seconds; SQLite counts milliseconds in 32 bits
_APPLICATION_ID = int.from_bytes(b"turn")
_HAS_TABLES = "SELECT 1 FROM sqlite_master WHERE name = '{format}'"
_IS_BLANK = "SELECT application_id FROM pragma_application_id WHERE NOT EXISTS (SELECT 1 FROM sqlite_master)"


class SQLiteDatabase(Driver, ForkAware):
    """A SQLite database, with one connection that writes and one that reads."""

    dialect = DIALECT

    def __init__(
        self, path: str, *, create: bool = True, timeout: float = 30, on_create: OnCreate | None = None
    ) -> None:
        self.path, self.timeout = path, min(timeout, _LONGEST_WAIT)
        self._connector = SQLiteConnector(path, create, self.timeout)
        self._writer = SQLiteWriter(self._connector)
        # A reader of its own never waits behind a writer. In memory, a second connection would be a second database.
        self._reader = SQLiteConnection(self._connector) if self._connector.file else self._writer
        self._appender, self._scrubber = Appender(self._writer, self._translated), Scrubber()
        self.watch_forks()
        try:
            self._set_up(create, on_create)
        except BaseException:
            self.close()
            raise

    def _set_up(self, create: bool, on_create: OnCreate | None) -> None:
        if not self.query(_HAS_TABLES, {}):
            self._check_whole()
            if not create:
                raise StoreUnavailable(f"{self.path!r} is not a turnstore database.", "Check the path.")
            self._switch_to_wal()
            self._mark_as_new()
            with self.transaction() as transaction:
                if not transaction.execute(_HAS_TABLES):  # or another process has just made them
                    migrations.create(transaction, on_create)
        self._look_at_format()
        if not self._connector.files and os.access(self._connector.file or "", os.W_OK):
            self._switch_to_wal()  # VACUUM INTO makes its copy in another mode

    def _switch_to_wal(self) -> None:
        """The switch does not wait for a lock as other statements do, so simultaneous first opens must retry."""
        retry = Retry(self.timeout, 0.005)
        while True:
            try:
                with self._writer:
                    self._writer.execute("PRAGMA journal_mode = WAL")
                    return self._connector.hold_files(self._writer.open())
            except sqlite3.Error as error:
                if error.sqlite_errorname.startswith("SQLITE_READONLY"):
                    return None
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or not retry.again():
                    raise self._translated(error) from error

    def _mark_as_new(self) -> None:
        """Puts a mark in the main file before the tables go to the write-ahead log, for `_check_whole` to find."""
        with self._translating(), self._writer:
            if self._connector.file and self._writer.execute(_IS_BLANK) == [(0,)]:
                self._writer.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                self._writer.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _check_whole(self) -> None:
        """A young database lies wholly in its write-ahead log, and without that would pass for a new one."""
        if self.query(_IS_BLANK, {}) == [(_APPLICATION_ID,)]:
            with suppress(OSError):
                if os.path.getsize(f"{self._connector.file}-wal") or self.query(_HAS_TABLES, {}):
                    return
            raise StoreUnavailable(
                f"{self.path!r} is a database without its -wal file, which held all that was stored in it.",
                "Put that file beside it, or delete it to start afresh. Back up a live store with `turnstore export`.",
            )

    def insert_events(
        self, stored_events: Sequence[StoredEvent], *, guard: Guard | None = None, durable: bool = True, **_: Any
    ) -> None:
        if self.stand_ins:
            self.migrate()
        rows = [(*stream_columns(e.originator_id), e.originator_version, e.topic, e.state) for e in stored_events]
        self._appender.append(PendingAppend(rows, guard, durable))

    @contextmanager
    def _transaction(self, durable: bool, stand_ins: StandIns) -> Iterator[SqlTransaction]:
        with self._translating(), self._writer:
            self._writer.begin(durable)
            self._writer.stand_ins = stand_ins
            try:
                yield self._writer
            finally:
                self._writer.stand_ins = ()
            self._writer.commit()

    def _query(self, sql: str, params: Params, stand_ins: StandIns) -> list[Row]:
        try:
            with self._reader:
                return (self._reader.raw or self._reader.open()).execute(spelt(sql, stand_ins), dict(params)).fetchall()
        except sqlite3.Error as error:
            raise self._translated(error) from error

    @contextmanager
    def erasing(self) -> Iterator[SqlTransaction]:
        self.migrate()
        with self._translating(), self._writer:
            files = self._connector.files
            before = files and files.read_position()
            with self.transaction() as transaction:
                yield transaction
                self._scrubber.note_erasure(transaction)
            if files and before:
                self._scrubber.note_pages(transaction, files, before)

    def purge(self) -> None:
        if not self._connector.file:
            return
        with self.transaction(durable=False) as transaction:
            self._scrubber.plan(transaction)
        while not self._scrub():
            time.sleep(_BETWEEN_STEPS)

    def _scrub(self) -> bool:
        """Takes one step, and says whether it was the last. It waits for readers with no lock held."""
        retry = Retry(self.timeout, 0.5)
        while True:
            with self._translating(), self._writer:
                raw, files = self._writer.open(), self._connector.files
                if self._connector.checkpoint(raw):
                    if files and not is_vast(self._writer):
                        with self.transaction(durable=False) as transaction:
                            if not files.read_position().frames:  # or another program has written since
                                return self._scrubber.step(transaction, files)
                    else:
                        raw.execute("VACUUM")
                        if self._connector.checkpoint(raw):
                            return True
            time.sleep(_BETWEEN_STEPS)
            if not retry.again():
                raise StoreUnavailable(
                    "The content is erased, but a long read elsewhere keeps old copies in the database's files.",
                    "Repeat the erasure once that read has ended.",
                )

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise self._translated(error) from error

    def _translated(self, error: sqlite3.Error) -> Exception:
        name = getattr(error, "sqlite_errorname", "")
        if isinstance(error, sqlite3.IntegrityError):
            return IntegrityError(str(error))
        if name.startswith("SQLITE_CORRUPT") or not name:  # unnamed: text that is not UTF-8
            return CorruptLog(f"The database {self.path!r} is damaged: {error}.")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            remedy = TOO_BUSY
        elif name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            remedy = "Check that the disk has room, then try again."
        else:
            remedy = "Check the path, that its folder exists, and that both are writable."
        return StoreUnavailable(f"The database {self.path!r} cannot be used: {error}.", remedy)

    def close(self) -> None:
        self._connector.closed = True
        for connection in (self._reader, self._writer):
            with connection.lock:
                connection.disconnect()

    # A connection that crosses a fork loses committed writes once the parent closes its own.

    def before_fork(self) -> None:
        for connection in (self._writer, self._reader):
            connection.lock.acquire()
            if self._connector.file:
                connection.disconnect()

    def after_fork_in_parent(self) -> None:
        self._reader.lock.release()
        self._writer.lock.release()

    def after_fork_in_child(self) -> None:
        self._writer.lock, self._reader.lock = RLock(), RLock()
        self._appender, self._scrubber = Appender(self._writer, self._translated), Scrubber()
