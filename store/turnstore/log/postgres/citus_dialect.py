"""Citus's own SQL, and how a store's tables and functions are spread over its workers."""

import re
from collections.abc import Iterable, Mapping
from typing import ClassVar, NamedTuple

from turnstore_projections.errors import InvalidInput

from ..branches import ADVANCE_BY
from ..database import Params, Query, SqlTransaction
from ..migrations import PLACEMENTS
from .dialect import PostgresDialect

COMMITTING = int.from_bytes(b"tscommit")  # Whoever commits on several workers shares this lock on the coordinator.
INSTALLED = "to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL"
_SPREAD = "SELECT 1 FROM pg_dist_partition WHERE logicalrelid = to_regclass(:table) AND partmethod = 'h'"
_HAS_KEY = "SELECT 1 FROM pg_index WHERE indrelid = to_regclass(:table) AND indisprimary"

# The parameters of a function that appends. Citus sends a call to the worker that holds the first.
_PARAMETERS = {
    **dict.fromkeys(("conversation", "stream", "head", "epoch"), "BIGINT"),
    **dict.fromkeys(("hash", "previous"), "BYTEA"),
    **dict.fromkeys(("lease", "_now"), "DOUBLE PRECISION"),
    "_flush": "TEXT",
    "_points": "BIGINT[]",
    "_topics": "TEXT[]",
    "_states": "BYTEA[]",
}


class AppendFunction(NamedTuple):
    """A guard and the insert of its events, stored so that a worker can run and commit both in one round trip."""

    name: str
    guard: str

    @property
    def call(self) -> str:
        return f"SELECT {{{self.name}}}(:{', :'.join(_PARAMETERS)})"

    @property
    def signature(self) -> str:
        return f"{{{self.name}}}({', '.join(_PARAMETERS.values())})"

    @property
    def definition(self) -> str:
        body = f"""BEGIN
            {self.guard.replace("{now}", ":_now")};
            IF NOT FOUND THEN RETURN FALSE; END IF;
            FOR n IN 1 .. cardinality(:_points) LOOP
                INSERT INTO {{events}} VALUES (:conversation, :stream, (:_points)[n], (:_topics)[n], (:_states)[n]);
            END LOOP;
            PERFORM set_config('synchronous_commit', :_flush, TRUE);
            RETURN TRUE;
            END"""
        body = re.sub(r":(\w+)", lambda name: f"${list(_PARAMETERS).index(name[1]) + 1}", body)
        return f"CREATE OR REPLACE FUNCTION {self.signature} RETURNS BOOLEAN LANGUAGE plpgsql AS $body${body}$body$"


APPENDS = {sql: AppendFunction("append_held" if held else "append", sql) for held, sql in ADVANCE_BY.items()}


class CitusDialect(PostgresDialect):
    distributed = True
    fragments: ClassVar[Mapping[str, str]] = {
        **PostgresDialect.fragments,
        "now": ":_now",  # The driver gives the coordinator's time, since each worker has a clock of its own.
        "if_guarded": "",
        "routed": "AND conversation = :conversation",
        "b_has_the_id": "b.conversation = :conversation AND b.stream = :stream",
        "b_is_in_ids": "CAST(NULL AS BOOLEAN)",  # The ids lie on other workers.
        "in_shard": "= ANY (:among)",
        "await_commits": f"pg_advisory_lock({COMMITTING}) IS NULL, pg_advisory_unlock({COMMITTING})",
    }

    def __init__(self, table_prefix: str) -> None:
        self._table_prefix = table_prefix

    def by_shard(self, query: Query, conversations: Iterable[int]) -> list[list[int]]:
        if len(given := set(conversations)) < 2:
            return [list(given)]
        sql = """SELECT array_agg(conversation) FROM unnest(:among) conversation
            GROUP BY get_shard_id_for_distribution_column(to_regclass(:table), conversation)"""
        return [row[0] for row in query(sql, {**self.among(given), "table": self._name("branches")})]

    def lock_derived(self, transaction: SqlTransaction, tenant: str, params: Params, *, shared: bool) -> None:
        """A statement that reads a table runs on a worker, and would take that worker's lock, not the coordinator's."""
        [(name,)] = transaction.execute(f"SELECT {tenant}", params)
        super().lock_derived(transaction, "CAST(:tenant AS TEXT)", {"tenant": name}, shared=shared)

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
        for function in APPENDS.values():
            transaction.execute(function.definition)
            transaction.execute(
                "SELECT 1 FROM create_distributed_function(to_regprocedure(:function), '$1', colocate_with => :with)",
                {"function": self.spell(function.signature, (), self._table_prefix), "with": self._name("events")},
            )
        return bool(pending)

    def _name(self, table: str) -> str:
        return self.spell(f"{{{table}}}", (), self._table_prefix)
