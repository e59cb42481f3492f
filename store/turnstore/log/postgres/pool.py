"""psycopg's pool, made to say why it has no connection, to keep the password out of that, and to survive a fork."""

import os
import re
import time
from contextlib import suppress
from threading import Lock
from typing import Any, cast
from urllib.parse import unquote
from weakref import WeakSet, finalize

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from turnstore_projections.errors import StoreUnavailable

from ...process_fork import ForkAware
from .connection import PostgresConnection

SIZE = 10  # connections at most; they are made as threads need them
OUTAGE = 5  # seconds that a call waits for a server that is down, which is enough for a restart
_RETRY = 0.25
# A host that vanishes, or a firewall that forgets an idle connection, is noticed in time to try another connection.
_KEEPALIVES = {"keepalives_idle": "30", "keepalives_interval": "5", "tcp_user_timeout": "10000"}

_inherited: list[object] = []  # a parent's pools. Freeing one would wait on its locks and threads


class Unreachable(StoreUnavailable):
    """No connection can be made."""


def without_password(text: str, url: str) -> str:
    """Hides a password in libpq's error, which may quote the URL, or parts of it as a host or a port."""
    passwords = re.findall(r"(?s)://[^:]*:(.*)@", url) + re.findall(r"(?i)password=([^&]*)", url)
    pieces = {piece for password in passwords for piece in (password, *re.split(r"[@/:?&=,\[\]]", password))}
    for piece in sorted(filter(None, pieces | set(map(unquote, pieces))), key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)", "***", text)
    return text


class _Connector:
    """Makes the pool's connections, and keeps the cause of the last failure."""

    def __init__(self, url: str, schema_prefix: str, timeout: float) -> None:
        self.url, self.schema_prefix, self.timeout = url, schema_prefix, timeout
        self.made: WeakSet[PostgresConnection] = WeakSet()
        self.ready: list[PostgresConnection] = []
        self.failure: str | None = None
        self.seeks_primary = False

    def connect(self, *_: object, **__: object) -> PostgresConnection:
        if self.ready:
            return self.ready.pop()
        try:
            connection = self._dial(self._options())
            self.made.add(connection)
            connection.set_up(self.schema_prefix, self.timeout)
        except (psycopg.Error, UnicodeError) as error:
            self.failure = failure = " ".join(without_password(str(error), self.url).split()).rstrip(".")
        else:
            self.failure = None
            return connection
        # Raised out here so that it does not carry the driver's error along.
        raise Unreachable(
            f"PostgreSQL cannot be reached: {failure}.",
            "Check that the server is up, and the URL, where a password's special characters need percent-encoding.",
        )

    def _dial(self, options: dict[str, Any]) -> PostgresConnection:
        """Left to itself, libpq takes the first host that answers, even if that has become a standby."""
        if self.seeks_primary and options.get("target_session_attrs", "any") == "any":
            with suppress(psycopg.OperationalError):  # with no primary, a standby still serves reads
                return PostgresConnection.connect(autocommit=True, **{**options, "target_session_attrs": "read-write"})
        return PostgresConnection.connect(autocommit=True, **options)

    def _options(self) -> dict[str, Any]:
        defaults = {"fallback_application_name": "turnstore", **_KEEPALIVES}
        if "PGCONNECT_TIMEOUT" not in os.environ:
            defaults["connect_timeout"] = str(max(2, int(min(OUTAGE, self.timeout))))
        return {**defaults, **conninfo_to_dict(self.url), "client_encoding": "UTF8"}


class _QuietPool(ConnectionPool[PostgresConnection]):
    def __del__(self) -> None:
        """Does nothing, since the pool's owner closes it. At exit the base class would wait ten seconds for threads."""


class Pool(ForkAware):
    """The connections of one store in one process."""

    def __init__(self, url: str, schema_prefix: str, timeout: float) -> None:
        self._connector = _Connector(url, schema_prefix, timeout)
        self._connector.ready.append(self._connector.connect())  # a wrong URL fails here and now
        self._timeout, self._closed = timeout, False
        self._lock = Lock()
        self._pool: ConnectionPool[PostgresConnection] | None = None
        self.watch_forks()

    def _open(self) -> ConnectionPool[PostgresConnection]:
        with self._lock:
            if self._closed:
                raise PoolClosed
            if self._pool is None:
                self._pool = _QuietPool(
                    connection_class=cast(type[PostgresConnection], self._connector),
                    name="turnstore",
                    min_size=0,
                    max_size=SIZE,
                    num_workers=1,
                    reconnect_timeout=0,  # `take` retries, with no back-off to outlast the outage
                    open=True,
                )
                self._finalizer = finalize(self, self._pool.close, 1)
                self._finalizer.atexit = False  # a program's own exit handlers may still write
            return self._pool

    def take(self) -> PostgresConnection:
        started = time.monotonic()
        while True:
            try:
                while (connection := (self._pool or self._open()).getconn(_RETRY)).retired:
                    self.give_back(connection)
                return connection
            except PoolClosed:
                raise StoreUnavailable("The store is closed.", "Open it again with turnstore.open().") from None
            except PoolTimeout:
                waited, failure = time.monotonic() - started, self._connector.failure
            if failure and waited >= min(OUTAGE, self._timeout):
                raise Unreachable(f"PostgreSQL cannot be reached: {failure}.", "Try again once the server is up.")
            if waited >= self._timeout:
                raise StoreUnavailable(
                    f"No connection to PostgreSQL came free within {self._timeout:g} s.", "Check the server's load."
                )

    def give_back(self, connection: PostgresConnection) -> None:
        assert self._pool is not None
        if connection.retired:
            connection.close()
        self._pool.putconn(connection)

    def follow_failover(self) -> None:
        """Retires every connection, since all that lead to an old primary would give stale reads."""
        self._connector.seeks_primary = True
        for connection in list(self._connector.made):
            connection.retired = True

    def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._pool:
            self._finalizer()

    def after_fork_in_child(self) -> None:
        """Drops the parent's sockets silently. A goodbye would end its session, and a copy would prolong it."""
        if self._pool:
            self._finalizer.detach()
            _inherited.append(self._pool)
        with open(os.devnull) as nothing:
            for connection in self._connector.made:
                with suppress(psycopg.Error):
                    os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
        self._connector = _Connector(self._connector.url, self._connector.schema_prefix, self._timeout)
        self._lock, self._pool = Lock(), None
