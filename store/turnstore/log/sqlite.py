"""The log in one SQLite file, or in memory."""

import os
import re
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import Any

from eventsourcing.persistence import IntegrityError, StoredEvent

from turnstore_projections.errors import CorruptLog, InvalidInput, StoreUnavailable

from ..process_fork import ForkAware
from .database import Database, Dialect, Guard, Params, Row, Transaction, stream_columns
from .schema import READ_FORMAT, check_format, create_tables

_DIALECT = Dialect(
    "turnstore_",
    bytes="BLOB",
    bytewise="",
    clustered="WITHOUT ROWID",
    now="(julianday('now') - 2440587.5) * 86400",
    look_up="CROSS JOIN",
    by_index="",
    for_share="",
    for_update="",
    mark_stale="",
)

# Setting the column in every append would rewrite its index, and cost each commit another page.
_MARK_STALE = """CREATE TRIGGER IF NOT EXISTS turnstore_mark_stale AFTER UPDATE OF head ON {branches}
    WHEN NOT new.stale BEGIN
        UPDATE {branches} SET stale = TRUE WHERE conversation = new.conversation AND stream = new.stream;
    END"""
_LONGEST_WAIT = 2e6  # seconds; SQLite counts milliseconds in 32 bits
_NOT_A_PATH = re.compile(r"://|\0|(^| )(host|dbname|password) ?=")  # or libpq's keywords would become a file's name
_INSERT_EVENT = "INSERT INTO turnstore_events VALUES (?, ?, ?, ?, ?)"


@lru_cache(maxsize=512)
def _sql(statement: str) -> str:
    return statement.format_map(_DIALECT)


def _is_frozen(file: Path) -> bool:
    """A whole copy that nobody may write, such as an auditor's. SQLite would otherwise need a log file beside it."""
    if not os.path.isfile(file) or os.access(file, os.W_OK) or os.path.exists(f"{file}-wal"):
        return False
    return not file.stat().st_mode & 0o222 or bool(os.statvfs(file).f_flag & os.ST_RDONLY)


class _SQLiteConnection:
    """A connection that is made on first use, for one thread at a time."""

    def __init__(self, database: "SQLiteDatabase") -> None:
        self.uri, self.timeout = database.uri, min(database.timeout, _LONGEST_WAIT)
        self.lock = RLock()
        self.raw: sqlite3.Connection | None = None
        self.durable = True
        self.closed = False

    def __enter__(self) -> None:
        if not self.lock.acquire(timeout=self.timeout):
            raise StoreUnavailable(
                f"Other threads kept the database busy for {self.timeout:g} s.",
                "Try again. For many writers, use PostgreSQL.",
            )

    def __exit__(self, *_: object) -> None:
        self.lock.release()

    def open(self) -> sqlite3.Connection:
        if self.closed:
            raise StoreUnavailable("The store is closed.", "Open it again with turnstore.open().")
        raw = sqlite3.connect(self.uri, timeout=self.timeout, isolation_level=None, check_same_thread=False, uri=True)
        # fullfsync: on macOS a plain fsync stops at the drive's cache. secure_delete: erased text must not linger.
        raw.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON")
        self.raw, self.durable = raw, True
        return raw

    def begin(self, durable: bool) -> sqlite3.Connection:
        raw = self.raw or self.open()
        if durable != self.durable:
            raw.execute("PRAGMA synchronous = FULL" if durable else "PRAGMA synchronous = NORMAL")
            self.durable = durable
        raw.execute("BEGIN IMMEDIATE")
        return raw

    def roll_back(self) -> None:
        if self.raw and self.raw.in_transaction:
            with suppress(sqlite3.Error):
                self.raw.execute("ROLLBACK")

    def disconnect(self) -> None:
        if self.raw:
            self.raw.close()
            self.raw = None

    def execute(self, sql: str, params: Params | None = None) -> list[Row]:
        return (self.raw or self.open()).execute(_sql(sql), dict(params or {})).fetchall()

    def execute_many(self, sql: str, params: Iterable[Params]) -> None:
        (self.raw or self.open()).executemany(_sql(sql), map(dict, params))

    def __del__(self) -> None:
        self.disconnect()


