"""Waiting for a branch, and taking it from a holder that is gone."""

import time
from collections import deque
from collections.abc import Callable
from typing import Literal, TypeVar
from weakref import finalize

from turnstore_projections.commands.draft import Draft
from turnstore_projections.errors import BranchBusy, Erased, Interrupted, NotFound, StoreUnavailable

from ..log.branches import BranchRef
from ..waiting import Retry
from .journal import Journal
from .loading import LoadedBranch
from .renewal import Renewal

T = TypeVar("T")

BranchStatus = Literal["idle", "running", "suspended", "abandoned"]

LONGEST_PAUSE = 0.025  # Seconds between two tries at a busy branch.
_GRACE = 0.5  # Seconds that a silent holder is given, once the database is known to take its renewal.
_ENDINGS_KEPT = 4096


class Leases:
    """Decides when a turn may be taken over: once its holder has shown no life for its lease.

    Clocks decide only that. What keeps an old holder from writing is the journal's guarded insert.
    """

    def __init__(self, journal: Journal, wait: float, lease: float) -> None:
        self._journal, self._log, self.wait = journal, journal.log, wait
        self._log.lease = float(lease)
        self.renewal = Renewal(self._log)
        finalize(self, self.renewal.close)
        # These holds are known to be over. The log may not say so: leaving can fail, or be lost in a server's crash.
        self._ended: deque[str] = deque(maxlen=_ENDINGS_KEPT)

    def when_free(
        self, ref: BranchRef, decide: Callable[[Draft], T], *, holder: bool = False, durable: bool = True
    ) -> T:
        """As `Journal.write`, but where `decide` finds the branch busy, it waits or takes over."""
        retry, abandoned = Retry(self.wait, LONGEST_PAUSE), None

        def attempt(draft: Draft) -> T:
            turn = draft.history.turn
            if turn and not turn.holds_branch:
                self._ended.append(turn.hold)
            elif turn and (turn.hold == abandoned or turn.hold in self._ended):
                draft.abandoned_hold = turn.hold
            return decide(draft)

        while True:
            try:
                return self._journal.write(ref, attempt, holder=holder, durable=durable)
            except BranchBusy:
                status, hold = self._journal.read(ref, _turn_status)
                if status == "open" and hold != abandoned and self._holder_is_gone(ref):
                    abandoned = hold
                elif status == "suspended" or (status == "open" and not retry.again()):
                    raise

    def _holder_is_gone(self, ref: BranchRef) -> bool:
        """A long lock or an outage silences a live holder too, so it first gets a moment in which it could renew."""
        if (lease := self._log.lapsed(ref)) is None:
            return False
        self._log.await_writable(ref)
        time.sleep(min(_GRACE, lease / 2))
        return self._log.lapsed(ref) is not None

    def status(self, ref: BranchRef) -> BranchStatus:
        status, hold = self._journal.read(ref, _turn_status)
        if status == "suspended":
            return "suspended"
        if status != "open" or hold in self._ended:
            return "idle"
        return "running" if self._log.lapsed(ref) is None else "abandoned"

    def leave(self, ref: BranchRef, hold: str, decide: Callable[[Draft], None]) -> None:
        """Ends a hold. If that cannot be stored, no acknowledged write is at stake, and the lease runs out instead."""
        try:
            self._journal.write(ref, decide, durable=False)
        except (Interrupted, NotFound, Erased):
            return  # There is nothing left to release.
        except StoreUnavailable:
            pass
        self._ended.append(hold)


def _turn_status(loaded: LoadedBranch) -> tuple[str, str]:
    turn = loaded.history.turn
    return (turn.status, turn.hold) if turn else ("closed", "")
