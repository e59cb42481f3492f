"""How to append and commit where all tables are on one server. An append is then one statement."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from ..database import UNLESS_PRESENT, Guard, Params, Row, StandIns
from .connection import PostgresConnection
from .dialect import DIALECT

_COLUMNS = ("_conversation", "_stream", "_point", "_topic", "_state")  # named apart from any guard's parameters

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


class OneServer:
    """What the driver does differently on Citus. Each method raises psycopg's own errors."""

    dialect = DIALECT

    def __init__(self, timeout: float) -> None:
        limit = int(min(1000 * timeout, 2**31 - 1))
        # The server ends a transaction whose client stalls, so that a paused process cannot keep its locks.
        self._begin = f"""BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = {limit};
            SET LOCAL idle_in_transaction_session_timeout = {limit}"""

    def run(self, connection: PostgresConnection, sql: str, params: Params, stand_ins: StandIns = ()) -> list[Row]:
        return connection.run(sql, params, stand_ins)

    def write(self, connection: PostgresConnection, sql: str, params: Params) -> None:
        connection.run(f"WITH written AS ({sql}) SELECT {_FLUSH[False]}", params)

    def append(self, connection: PostgresConnection, rows: Sequence[Row], guard: Guard | None, durable: bool) -> bool:
        """Stores the rows of events if the guard passes, and says whether it did."""
        params = dict(guard.params) if guard else {}
        several = len(rows) > 1
        params.update(zip(_COLUMNS, map(list, zip(*rows, strict=True)) if several else rows[0], strict=True))
        then = _further(guard, params) if guard and (guard.then or guard.rows) else ()
        return bool(connection.run(_append(guard and guard.sql, then, durable, several), params))

    def begin(self, connection: PostgresConnection, durable: bool) -> bool:
        """Starts a transaction, and says whether it may write."""
        script = f"{self._begin}; SELECT current_setting('transaction_read_only'), {_FLUSH[durable]}"
        return connection.run_script(script).get_value(0, 0) == b"off"

    def commit(self, connection: PostgresConnection) -> None:
        connection.run_script("COMMIT")
