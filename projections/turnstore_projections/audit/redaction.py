"""Which rows go when a message is redacted: all that hold it, quote it or could confirm a guess at it."""

from collections.abc import Iterator
from typing import cast

from ..commands.continuations import pieces_before
from ..commands.edits import no_such_point
from ..errors import CorruptLog, NotFound
from ..format import codec, events as ev
from ..format.conversation import BranchRecord, ConversationRows, descent, event_at, hash_at
from ..format.events import LogEvent, MessageAdded
from ..format.recipes import source_of, walk
from ..recording.copies import copies_of
from .erasure_plans import BranchErasure


def redacting(conversation: ConversationRows, id: str, point: int) -> tuple[list[BranchErasure], list[MessageAdded]]:
    """What goes with the message at a point of a branch's history, and the summaries that covered it."""
    records = {record.id: record for record in conversation.records}
    origin = records[id]
    if not 0 < point <= origin.head:
        raise no_such_point(id, point, origin.head)
    origin, message = _stored_at(conversation, records, origin, point)
    if not isinstance(message, MessageAdded):
        raise NotFound(
            f"Point {point} of branch {id!r} is not a message.", "Take the point from the branch's transcript."
        )
    versions = [message]  # An edit and the message that it replaced are one message, so both go.
    while _replaced_by(message):
        origin, earlier = _stored_at(conversation, records, origin, point := message.through)
        versions.append(message := cast(MessageAdded, earlier))
    branches = descent(conversation.records)
    copies = pieces_before(message, _events(conversation, origin, records))
    for version in versions:
        copies += copies_of(version, (event for branch in branches for event in _events(conversation, branch, records)))
    if ev.may_be_restated(message):
        stored = (event for branch in branches for event in _events(conversation, branch, records))
        restatements = [event for event in stored if ev.is_restatement(message, event)]
        copies += restatements
        # It is through its delivered copy that queued input reaches a summary.
        message = next((e for e in cast(list[MessageAdded], restatements) if e.traits & ev.DELIVERED), message)
    trace, losses, heirs = _Trace(message, copies, repeated=versions[0].erased), [], set[str | None]()
    for branch in branches:
        if inherits := branch is origin or (branch.parent in heirs and branch.forked_at >= point):
            heirs.add(branch.id)
        events = _events(conversation, branch, records)
        topics = {e.point: ev.TOPICS[type(e)] for e in events if trace.holds(e) and not e.erased}
        if topics or (inherits and branch.status == "live" and not trace.repeated):
            losses.append(BranchErasure(branch, branch.status, topics, point if inherits else 0))
    return losses, trace.summaries


def _stored_at(
    conversation: ConversationRows, records: dict[str, BranchRecord], branch: BranchRecord, point: int
) -> tuple[BranchRecord, LogEvent | None]:
    """The event at a point of a branch's history, with the branch that wrote it."""
    while point <= branch.forked_at:
        branch = _parent(records, branch)
    return branch, event_at(conversation, branch, point)


def _replaced_by(message: MessageAdded) -> int:
    """The point of the one message that this is an edit of, or 0."""
    return message.through if message.kind == "orphan" and not message.traits & ev.INSERTED else 0


def _parent(records: dict[str, BranchRecord], branch: BranchRecord) -> BranchRecord:
    parent = records.get(branch.parent or "")
    if parent is None or parent.forked_at >= branch.forked_at:
        raise CorruptLog(f"The record of branch {branch.id!r} is damaged.")
    return parent


def _events(
    conversation: ConversationRows, branch: BranchRecord, records: dict[str, BranchRecord]
) -> Iterator[LogEvent]:
    link = hash_at(conversation, _parent(records, branch), branch.forked_at) if branch.forked_at else codec.GENESIS
    for point, topic, state in conversation.rows(branch):
        yield conversation.codec.decode(point, branch.id, topic, state, link or b"")
        link = codec.hash_of(state)
    if link != branch.hash:
        raise CorruptLog(f"Branch {branch.id!r} does not end with the event that its record names.")


