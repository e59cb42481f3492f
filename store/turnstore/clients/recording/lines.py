"""Finds the branch that a request continues: the one named, or a fork that an earlier request made from it."""

import re
from collections import OrderedDict
from contextlib import suppress
from threading import Lock

from turnstore_projections import events as ev
from turnstore_projections.draft import Draft
from turnstore_projections.errors import Conflict, NotFound
from turnstore_projections.history import History
from turnstore_projections.observed.bodies import split
from turnstore_projections.observed.setups import Route, described
from turnstore_projections.observed.writing import Plan, Recorded
from turnstore_projections.views import Views
from turnstore_projections.wires import wire_named

from ...journal import Journal
from ...log.branches import Ref
from ...reader import check_live, not_found
from .settings import Settings
from .strict import refuse_accident

_REMEMBERED = 4096  # conversations
_FORKS_TRIED = 8  # the latest


class AlreadyRecorded(Exception):
    """The request is a turn's own."""


class Lines:
    def __init__(self) -> None:
        self._latest: OrderedDict[tuple[object, ...], tuple[Ref, Ref]] = OrderedDict()  # the named, and the last used
        self._lock = Lock()

    def record(self, journal: Journal, settings: Settings, route: Route, body: bytes) -> tuple[Ref, Recorded]:
        key = (journal, settings.tenant, settings.branch, settings.owner, settings.messages)
        call = _Call(journal, settings, route, body)
        named, line = self._latest.get(key) or (call.open(),) * 2
        line, recorded = call.record(named, line)
        with self._lock:
            self._latest[key] = (named, line)
            self._latest.move_to_end(key)
            if len(self._latest) > _REMEMBERED:
                self._latest.popitem(last=False)
        return line, recorded


class _Call:
    def __init__(self, journal: Journal, settings: Settings, route: Route, body: bytes) -> None:
        self.journal, self.settings, self.route, self.body = journal, settings, route, body

    def open(self) -> Ref:
        """The named branch, which is created as a conversation if its id is free."""
        journal, ref, owner = self.journal, self.settings.branch, self.settings.owner
        if isinstance(ref, str):
            new = Ref.new_root(self.settings.tenant or "", ref)
            found = journal.log.find(new.tenant, ref)
            if found is None and journal.create(new, lambda draft: self._create(draft, new)):
                return new
            if (found := found or journal.log.find(new.tenant, ref)) is None:
                raise not_found(ref)
            check_live(*found)
            ref = found[0]
        assert ref is not None
        if owner is not None and journal.read(ref, lambda folded: folded.history.owner) != owner:
            raise not_found(ref.id)
        return ref

    def _create(self, draft: Draft, ref: Ref) -> None:
        draft.add(ev.Created, ref.tenant, ref.id, self.settings.owner, self.settings.metadata or b"")
        body = split(wire_named(self.route.wire), self.body, None)
        draft.store(described(self.route, body).standing(body))

    def record(self, named: Ref, line: Ref) -> tuple[Ref, Recorded]:
        with suppress(*[NotFound] * (line != named)):  # the fork may have been deleted since
            if recorded := self._extend(line, if_certain=True):
                return line, recorded
        number = 0
        while True:
            forks, taken = self._forks(named)
            number = max(number, taken) + 1
            line, at = self._closest([named, *forks])
            if at is None and (recorded := self._extend(line)):
                return line, recorded
            if at is not None:
                id = f"{_stem(named)}{number}"
                try:
                    return self._fork(line, at, id)
                except Conflict:
                    if self.journal.log.find(named.tenant, id) is None:
                        raise

    def _forks(self, named: Ref) -> tuple[list[Ref], int]:
        """The latest forks that were made for the named branch, and the highest number that any has."""
        pattern = re.compile(re.escape(_stem(named)) + "([0-9]{1,9})")
        family = self.journal.log.family(named)
        made = sorted((int(m[1]), ref, tip) for ref, tip in family if (m := pattern.fullmatch(ref.id)))
        return [ref for _, ref, tip in made if tip.status == "live"][-_FORKS_TRIED:], made[-1][0] if made else 0

    def _closest(self, lines: list[Ref]) -> tuple[Ref, int | None]:
        """The line that shares the most with the body, and the point at which the body leaves it."""

        def fit(history: History, views: Views) -> tuple[int, bool, int | None]:
            alignment = self._plan(history, views).alignment
            return alignment.shared, alignment.fork_point is None, alignment.fork_point

        fits = [(self.journal.read(ref, lambda folded: fit(folded.history, folded.views)), ref) for ref in lines]
        (_, _, at), line = max(fits, key=lambda pair: pair[0][:2])
        return line, at

    def _extend(self, ref: Ref, if_certain: bool = False) -> Recorded | None:
        """None where the body leaves this line."""

        def decide(draft: Draft) -> tuple[Recorded | None, Views]:
            plan = self._plan(draft.history, draft.views)
            if plan.is_the_turns_own:
                raise AlreadyRecorded
            first = not draft.history.entries and not ref.forked_at
            if plan.alignment.fork_point or (if_certain and not (first or plan.is_certain)):
                return None, draft.views
            return self._write(plan, draft, ref), draft.views

        recorded, views = self.journal.write(ref, decide)
        if recorded:
            views.memo = recorded.memo  # only now that the events which it names are stored
        return recorded

    def _fork(self, ref: Ref, at: int, id: str) -> tuple[Ref, Recorded]:
        attempts: list[Recorded] = []

        def decide(draft: Draft) -> None:
            history = draft.history.copy()
            history.fold([draft.add(ev.Forked, id, history.branch, history.standing, False, b"")])
            history.point = draft.history.point
            attempts.append(self._write(self._plan(history, Views()), draft, ref))

        return self.journal.fork(ref, at, id, decide), attempts[-1]

    def _plan(self, history: History, views: Views) -> Plan:
        return Plan(history, views.memo, self.route, self.body, bool(self.settings.messages))

    def _write(self, plan: Plan, draft: Draft, ref: Ref) -> Recorded:
        recorded = plan.write(draft)
        if self.settings.strict and not plan.surely_extends:
            refuse_accident(self.journal, ref, draft)
        return recorded


def _stem(named: Ref) -> str:
    return f"{named.id[:240]}~"
