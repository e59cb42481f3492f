"""Waiting for a branch, and keeping it. Clocks only decide when to take over; the log's version check keeps it safe."""

import random
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from threading import Event, Lock, Thread
from typing import Protocol, TypeVar
from weakref import WeakSet, finalize

from turnstore_projections.commands.draft import Draft
from turnstore_projections.errors import BranchBusy, Erased, Interrupted, NotFound, StoreUnavailable, TurnstoreError

from ..log.branches import BranchRef
from ..process_fork import ForkAware
from .journal import Journal
from .loading import LoadedBranch

T = TypeVar("T")

_ENDINGS_KEPT = 4096


class Holder(Protocol):
    def renew(self) -> None: ...


class Leases(ForkAware):
    def __init__(self, journal: Journal, wait: float, lease: float) -> None:
        self.journal, self.wait, self.lease = journal, wait, lease
        journal.log.lease = float(lease)
        # Holds that are known to be over. The log may not say so: leaving can fail, or be lost in a server's crash.
        self._ended: deque[str] = deque(maxlen=_ENDINGS_KEPT)
        self._reset()
        self.watch_forks()

    def _reset(self) -> None:
        self._holders: WeakSet[Holder] = WeakSet()  # weak, so that a dropped turn loses its branch
        self._lock, self._closed = Lock(), Event()
        self._thread: Thread | None = None
        finalize(self, self._closed.set)

    after_fork_in_child = _reset

    def when_free(self, ref: BranchRef, decide: Callable[[Draft, str | None], T], *, durable: bool, holder: bool) -> T:
        """Writes once no turn holds the branch. `decide` is told the hold, if any, whose holder is gone."""
        deadline, pause = time.monotonic() + self.wait, 0.001
        dead: str | None = None

        def attempt(draft: Draft) -> T:
            turn = draft.history.turn
            if turn and not turn.holds_branch:
                self._ended.append(turn.hold)
            elif turn and turn.hold in self._ended:
                return decide(draft, turn.hold)
            return decide(draft, dead)

        while True:
            try:
                return self.journal.write(ref, attempt, durable=durable, holder=holder)
            except BranchBusy:
                status, hold = self.journal.read(ref, _turn_status)
                if status == "open" and hold != dead and self.journal.log.lapsed(ref):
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

    def leave(self, ref: BranchRef, hold: str, decide: Callable[[Draft], None]) -> None:
        """Ends a hold. If that cannot be stored, no acknowledged write is at stake, and the lease runs out instead."""
        try:
            self.journal.write(ref, decide, durable=False)
        except (Interrupted, NotFound, Erased):
            return  # there is nothing left to release
        except StoreUnavailable:
            pass
        self._ended.append(hold)

    def close(self) -> None:
        self._closed.set()


def _turn_status(loaded: LoadedBranch) -> tuple[str, str]:
    turn = loaded.history.turn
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
