"""Finds a request's conversation: the one that it names, or else its session's, or else the one that it continues."""

from threading import Lock
from typing import NamedTuple

from turnstore_projections.bounded import BoundedCache
from turnstore_projections.errors import Erased, NotFound
from turnstore_projections.recording.clues import Trail
from turnstore_projections.recording.profiles import Endpoint
from turnstore_projections.wires import wire_named

from ..engine.context import Context
from ..log.branches import BranchRef
from .callers import Caller, ClueMaker
from .following import ClueLeaver, follow
from .placement import Placed, Placement
from .sessions import Sessions
from .settings import Settings

_REMEMBERED = 4096  # conversations


class Matched(NamedTuple):
    placed: Placed
    leaver: ClueLeaver | None = None  # Only a conversation that is found from its history needs clues.


class BranchMatcher:
    """Records each request on the branch that it continues, trying first the one that the last request went to."""

    def __init__(self) -> None:
        # For each conversation, the branch that was named and the one last used.
        self._latest: BoundedCache[tuple[object, ...], tuple[BranchRef, BranchRef]] = BoundedCache(_REMEMBERED)
        self._lock, self._sessions = Lock(), Sessions()

    def record(self, context: Context, settings: Settings, caller: Caller, endpoint: Endpoint, body: bytes) -> Matched:
        placement = Placement(context, settings, caller, endpoint, body)
        if name := caller.conversation or settings.branch:
            return Matched(self._record_named(placement, name))
        maker = ClueMaker(context, settings, caller)
        if not (session := caller.session):
            trail = Trail(wire_named(endpoint.wire), body)
            if not (session := trail.hosted):
                leaver = ClueLeaver(context.database, maker, trail.question, trail.is_kept)
                return Matched(follow(placement, trail, maker), leaver)
        return Matched(self._record_named(placement, self._sessions.conversation(placement, session, maker)))

    def _record_named(self, placement: Placement, name: BranchRef | str) -> Placed:
        settings = placement.settings
        key = (placement.context, settings.tenant, name, settings.owner, settings.messages)
        named, likeliest = self._latest.peek(key) or (placement.open(name, settings.metadata),) * 2
        try:
            placed = placement.record(named, likeliest)
        except (Erased, NotFound):
            # An id, unlike a handle, starts afresh once it has been erased.
            if (reopened := placement.open(name, settings.metadata)) == named:
                raise
            placed = placement.record(named := reopened, likeliest := reopened)
        with self._lock:
            self._latest.put(key, (named, likeliest if placed.is_side_call else placed.ref))
        return placed
