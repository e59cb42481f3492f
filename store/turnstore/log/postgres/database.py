"""The log in PostgreSQL. Nothing depends on a connection's state."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

import psycopg
from eventsourcing.persistence import IntegrityError, StoredEvent
from psycopg import errors, pq

from turnstore_projections.errors import CorruptLog, InvalidInput, StoreUnavailable
from turnstore_projections.format.codec import hash_of
from turnstore_projections.validation import check_name

from ...waiting import Retry
from .. import migrations
from ..database import Guard, OnCreate, Params, Row, StandIns, stream_columns
from ..driver import Driver
from . import citus, citus_dialect
from .connection import PostgresConnection, Silence
from .dialect import DIALECT
from .one_server import OneServer
from .pool import OUTAGE, Pool, Unreachable

T = TypeVar("T")

_SET_UP_LOCK = int.from_bytes(b"turnstor")
_WORKER_PAUSE = 0.05  # Seconds between tries to reach a worker of Citus.
_HAS_LZ4 = "SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)"


def _prefix(schema: str | None) -> str:
    if schema is None:
        return ""
    if len(check_name(schema, "schema").encode()) > 63:  # PostgreSQL would cut it short, and two names could meet
        raise InvalidInput("The schema's name is over PostgreSQL's limit of 63 bytes.", "Shorten it.")
    return '"' + schema.replace('"', '""') + '".'


def _translated(error: psycopg.Error) -> Exception:
    cause = " ".join((error.diag.message_primary or str(error)).split()).rstrip(".")
    if isinstance(error, errors.UniqueViolation):
        return IntegrityError(cause)
    if isinstance(error, errors.DataCorrupted | errors.IndexCorrupted):
        return CorruptLog(f"The PostgreSQL database is damaged: {cause}.")
    if isinstance(error, errors.DiskFull):
        remedy = "Check that the server's disk has room, then try again."
    elif isinstance(error, errors.ReadOnlySqlTransaction):
        remedy = "Name the primary in the URL, or every host that may become it. After a failover, try again."
    elif isinstance(error, errors.InsufficientPrivilege):
        remedy = "Grant the role what it lacks, or create the tables by opening the store once as their owner."
    else:
        remedy = "Check the server, then try again."
    return StoreUnavailable(f"PostgreSQL cannot be used: {cause}.", remedy)


class _PostgresTransaction:
    def __init__(self, connection: PostgresConnection, stand_ins: StandIns, servers: OneServer) -> None:
        self.connection, self.stand_ins, self._servers = connection, stand_ins, servers
        self.dialect = servers.dialect

    def execute(self, sql: str, params: Params | None = None) -> list[Row]:
        return self._servers.run(self.connection, sql, params or {}, self.stand_ins)

    def execute_many(self, sql: str, params: Iterable[Params]) -> None:
        for each in params:
            self.execute(sql, each)


class PostgresDatabase(Driver):
    """A database on a PostgreSQL server or a Citus cluster, reached through a pool of connections."""

    dialect = DIALECT

    def __init__(
        self,
        url: str,
        *,
        create: bool = True,
        schema: str | None = None,
        timeout: float = 30,
        on_create: OnCreate | None = None,
    ) -> None:
        self.timeout, self._servers = timeout, OneServer(timeout)
        self._outage = citus.WorkerOutage(min(OUTAGE, timeout))
        self._citus_dialect = citus_dialect.CitusDialect(f"{_prefix(schema)}turnstore_")
        self._pool = Pool(url, _prefix(schema), timeout)
        try:
            self._set_up(create, schema, on_create)
        except BaseException:
            self.close()
            raise

    def _set_up(self, create: bool, schema: str | None, on_create: OnCreate | None) -> None:
        sql = f"SELECT to_regclass(:table) IS NOT NULL, {citus_dialect.INSTALLED}"
        [(exists, has_citus)] = self.query(sql, {"table": f"{_prefix(schema)}turnstore_format"})
        if not exists:
            if not create:
                place = "The PostgreSQL database" if schema is None else f"Schema {schema!r}"
                raise StoreUnavailable(f"{place} holds no turnstore tables.", "Check the URL and the schema.")
            with self._transaction(True, ()) as transaction:
                if _create(transaction, schema, on_create) and has_citus:
                    self._citus_dialect.distribute(transaction)
        if has_citus:
            self._look_at_placement()
        self._look_at_format()

    def _look_at_placement(self) -> bool:
        """Notes whether the tables are distributed, and says whether that is news."""
        if self.dialect.distributed:
            return False
        [(has_citus, flush)] = self.query(
            f"SELECT {citus_dialect.INSTALLED}, current_setting('synchronous_commit')", {}
        )
        if has_citus and self._citus_dialect.is_distributed(self.query):
            self._servers, self.dialect = citus.Citus(self.timeout, self._citus_dialect, flush), self._citus_dialect
        return self.dialect.distributed

    def distribute(self) -> bool:
        self.migrate()
        with self._transaction(True, ()) as transaction:
            transaction.dialect.before_migrating(transaction)
            with transaction.connection.without_time_limit():
                moved = self._citus_dialect.distribute(transaction)
        self._look_at_placement()
        return moved

    def insert_events(
        self, stored_events: Sequence[StoredEvent], *, guard: Guard | None = None, durable: bool = True, **_: Any
    ) -> None:
        if not stored_events:
            return
        if self.stand_ins:
            self.migrate()
        rows = [(*stream_columns(e.originator_id), e.originator_version, e.topic, e.state) for e in stored_events]
        losses: list[psycopg.Error] = []
        with suppress(IntegrityError):
            if self._run(lambda connection: self._servers.append(connection, rows, guard, durable), losses):
                return
        # What stood in the way may be this very append, from a try whose reply was lost. Its salted hash tells.
        conversation, stream, point, _topic, state = rows[-1]
        try:
            if losses and self.is_stored(conversation, stream, point, hash_of(state)):
                return
        except StoreUnavailable as error:
            raise _in_doubt(error) from error
        raise IntegrityError("the guard failed, or a key is taken")

    def _query(self, sql: str, params: Params, stand_ins: StandIns) -> list[Row]:
        return self._run(lambda connection: self._servers.run(connection, sql, params, stand_ins))

    def write(self, sql: str, params: Params) -> None:
        if self.stand_ins:
            self.migrate()
        self._run(lambda connection: self._servers.write(connection, sql, params))

    def _run(self, work: Callable[[PostgresConnection], T], losses: list[psycopg.Error] | None = None) -> T:
        """Does work that is safe to repeat, on another connection if one is lost.

        `losses` collects those. Once it holds one, a write may have been stored, so finding out is worth a long wait.
        """
        retry, moved, lost_a_worker = Retry(self.timeout), False, False
        while True:
            try:
                connection = self._pool.take()
            except Unreachable as error:
                if losses and retry.again():
                    continue
                raise _in_doubt(error) if losses else error from None
            servers = self._servers
            try:
                result = work(connection)
                if lost_a_worker:
                    self._outage.end()
                return result
            except psycopg.Error as error:
                if losses is not None and (connection.closed or isinstance(error, citus.Unconfirmed)):
                    losses.append(error)
                failure, passing = error, _passing(error, connection)
                lost_a_worker = citus.has_lost_a_worker(error, connection)
            finally:
                self._pool.give_back(connection)
            if lost_a_worker and (passing := self._outage.is_recent()):
                time.sleep(_WORKER_PAUSE)
            if isinstance(failure, errors.ReadOnlySqlTransaction) and not moved:
                moved = True
                self._pool.follow_failover()
            elif not self._was_distributed(failure, servers) and not (passing and retry.again()):
                raise _in_doubt(_translated(failure)) if losses else _translated(failure) from failure

    def _was_distributed(self, error: BaseException, servers: OneServer) -> bool:
        """Whether Citus refused a statement that was meant for one server, as it may once the tables have moved."""
        if not isinstance(error, errors.FeatureNotSupported):
            return False
        self._look_at_placement()
        return self._servers is not servers

    @contextmanager
    def _transaction(self, durable: bool, stand_ins: StandIns) -> Iterator[_PostgresTransaction]:
        servers, connection = self._servers, self._begin(durable)
        try:
            try:
                yield _PostgresTransaction(connection, stand_ins, servers)
                if connection.info.transaction_status == pq.TransactionStatus.INERROR:
                    raise errors.InFailedSqlTransaction("a statement of the transaction failed")
                servers.commit(connection)
            except BaseException:
                with suppress(psycopg.Error):
                    connection.run_script("ROLLBACK")
                raise
            finally:
                self._pool.give_back(connection)
        except psycopg.Error as error:
            self._was_distributed(error, servers)
            raise _translated(error) from error

    def _begin(self, durable: bool) -> PostgresConnection:
        retry, moved = Retry(self.timeout), False
        while True:
            connection = self._pool.take()
            try:
                writable = self._servers.begin(connection, durable)
            except BaseException as error:
                self._pool.give_back(connection)
                if not isinstance(error, psycopg.Error):
                    raise
                if not _passing(error, connection) or not retry.again():
                    raise _translated(error) from error
            else:
                if moved or writable:
                    return connection
                moved = True
                self._pool.follow_failover()
                self._pool.give_back(connection)

    def purge(self) -> None:
        """Old row versions go when the server vacuums, and its write-ahead log is not ours to clear."""

    def close(self) -> None:
        self._pool.close()


def _create(transaction: _PostgresTransaction, schema: str | None, on_create: OnCreate | None) -> bool:
    """Makes the tables, unless another opener just has. Says whether it did."""
    transaction.execute(f"SELECT 1 FROM pg_advisory_xact_lock({_SET_UP_LOCK})")
    # Only the catalogue's own rows are sure to show what an opener just before this one has made.
    made = """SELECT 1 FROM pg_tables WHERE tablename = 'turnstore_format'
        AND schemaname = coalesce(:schema, current_schema())"""
    if transaction.execute(made, {"schema": schema}):
        return False
    # CREATE SCHEMA IF NOT EXISTS would need the right to create one, even where it exists.
    if schema and not transaction.execute("SELECT 1 FROM pg_namespace WHERE nspname = :schema", {"schema": schema}):
        transaction.connection.run_script(f"CREATE SCHEMA {_prefix(schema).removesuffix('.')}")
    migrations.create(transaction, on_create)
    # The default compression takes longer than all the rest of a large write or read.
    if transaction.execute(_HAS_LZ4):
        transaction.execute("ALTER TABLE {events} ALTER state SET COMPRESSION lz4")
        transaction.execute("ALTER TABLE {snapshots} ALTER data SET COMPRESSION lz4")
    else:
        transaction.execute("ALTER TABLE {snapshots} ALTER data SET STORAGE EXTERNAL")
    return True


def _passing(error: psycopg.Error, connection: PostgresConnection) -> bool:
    """Whether another try may well succeed."""
    lost = connection.closed and not isinstance(error, Silence)
    # A foreign key fails where an erasure has just deleted a blob that the statement found present.
    return lost or isinstance(error, errors.SerializationFailure | errors.DeadlockDetected | errors.ForeignKeyViolation)


def _in_doubt(error: Exception) -> Exception:
    if not isinstance(error, StoreUnavailable):
        return error
    return StoreUnavailable(f"{error.cause} The write may have been stored.", "Repeat it with the same `key`.")
