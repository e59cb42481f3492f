"""How to append and commit on Citus, and how a store's tables are spread over its workers."""

import math
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import ClassVar

import psycopg
from psycopg import errors

from turnstore_projections.errors import InvalidInput

from ..database import UNLESS_PRESENT, Guard, Params, Query, Row, SqlTransaction, StandIns
from ..migrations import PLACEMENTS
from .connection import PostgresConnection
from .dialect import PostgresDialect
from .one_server import OneServer

_COMMITTING = int.from_bytes(b"tscommit")  # Whoever commits on several workers shares this lock on the coordinator.
_ROWS_A_STATEMENT = 256

INSTALLED = "to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL"
_SPREAD = "SELECT 1 FROM pg_dist_partition WHERE logicalrelid = to_regclass(:table) AND partmethod = 'h'"
_HAS_KEY = "SELECT 1 FROM pg_index WHERE indrelid = to_regclass(:table) AND indisprimary"


class Unconfirmed(errors.ConnectionFailure):
    """A worker was lost during a commit, which may or may not have taken effect there."""


def has_lost_a_worker(error: psycopg.Error, connection: PostgresConnection) -> bool:
    """Whether a coordinator, which is itself still there, says that a worker is gone, stopping or starting."""
    return not connection.closed and (error.sqlstate or "").startswith(("08", "57P"))


