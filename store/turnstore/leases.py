"""Waiting for a branch, and keeping it. Clocks only decide when to take over; the log's version check keeps it safe."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import Protocol, TypeVar
from weakref import WeakSet, finalize

from turnstore_projections.draft import Draft
from turnstore_projections.errors import BranchBusy, TurnstoreError

from .folded import Folded
from .forking import ForkAware
from .journal import Journal
from .log.branches import Ref

T = TypeVar("T")


class Holder(Protocol):
    def renew(self) -> None: ...


class Leases(ForkAware):
    def __init__(self, journal: Journal, wait: float, lease: float) -> None:
        self.journal, self.wait, self.lease = journal, wait, lease
        self._reset()
        self.watch_forks()

    def _reset(self) -> None:
        self._holders: WeakSet[Holder] = WeakSet()  # weak, so that a dropped turn loses its branch
        self._lock, self._closed = Lock(), Event()
        self._thread: Thread | None = None
        finalize(self, self._closed.set)

    after_fork_in_child = _reset

    def when_free(self, ref: Ref, decide: Callable[[Draft, str | None], T], *, durable: bool, holder: bool) -> T:
        """Writes once no turn holds the branch. `decide` is told the hold, if any, whose holder has gone silent."""
        deadline, pause = time.monotonic() + self.wait, 0.001
        dead: str | None = None
        while True:
            try:
                return self.journal.write(ref, lambda draft: decide(draft, dead), durable=durable, holder=holder)  # noqa: B023
            except BranchBusy:
                status, hold = self.journal.read(ref, _turn_status)
                if status == "open" and hold != dead and self.journal.log.silence(ref) > self.lease:
                    dead = hold
                elif status == "suspended" or (status == "open" and time.monotonic() >= deadline):
                    raise
                elif status == "open":
                    time.sleep(pause * (0.5 + random.random()))
                    pause = min(2 * pause, 0.025)

    def keep(self, holder: Holder) -> None:
        with self._lock:
            self._holders.add(holder)
            if self._thread is None:
                args = (self._holders, self._lock, self._closed, self.lease / 4)
                self._thread = Thread(target=_renew_until_closed, args=args, name="turnstore-leases", daemon=True)
                self._thread.start()

    def release(self, holder: Holder) -> None:
        with self._lock:
            self._holders.discard(holder)

    def close(self) -> None:
        self._closed.set()


def _turn_status(folded: Folded) -> tuple[str, str]:
    turn = folded.history.turn
    return (turn.status, turn.hold) if turn else ("closed", "")


def _renew_until_closed(holders: WeakSet[Holder], lock: Lock, closed: Event, interval: float) -> None:
    while not closed.wait(interval):
        _renew(holders, lock)


def _renew(holders: WeakSet[Holder], lock: Lock) -> None:
    with lock:
        current = list(holders)
    for holder in current:
        with suppress(TurnstoreError):  # the holder hears of it at its next write
            holder.renew()
