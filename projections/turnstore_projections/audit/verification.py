"""Checks a conversation, in a database or a bundle alike, and reports every problem in it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from ..errors import CorruptLog
from ..format import codec, events as ev
from ..format.conversation import BranchRecord, ConversationRows, descent, event_at
from ..format.events import LogEvent
from ..format.ranges import points_in, ranges_of
from ..format.tombstones import TombstoneRecord, name_of
from ..history.message import to_datetime
from .digests import Digests

_TICK = 2000  # events
_MALFORMED = (TypeError, ValueError, LookupError, AttributeError, OverflowError)  # a hash vouches for no field's type


class Problem(NamedTuple):
    """A piece of damage. Its branch and point are None where it lies in no one place, as in a bundle's checksum."""

    tenant: str | None
    conversation: str | None
    branch: str | None
    point: int | None
    what: str


class ReportedErasure(NamedTuple):
    """The record of so many events' content being destroyed: at a point of a branch, or in a tombstone.

    A tombstone holds no id, so its conversation and branch are None unless the call or the seal has named them.
    """

    tenant: str
    conversation: str | None
    branch: str | None
    point: int
    action: str
    message: int | None
    events: int
    time: datetime
    reason: str | None


@dataclass(slots=True)
class Report:
    """What `verify` read and found. An erasure that left its record is not a problem."""

    ok: bool = True
    conversations: int = 0
    branches: int = 0
    events: int = 0
    requests: int = 0  # proved against their digests
    problems: list[Problem] = field(default_factory=list)
    erasures: list[ReportedErasure] = field(default_factory=list)
    unsealed: list[str] = field(default_factory=list)  # where a seal was given, the conversations that it lacks

    def fail(self, *problems: Problem) -> None:
        self.problems += problems
        self.ok = not self.problems

    def add(self, other: "Report") -> None:
        self.conversations += other.conversations
        self.branches += other.branches
        self.events += other.events
        self.requests += other.requests
        self.erasures += other.erasures
        self.fail(*other.problems)


def verify(
    conversation: ConversationRows,
    sealed: Mapping[tuple[str, int], bytes] | None = None,
    advance: Callable[[int], None] = lambda count: None,
    watch: Callable[[LogEvent], None] | None = None,
) -> Report:
    """Checks a conversation against any `sealed` hashes. `advance` counts its events, and `watch` sees each."""
    return _Verifier(conversation, sealed or {}, advance, watch).run()


def verify_tombstone(tombstone: TombstoneRecord, id: str | None, sealed: Mapping[tuple[str, int], bytes]) -> Report:
    """Reports the erasure, and checks that each sealed branch reached its sealed point before that."""
    time, report = to_datetime(tombstone.time), Report()
    details = (tombstone.root.head, tombstone.action, None, tombstone.events, time, tombstone.reason)
    report.erasures.append(ReportedErasure(tombstone.tenant, id, id, *details))
    ends = {branch.name: branch for branch in tombstone.branches}
    for (branch, point), expected in sealed.items():
        end = ends.get(name_of(tombstone.tenant, branch).hex())
        if end is None or end.head < point or (end.head == point and end.hash != expected.hex()):
            what = "The conversation that was erased did not have the history that was sealed."
            report.fail(Problem(tombstone.tenant, id, branch, point, what))
    return report