class SQLiteDatabase(Database, ForkAware):
    kind = "sqlite"

    def __init__(self, path: str, *, create: bool = True, timeout: float = 30) -> None:
        self.path, self.timeout, self.in_memory = path, timeout, path == ":memory:"
        self.uri = "file::memory:" if self.in_memory else self._prepare_file(create)
        self._writer = _SQLiteConnection(self)
        # A reader of its own never waits behind a writer. In memory, a second connection would be a second database.
        self._reader = self._writer if self.in_memory else _SQLiteConnection(self)
        self.watch_forks()
        try:
            self._set_up(create)
        except BaseException:
            self.close()
            raise

    def _prepare_file(self, create: bool) -> str:
        if not self.path or _NOT_A_PATH.search(self.path):
            raise InvalidInput(
                "The database is neither a file's path nor a PostgreSQL URL.",
                'Pass a path such as "chats.db", a "postgresql://" URL, or ":memory:".',
            )
        file = Path(self.path).expanduser().absolute()
        if not create and not os.path.isfile(file):
            raise StoreUnavailable(f"There is no database at {self.path!r}.", "Check the path.")
        return f"{file.as_uri()}?{'immutable=1' if _is_frozen(file) else 'mode=rwc' if create else 'mode=rw'}"

    def _set_up(self, create: bool) -> None:
        if not self.query("SELECT 1 FROM sqlite_master WHERE name = '{format}'", {}):
            if not create:
                raise StoreUnavailable(f"{self.path!r} is not a turnstore database.", "Check the path.")
            self._switch_to_wal()
            with self.transaction() as transaction:
                create_tables(transaction, self.kind)
                transaction.execute(_MARK_STALE)
        check_format(self.query(READ_FORMAT, {}))

    def _switch_to_wal(self) -> None:
        """The switch does not wait for a lock as other statements do, so simultaneous first opens must retry."""
        deadline = time.monotonic() + self.timeout
        while True:
            try:
                with self._writer:
                    self._writer.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.Error as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise self._translated(error) from error
                time.sleep(0.005)

    def insert_events(
        self, stored_events: Sequence[StoredEvent], *, guard: Guard | None = None, durable: bool = True, **_: Any
    ) -> None:
        rows = [(*stream_columns(e.originator_id), e.originator_version, e.topic, e.state) for e in stored_events]
        with self._writer:  # as `transaction`, without the cost of a generator on every append
            try:
                raw = self._writer.begin(durable)
                if guard and raw.execute(_sql(guard.sql), guard.params).rowcount != 1:
                    raise IntegrityError("the guard failed")
                raw.executemany(_INSERT_EVENT, rows)
                raw.execute("COMMIT")
            except BaseException as error:
                self._abandon(error)
                raise

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[Transaction]:
        with self._writer:
            try:
                raw = self._writer.begin(durable)
                yield self._writer
                raw.execute("COMMIT")
            except BaseException as error:
                self._abandon(error)
                raise

    def _abandon(self, error: BaseException) -> None:
        self._writer.roll_back()
        if isinstance(error, sqlite3.Error):
            raise self._translated(error) from error

    def query(self, sql: str, params: Params) -> list[Row]:
        with self._reader:
            try:
                return self._reader.execute(sql, params)
            except sqlite3.Error as error:
                raise self._translated(error) from error

    def purge(self) -> None:
        deadline = time.monotonic() + self.timeout
        while not self._checkpoint():  # it waits for readers, but gives way at once to another's checkpoint
            if time.monotonic() > deadline:
                raise StoreUnavailable(
                    "The content is erased, but a long read elsewhere keeps old copies in the write-ahead log.",
                    "Repeat the erasure once that read has ended.",
                )
            time.sleep(0.005)

    def _checkpoint(self) -> bool:
        with self._writer:
            try:
                return not self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)")[0][0]
            except sqlite3.Error as error:
                raise self._translated(error) from error

    def _translated(self, error: sqlite3.Error) -> Exception:
        name = getattr(error, "sqlite_errorname", "")
        if isinstance(error, sqlite3.IntegrityError):
            return IntegrityError(str(error))
        if name.startswith("SQLITE_CORRUPT") or not name:  # unnamed: text that is not UTF-8
            return CorruptLog(f"The database {self.path!r} is damaged: {error}.")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            remedy = "Try again. For many writers, use PostgreSQL."
        elif name.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
            remedy = "Check that the disk has room, then try again."
        else:
            remedy = "Check the path, that its folder exists, and that both are writable."
        return StoreUnavailable(f"The database {self.path!r} cannot be used: {error}.", remedy)

    def close(self) -> None:
        for connection in (self._reader, self._writer):
            with connection.lock:
                connection.closed = True
                connection.disconnect()

    # A connection that crosses a fork loses committed writes once the parent closes its own.

    def before_fork(self) -> None:
        for connection in (self._writer, self._reader):
            connection.lock.acquire()
            if not self.in_memory:
                connection.disconnect()

    def after_fork_in_parent(self) -> None:
        self._reader.lock.release()
        self._writer.lock.release()

    def after_fork_in_child(self) -> None:
        self._writer.lock, self._reader.lock = RLock(), RLock()
