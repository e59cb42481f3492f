"""The log in PostgreSQL. An append is one statement, and nothing depends on a connection's state."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import psycopg
from eventsourcing.persistence import IntegrityError, StoredEvent
from psycopg import errors, pq

from turnstore_projections.errors import CorruptLog, InvalidInput, StoreUnavailable
from turnstore_projections.format.codec import hash_of
from turnstore_projections.validation import check_name

from ...waiting import Retry
from .. import migrations
from ..database import UNLESS_PRESENT, Guard, OnCreate, Params, Row, StandIns, stream_columns
from ..driver import Driver
from .connection import PostgresConnection, Silence
from .dialect import DIALECT
from .pool import Pool, Unreachable

_SET_UP_LOCK = int.from_bytes(b"turnstor")
_COLUMNS = ("_conversation", "_stream", "_point", "_topic", "_state")  # named apart from any guard's parameters
_HAS_LZ4 = "SELECT 1 FROM pg_settings WHERE name = 'default_toast_compression' AND 'lz4' = ANY (enumvals)"

# Either setting lasts for its transaction alone. A server that is set not to flush must still flush what is durable.
_FLUSH = {
    True: "CASE current_setting('synchronous_commit') WHEN 'off' THEN set_config('synchronous_commit', 'on', TRUE) END",
    False: "set_config('synchronous_commit', 'off', TRUE)",
}


@lru_cache
def _append(guard: str | None, then: tuple[str, ...], durable: bool, several: bool) -> str:
    """It returns a row if the guard passed. The values of several events come as one array for each column."""
    values = ", ".join(f":{name}" for name in _COLUMNS)
    rows = f"new.* FROM guard, unnest({values}) new" if several else f"{values} FROM guard"
    further = "".join(f"next{index} AS ({statement}), " for index, statement in enumerate(then))
    return f"""WITH guard AS ({f"{guard} RETURNING 1" if guard else "SELECT 1"}), {further}
        stored AS (INSERT INTO {{events}} (conversation, stream, point, topic, state) SELECT {rows})
        SELECT {_FLUSH[durable]} FROM guard"""


def _further(guard: Guard, params: dict[str, Any]) -> tuple[str, ...]:
    """The statements that follow a guard. The values of its rows are added to `params`, an array for each column."""
    statements = [guard.then] if guard.then else []
    for number, (table, rows) in enumerate(guard.rows):
        columns = {f"_rows{number}_{index}": list(column) for index, column in enumerate(zip(*rows, strict=True))}
        params.update(columns)
        arrays = ", ".join(f":{name}" for name in columns)
        statements.append(f"INSERT INTO {table} SELECT new.* FROM guard, unnest({arrays}) new {UNLESS_PRESENT}")
    return tuple(statements)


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
    dialect = DIALECT

    def __init__(self, connection: PostgresConnection, stand_ins: StandIns) -> None:
        self.connection, self._stand_ins = connection, stand_ins

    def execute(self, sql: str, params: Params | None = None) -> list[Row]:
        return self.connection.run(sql, params or {}, self._stand_ins)

    def execute_many(self, sql: str, params: Iterable[Params]) -> None:
        for each in params:
            self.connection.run(sql, each, self._stand_ins)


class PostgresDatabase(Driver):
    """A database on a PostgreSQL server, reached through a pool of connections."""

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
        self.timeout = timeout
        self._pool = Pool(url, _prefix(schema), timeout)
        try:
            self._set_up(create, schema, on_create)
        except BaseException:
            self.close()
            raise

    def _set_up(self, create: bool, schema: str | None, on_create: OnCreate | None) -> None:
        table = {"table": f"{_prefix(schema)}turnstore_format"}
        if not self.query("SELECT 1 WHERE to_regclass(:table) IS NOT NULL", table):
            if not create:
                place = "The PostgreSQL database" if schema is None else f"Schema {schema!r}"
                raise StoreUnavailable(f"{place} holds no turnstore tables.", "Check the URL and the schema.")
            with self._transaction(True, ()) as transaction:
                _create(transaction, schema, on_create)
        self._look_at_format()

    def insert_events(
        self, stored_events: Sequence[StoredEvent], *, guard: Guard | None = None, durable: bool = True, **_: Any
    ) -> None:
        if not stored_events:
            return
        if self.stand_ins:
            self.migrate()
        rows = [(*stream_columns(e.originator_id), e.originator_version, e.topic, e.state) for e in stored_events]
        params = dict(guard.params) if guard else {}
        several = len(rows) > 1
        params.update(zip(_COLUMNS, map(list, zip(*rows, strict=True)) if several else rows[0], strict=True))
        then = _further(guard, params) if guard and (guard.then or guard.rows) else ()
        losses: list[psycopg.Error] = []
        with suppress(IntegrityError):
            if self._run(_append(guard and guard.sql, then, durable, several), params, losses):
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
        return self._run(sql, params, stand_ins=stand_ins)

    def write(self, sql: str, params: Params) -> None:
        if self.stand_ins:
            self.migrate()
        self._run(f"WITH written AS ({sql}) SELECT {_FLUSH[False]}", params)

    def _run(
        self, sql: str, params: Params, losses: list[psycopg.Error] | None = None, stand_ins: StandIns = ()
    ) -> list[Row]:
        """Runs a statement that is safe to repeat, on another connection if one is lost.

        `losses` collects those. Once it holds one, a write may have been stored, so finding out is worth a long wait.
        """
        retry, moved = Retry(self.timeout), False
        while True:
            try:
                connection = self._pool.take()
            except Unreachable as error:
                if losses and retry.again():
                    continue
                raise _in_doubt(error) if losses else error from None
            try:
                return connection.run(sql, params, stand_ins)
            except psycopg.Error as error:
                if connection.closed and losses is not None:
                    losses.append(error)
                if isinstance(error, errors.ReadOnlySqlTransaction) and not moved:
                    moved = True
                    self._pool.follow_failover()
                elif not _passing(error, connection) or not retry.again():
                    raise _in_doubt(_translated(error)) if losses else _translated(error) from error
            finally:
                self._pool.give_back(connection)

    @contextmanager
    def _transaction(self, durable: bool, stand_ins: StandIns) -> Iterator[_PostgresTransaction]:
        connection = self._begin(durable)
        try:
            yield _PostgresTransaction(connection, stand_ins)
            if connection.info.transaction_status == pq.TransactionStatus.INERROR:
                raise errors.InFailedSqlTransaction("a statement of the transaction failed")
            connection.run_script("COMMIT")
        except BaseException as error:
            with suppress(psycopg.Error):
                connection.run_script("ROLLBACK")
            if isinstance(error, psycopg.Error):
                raise _translated(error) from error
            raise
        finally:
            self._pool.give_back(connection)

    def _begin(self, durable: bool) -> PostgresConnection:
        """The server ends a transaction whose client stalls, so that a paused process cannot keep its locks."""
        limit = int(min(1000 * self.timeout, 2**31 - 1))
        script = f"""BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {limit};
            SET LOCAL idle_in_transaction_session_timeout = {limit};
            SELECT current_setting('transaction_read_only'), {_FLUSH[durable]}"""
        retry, moved = Retry(self.timeout), False
        while True:
            connection = self._pool.take()
            try:
                read_only = connection.run_script(script).get_value(0, 0) == b"on"
            except BaseException as error:
                self._pool.give_back(connection)
                if not isinstance(error, psycopg.Error):
                    raise
                if not _passing(error, connection) or not retry.again():
                    raise _translated(error) from error
            else:
                if moved or not read_only:
                    return connection
                moved = True
                self._pool.follow_failover()
                self._pool.give_back(connection)

    def purge(self) -> None:
        """Old row versions go when the server vacuums, and its write-ahead log is not ours to clear."""

    def close(self) -> None:
        self._pool.close()


def _create(transaction: _PostgresTransaction, schema: str | None, on_create: OnCreate | None) -> None:
    transaction.execute(f"SELECT 1 FROM pg_advisory_xact_lock({_SET_UP_LOCK})")
    # Only the catalogue's own rows are sure to show what an opener just before this one has made.
    made = """SELECT 1 FROM pg_tables WHERE tablename = 'turnstore_format'
        AND schemaname = coalesce(:schema, current_schema())"""
    if transaction.execute(made, {"schema": schema}):
        return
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


def _passing(error: psycopg.Error, connection: PostgresConnection) -> bool:
    """Whether another try may well succeed."""
    lost = connection.closed and not isinstance(error, Silence)
    # A foreign key fails where an erasure has just deleted a blob that the statement found present.
    return lost or isinstance(error, errors.SerializationFailure | errors.DeadlockDetected | errors.ForeignKeyViolation)


def _in_doubt(error: Exception) -> Exception:
    if not isinstance(error, StoreUnavailable):
        return error
    return StoreUnavailable(f"{error.cause} The write may have been stored.", "Repeat it with the same `key`.")
