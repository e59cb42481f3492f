"""How to append and commit on Citus, and how to tell that a worker is lost."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import psycopg
from psycopg import errors

from ..database import UNLESS_PRESENT, Guard, Params, Row, StandIns
from .citus_dialect import APPENDS, COMMITTING, CitusDialect
from .connection import PostgresConnection
from .dialect import DIALECT
from .one_server import OneServer

_ROWS_A_STATEMENT = 256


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

    def end(self) -> None:
        """Notes that the worker is back, so that a restart soon after this one is waited for in full."""
        self._last_seen = -math.inf


class CoordinatorClock:
    """The coordinator's time. A reading is carried forward for a second, so that few statements wait for one."""

    _GOOD_FOR, _PROMPT = 1.0, 0.05  # Seconds. A reading that was slow to come may be off by as much, and is not kept.

    def __init__(self) -> None:
        self._reading = (-math.inf, 0.0)

    def now(self, connection: PostgresConnection) -> float:
        taken, reading = self._reading
        if (asked := time.monotonic()) - taken < self._GOOD_FOR:
            return reading + asked - taken
        [(reading,)] = connection.run("SELECT {now}", {}, (), DIALECT)
        if time.monotonic() - asked < self._PROMPT:
            self._reading = (asked, reading)
        return float(reading)


class Citus(OneServer):
    """Citus would commit the one statement of an append in two phases, so here an append takes one of two other forms.

    Most are a call of a function on the conversation's worker. One that takes an id or adds a blob is a transaction.
    """

    dialect: CitusDialect

    def __init__(self, timeout: float, dialect: CitusDialect, synchronous_commit: str) -> None:
        super().__init__(timeout)
        self.dialect, self._clock = dialect, CoordinatorClock()
        self._flush = {True: "on" if synchronous_commit == "off" else synchronous_commit, False: "off"}
        # The last of these is sent on to each worker, along with its BEGIN.
        self._begin += f"""; SET LOCAL client_min_messages = warning; SET LOCAL citus.propagate_set_commands = local;
            SET LOCAL synchronous_commit = '{self._flush[True]}'"""

    def run(self, connection: PostgresConnection, sql: str, params: Params, stand_ins: StandIns = ()) -> list[Row]:
        if "{now}" in sql or ":_now" in sql:
            params = {**params, "_now": self._clock.now(connection)}
        return connection.run(sql, params, stand_ins, self.dialect)

    def write(self, connection: PostgresConnection, sql: str, params: Params) -> None:
        self.run(connection, sql, params)

    def append(self, connection: PostgresConnection, rows: Sequence[Row], guard: Guard | None, durable: bool) -> bool:
        if guard and not guard.rows and (function := APPENDS.get(guard.sql)):
            *_, points, topics, states = map(list, zip(*rows, strict=True))
            events = {"_points": points, "_topics": topics, "_states": states, "_flush": self._flush[durable]}
            with _confirmed(connection):
                return bool(self.run(connection, function.call, {**guard.params, **events})[0][0])
        try:
            self.begin(connection, durable)
            if stored := self._store(connection, rows, guard):
                self.commit(connection)
        finally:
            if connection.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
                with suppress(psycopg.Error):
                    connection.run_script("ROLLBACK")
        return stored

    def _store(self, connection: PostgresConnection, rows: Sequence[Row], guard: Guard | None) -> bool:
        """It meets each worker's rows even if the guard fails, and so waits for all of an earlier try's commit."""
        if guard and guard.then:  # This is a new branch, whose guard is on the worker of its id.
            self._insert(connection, "{events}", rows, UNLESS_PRESENT)
        passed = guard is None or bool(self.run(connection, f"{guard.sql} RETURNING 1", guard.params))
        if passed and guard and guard.then:
            self.run(connection, guard.then, guard.params)
        elif passed:
            self._insert(connection, "{events}", rows)
        for table, others in guard.rows if guard else ():
            self._insert(connection, table, others, UNLESS_PRESENT)
        return passed

    def _insert(self, connection: PostgresConnection, table: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        """Only with VALUES does Citus see where the rows go. Rows from a SELECT take it several round trips."""
        for start in range(0, len(rows), _ROWS_A_STATEMENT):
            named = [
                {f"r{number}_{index}": value for index, value in enumerate(row)}
                for number, row in enumerate(rows[start : start + _ROWS_A_STATEMENT])
            ]
            values = ", ".join(f"(:{', :'.join(row)})" for row in named)
            params = {name: value for row in named for name, value in row.items()}
            self.run(connection, f"INSERT INTO {table} VALUES {values} {on_conflict}", params)

    def begin(self, connection: PostgresConnection, durable: bool) -> bool:
        """Every transaction is durable, since no later flush on one server takes another's writes along."""
        return super().begin(connection, True)

    def commit(self, connection: PostgresConnection) -> None:
        with _confirmed(connection):
            connection.run_script(f"SELECT pg_advisory_xact_lock_shared({COMMITTING}); COMMIT")


@contextmanager
def _confirmed(connection: PostgresConnection) -> Iterator[None]:
    """If a worker does not confirm a commit, Citus warns. After two phases, it then even reports success."""
    warnings: list[str | None] = []

    def note(diagnostic: errors.Diagnostic) -> None:
        if diagnostic.severity_nonlocalized == "WARNING":
            warnings.append(diagnostic.message_primary)

    connection.add_notice_handler(note)
    try:
        yield
    except psycopg.Error as error:
        if not warnings and not has_lost_a_worker(error, connection):
            raise
        warnings.append(error.diag.message_primary)
    finally:
        connection.remove_notice_handler(note)
    if warnings:
        raise Unconfirmed(f"a worker did not confirm the commit: {warnings[0]}")
