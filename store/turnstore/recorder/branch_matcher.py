"""Finds the branch that a request continues: the one named, or a fork that an earlier request made from it."""

import re
from contextlib import suppress
from threading import Lock

from turnstore_projections.bounded import BoundedCache
from turnstore_projections.commands.draft import Draft
from turnstore_projections.errors import Conflict, Erased, NotFound
from turnstore_projections.format import events as ev
from turnstore_projections.history.fold import History
from turnstore_projections.history.views import HistoryViews
from turnstore_projections.recording.bodies import split
from turnstore_projections.recording.profiles import Endpoint, described
from turnstore_projections.recording.record import RecordedRequest, RecordingPlan
from turnstore_projections.wires import wire_named

from ..engine.context import Context
from ..engine.reader import not_found
from ..log.branches import BranchRef
from .settings import Settings
from .strict import refuse_accident

_REMEMBERED = 4096  # conversations
_FORKS_TRIED = 8  # the latest


class AlreadyRecorded(Exception):
    """A turn has recorded this request already, and is sending it through the recording client."""


class BranchMatcher:
    """Records each request on the branch that it continues, trying first the one that the last request went to."""

    def __init__(self) -> None:
        # For each conversation, the branch that was named and the one last used.
        self._latest: BoundedCache[tuple[object, ...], tuple[BranchRef, BranchRef]] = BoundedCache(_REMEMBERED)
        self._lock = Lock()

    def record(
        self, context: Context, settings: Settings, endpoint: Endpoint, body: bytes
    ) -> tuple[BranchRef, RecordedRequest]:
        key = (context, settings.tenant, settings.branch, settings.owner, settings.messages)
        call = _Match(context, settings, endpoint, body)
        named, branch = self._latest.peek(key) or (call.open(),) * 2
        try:
            branch, recorded = call.record(named, branch)
        except (Erased, NotFound):
            if (reopened := call.open()) == named:  # An id, unlike a handle, starts afresh once it has been erased.
                raise
            branch, recorded = call.record(named := reopened, reopened)
        with self._lock:
            self._latest.put(key, (named, branch))
        return branch, recorded


class _Match:
    """Finds the branch for one request's body, and records it there."""

    def __init__(self, context: Context, settings: Settings, endpoint: Endpoint, body: bytes) -> None:
        self.context, self.settings, self.endpoint, self.body = context, settings, endpoint, body

    def open(self) -> BranchRef:
        """The named branch, which is created as a conversation if its id is free."""
        context, ref, owner = self.context, self.settings.branch, self.settings.owner
        if isinstance(ref, str):
            ref, created = context.journal.open_or_create(self.settings.tenant or "", ref, self._create)
            if created:
                return ref
        assert ref is not None
        if owner is not None and context.journal.read(ref, lambda loaded: loaded.history.owner) != owner:
            raise not_found(ref.id)
        return ref

    def _create(self, draft: Draft) -> None:
        draft.add(
            ev.ConversationCreated,
            tenant=self.settings.tenant or "",
            id=draft.branch,
            owner=self.settings.owner,
            metadata=self.settings.metadata or b"",
        )
        body = split(wire_named(self.endpoint.wire), self.body, None)
        draft.store(described(self.endpoint, body).standing(body))

    def record(self, named: BranchRef, branch: BranchRef) -> tuple[BranchRef, RecordedRequest]:
        with suppress(*[NotFound] * (branch != named)):  # the fork may have been deleted since
            if recorded := self._extend(branch, if_certain=True):
                return branch, recorded
        number = 0
        while True:
            forks, taken = self._forks(named)
            number = max(number, taken) + 1
            branch, at = self._closest([named, *forks])
            if at is None and (recorded := self._extend(branch)):
                return branch, recorded
            if at is not None:
                id = f"{_stem(named)}{number}"
                try:
                    return self._fork(branch, at, id)
                except Conflict:
                    if self.context.log.find(named.tenant, id) is None:
                        raise

    def _forks(self, named: BranchRef) -> tuple[list[BranchRef], int]:
        """The latest forks that were made for the named branch, and the highest number that any has."""
        pattern = re.compile(re.escape(_stem(named)) + "([0-9]{1,9})")
        branches = self.context.log.branches(named)
        made = sorted((int(m[1]), ref, tip) for ref, tip in branches if (m := pattern.fullmatch(ref.id)))
        return [ref for _, ref, tip in made if tip.status == "live"][-_FORKS_TRIED:], made[-1][0] if made else 0

    def _closest(self, branches: list[BranchRef]) -> tuple[BranchRef, int | None]:
        """The branch that shares the most with the body, and the point at which the body leaves it."""

        def fit(history: History, views: HistoryViews) -> tuple[int, bool, int | None]:
            alignment = self._plan(history, views).alignment
            return alignment.shared, alignment.fork_point is None, alignment.fork_point

        fits = [
            (self.context.journal.read(ref, lambda loaded: fit(loaded.history, loaded.views)), ref) for ref in branches
        ]
        (_, _, at), branch = max(fits, key=lambda pair: pair[0][:2])
        return branch, at

    def _extend(self, ref: BranchRef, if_certain: bool = False) -> RecordedRequest | None:
        """Records the request on this branch, or returns None if the body leaves its history."""

        def decide(draft: Draft) -> tuple[RecordedRequest | None, HistoryViews]:
            plan = self._plan(draft.history, draft.views)
            if plan.is_the_turns_own:
                raise AlreadyRecorded
            first = not draft.history.entries and not ref.forked_at
            if plan.alignment.fork_point or (if_certain and not (first or plan.is_certain)):
                return None, draft.views
            return self._write(plan, draft, ref), draft.views

        recorded, views = self.context.journal.write(ref, decide)
        if recorded:
            views.memo = recorded.memo  # only now that the events which it names are stored
        return recorded

    def _fork(self, ref: BranchRef, at: int, id: str) -> tuple[BranchRef, RecordedRequest]:
        attempts: list[RecordedRequest] = []

        def decide(draft: Draft) -> None:
            history = draft.history.copy()
            history.fold(
                [
                    draft.add(
                        ev.BranchForked,
                        id=id,
                        parent=history.branch,
                        profile=history.standing,
                        deliberate=False,
                        helper=False,
                    )
                ]
            )
            history.point = draft.history.point
            attempts.append(self._write(self._plan(history, HistoryViews()), draft, ref))

        return self.context.journal.fork(ref, at, id, decide), attempts[-1]

    def _plan(self, history: History, views: HistoryViews) -> RecordingPlan:
        return RecordingPlan(history, views.memo, self.endpoint, self.body, bool(self.settings.messages))

    def _write(self, plan: RecordingPlan, draft: Draft, ref: BranchRef) -> RecordedRequest:
        recorded = plan.write(draft)
        if self.settings.strict and not plan.surely_extends:
            refuse_accident(self.context, ref, draft)
        return recorded


def _stem(named: BranchRef) -> str:
    return f"{named.id[:240]}~"
