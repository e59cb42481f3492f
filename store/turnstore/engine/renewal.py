"""Keeps the leases of a process's live turns, all in one statement, from a thread of its own."""

import time
from collections.abc import Collection
from contextlib import suppress
from threading import Event, Lock, Thread
from weakref import WeakKeyDictionary

from turnstore_projections.errors import TurnstoreError

from ..log.branches import Log
from ..log.leases import Lease, renew
from ..process_fork import ForkAware

_SOON = 0.05  # Seconds until a renewal that did not get through is tried again.


class Renewal(ForkAware):
    """A lease is renewed while some `Turn` of it is attached and referred to, or until a time that one asked for.

    A round costs the same few calls however many turns there are, so a busy process does not fall behind.
    """

    def __init__(self, log: Log) -> None:
        self._log = log
        self._reset()
        self.watch_forks()

    def _reset(self) -> None:
        self._attached: WeakKeyDictionary[object, Lease] = WeakKeyDictionary()
        self._kept: dict[str, tuple[Lease, float]] = {}
        self._lock, self._closed = Lock(), Event()
        self._thread: Thread | None = None

    after_fork_in_child = _reset

    def attach(self, turn: object, lease: Lease) -> None:
        with self._lock:
            self._attached[turn] = lease
            if self._thread is None:
                self._thread = Thread(target=self._run, name="turnstore-leases", daemon=True)
                self._thread.start()

    def detach(self, turn: object, keep: float = 0) -> None:
        """Lets go of a turn, whose lease is still renewed for `keep` seconds. That replaces any earlier such time."""
        with self._lock:
            if (lease := self._attached.pop(turn, None)) and keep:
                self._kept[lease.token] = lease, time.monotonic() + keep
            elif lease:
                self._kept.pop(lease.token, None)

    def close(self) -> None:
        self._closed.set()

    def _run(self) -> None:
        interval = self._log.lease / 4
        due, missed = time.monotonic() + interval, set[Lease]()
        while not self._closed.wait(min(_SOON if missed else interval, max(due - time.monotonic(), 0))):
            leases = self._live()
            if time.monotonic() >= due:
                due, missed = time.monotonic() + interval, leases
            missed &= leases
            with suppress(TurnstoreError):  # The holders hear of it at their next write.
                missed = self.renew(missed)

    def _live(self) -> set[Lease]:
        with self._lock:
            now = time.monotonic()
            self._kept = {token: kept for token, kept in self._kept.items() if kept[1] > now}
            return {*self._attached.values(), *(lease for lease, _ in self._kept.values())}

    def renew(self, leases: Collection[Lease]) -> set[Lease]:
        """Returns the leases whose rows were locked, and forgets those that were ended elsewhere."""
        locked, ended = renew(self._log.database, list(leases), self._log.lease) if leases else (set(), set())
        if ended:
            with self._lock:
                for turn in [turn for turn, lease in self._attached.items() if lease in ended]:
                    del self._attached[turn]
                self._kept = {token: kept for token, kept in self._kept.items() if kept[0] not in ended}
        return locked