class _Verifier:
    """One pass over a conversation's rows, each branch before its forks."""

    def __init__(
        self,
        conversation: ConversationRows,
        sealed: Mapping[tuple[str, int], bytes],
        advance: Callable[[int], None],
        watch: Callable[[LogEvent], None] | None,
    ) -> None:
        self.conversation, self.sealed, self.advance, self.watch = conversation, sealed, advance, watch
        self.report = Report(conversations=1, branches=len(conversation.records))
        self.links: dict[str | None, dict[int, bytes | None]] = {}  # at the points of forks and seals
        for branch, point in (*sealed, *((record.parent, record.forked_at) for record in conversation.records)):
            self.links.setdefault(branch, {})[point] = None
        self.ancestry: list[BranchRecord] = []
        self.damaged: dict[str, int] = {}  # the first point of each branch that could not be read
        self.digests = Digests(self._fetch)
        self.profiles: set[int] = set()

    def run(self) -> Report:
        records = self.conversation.records
        if [record.id for record in records if record.parent is None] != [self.conversation.id]:
            self._fail(self.conversation.id, 1, "The conversation does not have one root with its id.")
        for branch in descent(records):
            while self.ancestry and self.ancestry[-1].id != branch.parent:
                self.ancestry.pop()
            self.ancestry.append(branch)
            self._branch(branch)
        ids = {record.id for record in records}
        for (id, point), expected in self.sealed.items():
            if (found := self.links[id][point]) is None:
                self._fail(id, point, f"The seal has this {'event' if id in ids else 'branch'}, and it is gone.")
            elif found != expected:
                self._fail(id, point, "The history up to here is not the one that was sealed.")
        return self.report

    def _branch(self, branch: BranchRecord) -> None:
        id, report, wanted = branch.id, self.report, self.links.get(branch.id, {})
        link, due = self._opening(branch), branch.forked_at + 1
        blank: list[int] = []
        records: list[ev.ContentErased] = []
        for point, topic, state in self.conversation.rows(branch):
            report.events += 1
            if not report.events % _TICK:
                self.advance(_TICK)
            if point != due:
                if point < due:
                    self._fail(id, point, "The event is out of place.")
                    continue
                self._missing(id, due, point - 1)
                link = None
            self.digests.vacate(point)
            self.profiles.discard(point)
            if event := self._read(branch, point, topic, state, link):
                if event.erased:
                    blank.append(point)
                if type(event) is ev.ContentErased:
                    records.append(event)
            link, due = codec.hash_of(state), point + 1
            if point in wanted:
                wanted[point] = link
        if due <= branch.head:
            self._missing(id, due, branch.head)
        elif (due - 1, link) != (branch.head, branch.hash) or branch.head == branch.forked_at:
            self._fail(id, due - 1, "The branch does not end with the event that its record names.")
        try:
            self._erasures(branch, blank, records)
        except _MALFORMED:
            self._fail(id, branch.head, "An erasure's record is malformed.")

    def _opening(self, branch: BranchRecord) -> bytes | None:
        if branch.parent is None and not branch.forked_at:
            return codec.GENESIS
        if (link := self.links[branch.parent][branch.forked_at]) is None:
            self._unreadable(branch.id, branch.forked_at + 1, "The point that it forked from is missing.")
        return link

    def _read(self, branch: BranchRecord, point: int, topic: str, state: bytes, link: bytes | None) -> LogEvent | None:
        if link is None:  # what is missing before it has been reported
            return None
        try:
            event = self.conversation.codec.decode(point, branch.id, topic, state, link)
            self._check(branch, event)
            if self.watch:
                self.watch(event)
        except CorruptLog as error:
            detail = error.cause.partition(" is damaged: ")[2]
            self._unreadable(branch.id, point, f"The event is damaged: {detail}")
        except _MALFORMED:
            self._unreadable(branch.id, point, "The event is malformed.")
        else:
            return event
        return None

    def _check(self, branch: BranchRecord, event: LogEvent) -> None:
        first = event.point == branch.forked_at + 1
        opening = type(event) is ev.ConversationCreated or type(event) is ev.BranchForked
        if (first or opening) and not (first and self._opens(branch, event)):
            self._fail(branch.id, event.point, "The branch's record does not match its first event.")
        if self.conversation.codec.locked or (event.erased and type(event) is not ev.RequestIssued):
            return
        if type(event) is ev.MessageAdded or type(event) is ev.RenditionStored:
            self.digests.keep(event.point, event.data)
        elif type(event) is ev.RequestIssued:
            self._request(event)
        elif type(event) is ev.ProfileStored:
            self.profiles.add(event.point)

    def _opens(self, branch: BranchRecord, event: LogEvent) -> bool:
        if branch.parent:
            return type(event) is ev.BranchForked and (event.id, event.parent) == (branch.id, branch.parent)
        tenant = self.conversation.tenant
        return type(event) is ev.ConversationCreated and (event.tenant, event.id) == (tenant, branch.id)

    def _request(self, request: ev.RequestIssued) -> None:
        try:
            holds = self.digests.holds(request)
            if not request.erased and (request.profile >= request.point or request.profile not in self.profiles):
                raise CorruptLog("its profile is gone")
        except CorruptLog as error:
            if not self._follows_damage():
                self._fail(request.branch, request.point, f"The request cannot be rebuilt: {error.cause}.")
            return
        if holds:
            self.report.requests += not request.erased
        elif not self._follows_damage():
            self._fail(request.branch, request.point, "The request does not rebuild to the bytes that were recorded.")

    def _follows_damage(self) -> bool:
        """Says whether damage has been reported earlier in this history. It spoils every later request too."""
        if not self.damaged:
            return False
        ends = [*(fork.forked_at for fork in self.ancestry[1:]), self.ancestry[-1].head]
        return any(self.damaged.get(b.id, end + 1) <= end for b, end in zip(self.ancestry, ends, strict=True))

    def _fetch(self, point: int) -> bytes:
        branch = next((branch for branch in reversed(self.ancestry) if branch.forked_at < point), None)
        event = event_at(self.conversation, branch, point) if branch else None
        if not isinstance(event, ev.MessageAdded | ev.RenditionStored) or event.erased:
            raise CorruptLog("it holds a message that is gone")
        return event.data

    def _erasures(self, branch: BranchRecord, blank: list[int], records: list[ev.ContentErased]) -> None:
        tenant, root, actions = self.conversation.tenant, self.conversation.id, [r.action for r in records]
        recorded: set[int] = set()
        for r in records:
            points = list(points_in([max(a, branch.forked_at + 1), min(b, r.point - 1)] for a, b in r.destroyed))
            recorded.update(points)
            details = (r.action, r.message or None, len(points), to_datetime(r.time), r.reason)
            self.report.erasures.append(ReportedErasure(tenant, root, branch.id, r.point, *details))
        self._fail_each(branch, (p for p in blank if p not in recorded), "is gone, and no erasure records it")
        if branch.id in self.damaged:
            return
        self._fail_each(branch, sorted(recorded.difference(blank)), "was erased, and is back")
        if branch.status != ("erased" if "erase" in actions else "deleted" if "delete" in actions else "live"):
            self._fail(branch.id, branch.head, "The branch's status is not the one that its events give.")

    def _fail_each(self, branch: BranchRecord, points: Iterable[int], what: str) -> None:
        for first, last in ranges_of(points):
            self._fail(branch.id, first, f"The content{f' through point {last}' if last > first else ''} {what}.")

    def _missing(self, id: str, first: int, last: int) -> None:
        what = f"The events through point {last} are missing." if last > first else "The event is missing."
        self._unreadable(id, first, what)

    def _unreadable(self, id: str, point: int, what: str) -> None:
        self.damaged.setdefault(id, point)
        self._fail(id, point, what)

    def _fail(self, id: str, point: int, what: str) -> None:
        self.report.fail(Problem(self.conversation.tenant, self.conversation.id, id, point, what))
