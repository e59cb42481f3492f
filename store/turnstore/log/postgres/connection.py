"""One PostgreSQL connection: statements in the log's notation, binary both ways, and never waiting past a time-out.

It drives libpq through `psycopg.pq`, since a cursor has no time-out and costs as much as a round trip.
"""

import math
import re
import selectors
import struct
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import Any

import psycopg
from psycopg import errors, pq
from psycopg.adapt import Transformer
from psycopg.pq.abc import PGresult

from turnstore_projections.errors import CorruptLog

from ..database import Dialect, Params, Row, StandIns
from .dialect import DIALECT

_PREPARE_AFTER = 3  # uses
_MOST_STATEMENTS = 200
_REPLAN_EVERY = 2000  # statements; a plan that was made for a small table would scan it however large it grew
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)  # unlike epoll, not shared across a fork
_BINARY, _FAILED = int(pq.Format.BINARY), int(pq.ExecStatus.FATAL_ERROR)
_TOKEN = re.compile(r"""'[^']*'|"[^"]*"|::|:([A-Za-z_]\w*)""")

# Each Python type's PostgreSQL type and binary form. An int is a bigint whatever its size, so that one prepared
# statement serves every call.
_TYPES: dict[type, tuple[int, Callable[[Any], bytes]]] = {
    bool: (16, struct.Struct("!?").pack),
    bytes: (17, bytes),
    int: (20, struct.Struct("!q").pack),
    str: (25, str.encode),
    float: (701, struct.Struct("!d").pack),
}
_ARRAY_OF = {16: 1000, 17: 1001, 20: 1016, 25: 1009, 701: 1022}
_length, _array_head = struct.Struct("!i").pack, struct.Struct("!5i").pack


class Silence(psycopg.Error):
    """The server did not answer in time."""


@lru_cache(maxsize=512)
def _numbered(
    statement: str, stand_ins: StandIns, schema_prefix: str, dialect: Dialect
) -> tuple[bytes, tuple[str, ...]]:
    """The statement as the server takes it, and its parameters' names in order."""
    numbers: dict[str, int] = {}

    def number(token: re.Match[str]) -> str:
        return f"${numbers.setdefault(token[1], len(numbers) + 1)}" if token[1] else token[0]

    sql = _TOKEN.sub(number, dialect.spell(statement, stand_ins, f"{schema_prefix}turnstore_"))
    return sql.encode(), tuple(numbers)


def _form(value: object) -> tuple[int, Callable[[Any], bytes]]:
    for kind, form in _TYPES.items():
        if isinstance(value, kind):
            return form
    raise CorruptLog(f"A column of the database has the wrong type: it gave a {type(value).__name__}.")


def _dumped(value: Any) -> tuple[int, bytes | None]:
    """Gives a value's type and bytes. A list becomes an array, so it needs at least one item, and all of one type."""
    if form := _TYPES.get(type(value)):
        return form[0], form[1](value)
    if value is None:
        return 0, None
    if type(value) is not list:
        oid, dump = _form(value)
        return oid, dump(value)
    oid, dump = _form(value[0])
    parts = [_array_head(1, 0, oid, len(value), 1)]
    for data in map(dump, value):
        parts += (_length(len(data)), data)
    return _ARRAY_OF[oid], b"".join(parts)


class PostgresConnection(psycopg.Connection[Any]):
    retired = False  # its server may no longer be the primary

    def set_up(self, schema_prefix: str, timeout: float) -> None:
        self._schema_prefix, self._timeout = schema_prefix, timeout
        self._transformer = Transformer(self)
        self._uses: dict[tuple[bytes, tuple[int, ...]], int] = {}
        self._names: dict[tuple[bytes, tuple[int, ...]], bytes] = {}
        self._runs = 0
        self._selector = _Selector()
        self._socket = self.fileno()
        self._selector.register(self._socket, selectors.EVENT_READ)
        # A pooler greets its clients with a process id of its own, and may give each transaction another server
        # connection. Statements are prepared only where the greeting came from the process that runs them.
        self.direct = False
        self.direct = self.run("SELECT pg_backend_pid()", {})[0][0] == self.info.backend_pid
        if self.direct:  # compiling a statement takes far longer than any of ours runs
            self.run_script("SET jit = off")

    def run(self, statement: str, params: Params, stand_ins: StandIns = (), dialect: Dialect = DIALECT) -> list[Row]:
        sql, names = _numbered(statement, stand_ins, self._schema_prefix, dialect)
        types, values = zip(*[_dumped(params[name]) for name in names], strict=True) if names else ((), ())
        binary = [_BINARY] * len(names)
        if name := self._names.get((sql, types)) or self._prepare(sql, types):
            self._runs += 1
            if self._runs % _REPLAN_EVERY == 0:
                self.run_script("DISCARD PLANS")
            self.pgconn.send_query_prepared(name, values, binary, _BINARY)
        else:
            self.pgconn.send_query_params(sql, values, types, binary, _BINARY)
        result = self._result()
        if not result.ntuples:
            return []
        self._transformer.set_pgresult(result)
        rows: list[Row] = self._transformer.load_rows(0, result.ntuples, tuple)
        self._transformer.set_pgresult(None)  # or an idle connection would keep its last result
        return rows

    def run_script(self, statements: str) -> PGresult:
        """Runs statements that take no parameters, and gives the result of the last."""
        self.pgconn.send_query(statements.encode())
        return self._result()

    @contextmanager
    def without_time_limit(self) -> Iterator[None]:
        """For the rest of a transaction whose statements take as long as its tables are large."""
        self.run_script("SET LOCAL statement_timeout = 0")
        timeout, self._timeout = self._timeout, math.inf
        try:
            yield
        finally:
            self._timeout = timeout

    def _prepare(self, sql: bytes, types: tuple[int, ...]) -> bytes | None:
        key = (sql, types)
        if not self.direct or (key not in self._uses and len(self._uses) >= _MOST_STATEMENTS):
            return None
        self._uses[key] = self._uses.get(key, 0) + 1
        if self._uses[key] <= _PREPARE_AFTER:
            return None
        name = b"turnstore_%d" % len(self._names)
        self.pgconn.send_prepare(name, sql, types)
        self._result()
        self._names[key] = name
        return name

    def _result(self) -> PGresult:
        try:
            *_, result = self._results(time.monotonic() + self._timeout)
        except BaseException:  # a time-out, a lost connection or Ctrl-C: the statement must not run on unseen
            with suppress(psycopg.Error):
                self.cancel_safe(timeout=1)
            self.pgconn.finish()
            raise
        if result.status == _FAILED:
            raise errors.error_from_result(result)
        return result

    def _results(self, deadline: float) -> Iterable[PGresult]:
        pgconn = self.pgconn
        while pgconn.flush():
            self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
            self._wait(deadline)
            self._selector.modify(self._socket, selectors.EVENT_READ)
        while True:
            while pgconn.is_busy():
                self._wait(deadline)
            if (result := pgconn.get_result()) is None:
                return
            yield result

    def _wait(self, deadline: float) -> None:
        if not self._selector.select(min(deadline - time.monotonic(), 2e6)):  # poll takes no longer time
            raise Silence(f"no answer came within {self._timeout:g} s")
        self.pgconn.consume_input()