class WorkerOutage:
    """Calls wait out a restart together. Once it has lasted too long they fail at once, and so hold up no others."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._began, self._last_seen = seconds, -math.inf, -math.inf

    def is_recent(self) -> bool:
        """Notes that a worker is away now."""
        now = time.monotonic()
        if now - self._last_seen > self._seconds:
            self._began = now
        self._last_seen = now
        return now - self._began < self._seconds


class CitusDialect(PostgresDialect):
    distributed = True
    fragments: ClassVar[Mapping[str, str]] = {
        **PostgresDialect.fragments,
        # Citus allows no volatile function in a write. It works this one out on the coordinator.
        "now": "date_part('epoch', statement_timestamp())",
        "if_guarded": "",
        "routed": "AND conversation = :conversation",
        "b_has_the_id": "b.conversation = :conversation AND b.stream = :stream",
        "b_is_in_ids": "CAST(NULL AS BOOLEAN)",  # The ids lie on other workers.
        "in_shard": "= ANY (:among)",
        "await_commits": f"pg_advisory_lock({_COMMITTING}) IS NULL, pg_advisory_unlock({_COMMITTING})",
    }

    def __init__(self, table_prefix: str) -> None:
        self._table_prefix = table_prefix

    def by_shard(self, query: Query, conversations: Iterable[int]) -> list[list[int]]:
        if len(given := set(conversations)) < 2:
            return [list(given)]
        sql = """SELECT array_agg(conversation) FROM unnest(:among) conversation
            GROUP BY get_shard_id_for_distribution_column(to_regclass(:table), conversation)"""
        return [row[0] for row in query(sql, {**self.among(given), "table": self._name("branches")})]

    def after_migrating(self, transaction: SqlTransaction) -> None:
        super().after_migrating(transaction)
        self.distribute(transaction)

    def is_distributed(self, query: Query, table: str = "events") -> bool:
        return bool(query(_SPREAD, {"table": self._name(table)}))

    def distribute(self, transaction: SqlTransaction) -> bool:
        """Spreads each table that is yet to be, and says whether there was one.

        Tables with the same column are spread alike, so that rows with equal values lie, and move, together.
        """
        if not transaction.execute(f"SELECT 1 WHERE {INSTALLED}"):
            raise InvalidInput("This database does not have the Citus extension.", "Run CREATE EXTENSION citus in it.")
        transaction.execute("SET LOCAL citus.multi_shard_modify_mode = sequential")  # A foreign key needs this.
        columns = {table: column for table, column in PLACEMENTS.items() if column}
        pending = [table for table in columns if not self.is_distributed(transaction.execute, table)]
        firsts = {column: self._name(table) for table, column in columns.items() if table not in pending}
        for table in pending:
            params = {"table": self._name(table), "column": columns[table], "with": firsts.get(columns[table], "none")}
            if not transaction.execute(_HAS_KEY, params):  # Moving a shard under load must be able to tell rows apart.
                transaction.execute(f"ALTER TABLE {{{table}}} REPLICA IDENTITY FULL")
            transaction.execute(
                "SELECT 1 FROM create_distributed_table(to_regclass(:table), :column, colocate_with => :with)", params
            )
            firsts.setdefault(columns[table], params["table"])
        for table in pending:  # Citus leaves a copy of each row on the coordinator, where no erasure would reach it.
            transaction.execute(
                "SELECT 1 FROM truncate_local_data_after_distributing_table(to_regclass(:table))",
                {"table": self._name(table)},
            )
        return bool(pending)

    def _name(self, table: str) -> str:
        return self.spell(f"{{{table}}}", (), self._table_prefix)


class Citus(OneServer):
    """Citus would run the one statement of an append in two phases. So here its parts form a transaction."""

    dialect: CitusDialect

    def __init__(self, timeout: float, dialect: CitusDialect, synchronous_commit: str) -> None:
        super().__init__(timeout)
        self.dialect = dialect
        # What is set after the second of these is sent to each worker along with its BEGIN.
        self._begin += "; SET LOCAL client_min_messages = warning; SET LOCAL citus.propagate_set_commands = local"
        self._flush = {True: "on" if synchronous_commit == "off" else synchronous_commit, False: "off"}

    def query(self, connection: PostgresConnection, sql: str, params: Params, stand_ins: StandIns) -> list[Row]:
        if "{now}" in sql:  # A read would ask its worker for the time, while writes ask the coordinator.
            [(now,)] = connection.run("SELECT {now}", {}, (), self.dialect)
            sql, params = sql.replace("{now}", ":_now"), {**params, "_now": now}
        return connection.run(sql, params, stand_ins, self.dialect)

    def write(self, connection: PostgresConnection, sql: str, params: Params) -> None:
        connection.run(sql, params, (), self.dialect)

    def append(self, connection: PostgresConnection, rows: Sequence[Row], guard: Guard | None, durable: bool) -> bool:
        one_worker = not (guard and (guard.then or guard.rows))
        try:
            self._start(connection, durable or not one_worker)
            if stored := self._store(connection, rows, guard):
                self._finish(connection, "COMMIT") if one_worker else self.commit(connection)
        finally:
            if connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                with suppress(psycopg.Error):
                    connection.run_script("ROLLBACK")
        return stored

    def _store(self, connection: PostgresConnection, rows: Sequence[Row], guard: Guard | None) -> bool:
        """It meets each worker's rows even if the guard fails, and so waits for all of an earlier try's commit."""
        if guard and guard.then:  # This is a new branch, whose guard is on the worker of its id.
            self._insert(connection, "{events}", rows, UNLESS_PRESENT)
        passed = guard is None or bool(connection.run(f"{guard.sql} RETURNING 1", guard.params, (), self.dialect))
        if passed and guard and guard.then:
            connection.run(guard.then, guard.params, (), self.dialect)
        elif passed:
            self._insert(connection, "{events}", rows)
        for table, others in guard.rows if guard else ():
            self._insert(connection, table, others, UNLESS_PRESENT)
        return passed

    def _insert(self, connection: PostgresConnection, table: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        """Only with VALUES does Citus see where the rows go. Rows from a SELECT always commit in two phases."""
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            named = [
                {f"r{number}_{index}": value for index, value in enumerate(row)}
                for number, row in enumerate(rows[start : start + _ROWS_A_STATEMENT])
            ]
            values = ", ".join(f"(:{', :'.join(row)})" for row in named)
            params = {name: value for row in named for name, value in row.items()}
            connection.run(f"INSERT INTO {table} VALUES {values} {on_conflict}", params, (), self.dialect)

    def begin(self, connection: PostgresConnection, durable: bool) -> bool:
        """Every transaction is durable, since no later flush on one server takes another's writes along."""
        return self._start(connection, True)

    def _start(self, connection: PostgresConnection, durable: bool) -> bool:
        script = f"{self._begin}; SET LOCAL synchronous_commit = '{self._flush[durable]}'; SHOW transaction_read_only"
        return connection.run_script(script).get_value(0, 0) == b"off"

    def commit(self, connection: PostgresConnection) -> None:
        self._finish(connection, f"SELECT pg_advisory_xact_lock_shared({_COMMITTING}); COMMIT")

    def _finish(self, connection: PostgresConnection, script: str) -> None:
        """If a worker does not confirm a commit, Citus warns. After two phases, it then even reports success."""
        warnings: list[str | None] = []

        def note(diagnostic: errors.Diagnostic) -> None:
            warnings.append(diagnostic.message_primary)

        connection.add_notice_handler(note)
        try:
            connection.run_script(script)
        except psycopg.Error as error:
            if not warnings and not has_lost_a_worker(error, connection):
                raise
            warnings.append(error.diag.message_primary)
        finally:
            connection.remove_notice_handler(note)
        if warnings:
            raise Unconfirmed(f"a worker did not confirm the commit: {warnings[0]}")