class _Trace:
    """Follows one message through the events of a conversation, in the order of `descent`."""

    def __init__(self, message: MessageAdded, copies: list[LogEvent], repeated: bool) -> None:
        self.message, self.repeated = message, repeated
        self.targets = {(event.branch, event.point) for event in (message, *copies)}
        self.answered = {
            (event.branch, event.request) for event in (message, *copies) if isinstance(event, MessageAdded)
        }
        self.summaries: list[MessageAdded] = []
        self.copies: set[int] = set()  # the targets and their renditions
        self.held: dict[int, list[int]] = {}  # for each request that held one, the positions among its items
        self.places: dict[int, int] = {}  # the earlier point that each summary and edit stands at
        self.unseen: set[int] = set()  # the points at which the model could not see it

    def holds(self, event: LogEvent) -> bool:
        """Whether the event's content holds the message, may quote it unseen, or could confirm a guess at it."""
        point = event.point
        self.copies.discard(point)
        self.held.pop(point, None)
        self.places.pop(point, None)
        if isinstance(event, MessageAdded) and event.through:
            summary = event.kind == "summary"
            self.places[point] = event.through if summary else self.places.get(event.through, event.through)
        self._watch(event)
        if (event.branch, point) in self.targets or (isinstance(event, ev.RenditionStored) and self._is_copy(event)):
            self.copies.add(point)
            return True
        if isinstance(event, MessageAdded) and event.through and not self.repeated and self._is_made_of_it(event):
            self.copies.add(point)
            return True
        if isinstance(event, ev.RequestIssued) and (positions := self._positions(event)):
            self.held[point] = positions
            return True
        if isinstance(event, ev.RequestEnded):
            return (event.branch, event.request) in self.answered or event.request in self.held
        return isinstance(event, ev.StateSet) and event.name.startswith(ev.QUOTING) and not self.repeated

    def _is_made_of_it(self, later: MessageAdded) -> bool:
        """Whether this is an edit of the message, or what a framework wrote in place of a stretch that had it."""
        covers = later.traits & ev.QUOTES and self.message.point in self.copies and self._reaches(later)
        return bool(covers) or _replaced_by(later) in self.copies

    def _reaches(self, later: MessageAdded) -> bool:
        return self.places.get(later.point, 0) >= self.places.get(self.message.point, self.message.point)

    def _is_copy(self, rendition: ev.RenditionStored) -> bool:
        return rendition.source in self.copies and "blank" not in rendition.variant.split("+")

    def _positions(self, request: ev.RequestIssued) -> list[int]:
        positions, length, base = [], 0, self.held.get(request.base, ())
        for part in walk(request.parts):
            if isinstance(part, slice):
                positions += [length + held - part.start for held in base if part.start <= held < part.stop]
                length += part.stop - part.start
            else:
                positions += [length] if source_of(part) in self.copies else []
                length += 1
        return positions

    def _watch(self, event: LogEvent) -> None:
        message = self.message
        if event.point <= message.point:
            seen = (event.branch, event.point) == (message.branch, message.point) and (
                message.kind not in ev.OUTSIDE_HISTORY or message.through > 0
            )
        elif isinstance(event, ev.BranchRewound):
            seen = event.to not in self.unseen
        elif isinstance(event, ev.MessageExcluded | ev.ContentErased) and event.message == message.point:
            seen = False
        else:
            seen = event.point - 1 not in self.unseen
            if seen and isinstance(event, MessageAdded) and not event.erased and self._summarises(event):
                self.summaries.append(event)
        (self.unseen.discard if seen else self.unseen.add)(event.point)

    def _summarises(self, later: MessageAdded) -> bool:
        kept = later.kind == "summary" and not later.traits & ev.QUOTES
        return (kept and self._reaches(later)) or bool(later.traits & ev.COMPACTION)
