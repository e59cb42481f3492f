"""The fold: a branch's events, in order, become the state from which its next request and next write follow."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from itertools import islice, takewhile
from typing import NamedTuple, TypeVar, assert_never, cast

from ..format import events as ev
from ..format.events import LogEvent, MessageAdded, ProfileStored
from ..format.recipes import source_of
from ..tokens import counted_input
from .calls import OpenCalls
from .sent import LastRequest

PREFIXES_TRACKED = 16

T = TypeVar("T")


@dataclass(slots=True)
class TurnState:
    """Where the branch's latest turn stands."""

    id: int
    hold: str
    profile: int
    key: str | None
    status: str = "open"
    request: int = 0  # the request that awaits its reply
    sent_under: int = 0  # that request's profile
    reply: int = 0  # the final reply
    reminders: Sequence[int] = ()  # its reminders, where they were last stated
    set_aside: Sequence[int] = ()  # its other context, which left with the final reply, in case the turn goes on

    @property
    def holds_branch(self) -> bool:
        return self.status in ("open", "suspended")


class Edit(NamedTuple):
    """At `point`, the history changed from `touches` onwards."""

    point: int
    touches: int
    cause: str


@dataclass(slots=True)
class History:
    """What a branch's events add up to at one point: the messages that the model sees, the turn, and all else that the
    next write or request depends on. It names events by their points, so it stays small however large they are.
    """

    stored: dict[int, LogEvent] = field(default_factory=dict)  # by point; a store may fetch what is missing on demand
    point: int = 0
    branch: str = ""  # whose stream holds `point`
    owner: str | None = None
    standing: int = 0
    turn: TurnState | None = None  # the latest
    entries: list[int] = field(default_factory=list)  # the messages that the model sees, in order
    places: dict[int, int] = field(default_factory=dict)  # the earlier point that each summary and edit stands at
    open: OpenCalls | None = None
    call_ids: bytearray = field(default_factory=lambda: bytearray(b"\n"))  # a line each: far smaller than a set
    blanked: set[int] = field(default_factory=set)  # excluded, but a placeholder must keep their calls paired
    voided: set[int] = field(default_factory=set)  # their reasoning was made over content since erased
    context: list[int] = field(default_factory=list)  # the entries that are the running turn's context
    unbound: set[int] = field(default_factory=set)  # their reasoning is bound to context that has left
    reminded: bool = False  # some turn has had a reminder
    queue: list[int] = field(default_factory=list)  # the input that waits to be delivered
    holds_erased: bool = False
    compacted_through: int = 0
    edits: list[Edit] = field(default_factory=list)
    revision: int = 0  # the last point at which `entries` changed other than by growing
    profiles: dict[str, int] = field(default_factory=dict)  # by digest
    renditions: dict[str, int] = field(default_factory=dict)  # by `rendition_key`
    sent: dict[str, LastRequest] = field(default_factory=dict)  # by prefix, oldest first
    keys: dict[str, Sequence[int]] = field(default_factory=dict)  # where each was used, and its final reply
    state: dict[str, int] = field(default_factory=dict)
    # What providers have answered of such unmended requests. Later requests repeat it, to keep their caches warm.
    accepted_before: dict[str, int] = field(default_factory=dict)  # the latest request, by `reader_key`
    accepted_heads: dict[str, int] = field(default_factory=dict)  # the latest few profiles, by prefix
    inherited: int = 0  # on a fork that has sent nothing yet, the profile that its first request must extend

    def message(self, point: int) -> MessageAdded:
        return cast(MessageAdded, self.stored[point])

    def profile(self, point: int) -> ProfileStored:
        return cast(ProfileStored, self.stored[point])

    def place(self, point: int) -> int:
        """The point by which an entry is ordered. It is the entry's own, but for a summary or an edit."""
        return self.places.get(point, point)

    @property
    def active(self) -> ProfileStored:
        """The open turn's profile, or else the standing one."""
        return self.profile(self.turn.profile if self.turn and self.turn.holds_branch else self.standing)

    @property
    def last_said(self) -> MessageAdded | None:
        """The last entry that is not a reminder."""
        return next((last for last in map(self.message, reversed(self.entries)) if not last.traits & ev.REMINDER), None)

    def visible(self) -> list[int]:
        """The entries, then any results that wait for the rest of their batch."""
        return self.entries + self.open.result_points() if self.open else self.entries[:]

    def prefix_changed(self, message: MessageAdded) -> bool:
        """Whether what precedes the message is no longer what the model saw when it wrote it."""
        made = message.request or message.point
        for edit in reversed(self.edits):
            if edit.point < made:
                break
            if edit.cause in ("compaction", "exclusion", "edit") and edit.touches < message.point:
                return True
        return message.point in self.voided or message.point in self.unbound

    def copy(self) -> "History":
        lists = {id(sent.items): sent.items for sent in self.sent.values()}
        copies = {key: items[:] for key, items in lists.items()}
        twin = replace(self, sent={key: s._replace(items=copies[id(s.items)]) for key, s in self.sent.items()})
        for name in _CONTAINERS:
            setattr(twin, name, copy(getattr(self, name)))
        return twin

    def fold(self, events: Iterable[LogEvent]) -> None:
        """Takes in the events that follow `point`. Pass any that may hold a rewind through `surviving` first."""
        for event in events:
            if event.branch != self.branch:  # Keys belong to one branch, even where a rewind undoes its first event.
                self.keys = {}
            self._apply(event)
            self.point, self.branch = event.point, event.branch

    def _apply(self, event: LogEvent) -> None:
        match event:
            case MessageAdded():
                self._message_added(event)
            case ev.RequestIssued():
                self._requested(event)
            case ev.TurnStarted():
                self.turn = TurnState(event.point, event.hold, event.profile, event.key)
                self._note_key(event.key, event.point)
            case ev.TurnLeft():
                turn = cast(TurnState, self.turn)
                turn.status = event.status
                if event.status != "suspended":
                    self._end_context()
                    turn.reminders = turn.set_aside = ()
            case ev.TurnResumed():
                self.turn = replace(cast(TurnState, self.turn), hold=event.hold, status="open", request=0)
            case ev.RenditionStored():
                if not event.erased:
                    self.stored[event.point] = event
                    self.renditions[rendition_key(event.source, event.variant)] = event.point
            case ProfileStored():
                self.stored[event.point] = event
                self.profiles[event.digest] = event.point
                self.standing = self.standing or event.point
            case ev.ProfileAdopted():
                self.standing = event.profile
            case ev.RequestEnded():
                if event.outcome != "failed":
                    self._accepted(event.request)
                if self.turn and self.turn.request == event.request:
                    self.turn.request = 0
            case ev.RetryKeyUsed():
                self._note_key(event.key, event.point)
            case ev.StateSet():
                self.stored.pop(self.state.pop(event.name, 0), None)
                if event.value:
                    self.stored[event.point] = event
                    self.state[event.name] = event.point
            case ev.ConversationCreated():
                self.owner = event.owner
            case ev.BranchForked():
                # A fork of an unfinished turn keeps that turn's context, so as to extend its requests.
                self.standing, self.turn, self.queue = event.profile, None, []
                self.inherited = 0 if event.deliberate else event.profile
            case ev.BranchRewound():
                self._end_context()
                self.turn, self.inherited, self.queue = None, 0, []
                self.edits.append(Edit(event.point, event.to + 1, "rewind"))
            case ev.MessageExcluded():
                self._excluded(event)
            case ev.ContentErased():
                if event.message:
                    self.edits.append(Edit(event.point, self.place(event.message), "redaction"))
            case ev.MetadataUpdated():
                pass
            case _:
                assert_never(event)

    def _note_key(self, key: str | None, point: int, reply: int = 0) -> None:
        if key is not None:
            self.keys[key] = (point, reply)

    def _message_added(self, message: MessageAdded) -> None:
        point = message.point
        self.stored[point] = message
        if message.request:
            self._accepted(message.request)
            self._count(message)
        if message.kind in ev.OUTSIDE_HISTORY and not message.through:
            if message.kind == "queued" and not message.erased:
                self.queue.append(point)
            return
        if message.kind == "context":
            self._context_added(message)
        elif message.traits & ev.DELIVERED:  # One write delivers the whole queue.
            self.queue = []
        if message.erased:
            self.holds_erased = True
        elif self.holds_erased and message.traits & ev.REASONING and not self._request_stands(message):
            self.voided.add(point)
        if message.through:
            # What a framework wrote stands for nothing once it is destroyed, but a call must keep its results paired.
            if not (message.erased and message.traits & ev.QUOTES) or message.calls or message.answers:
                (self._compacted if message.kind == "summary" else self._edited)(message)
            else:
                self.places[point] = self.place(message.through)
            return
        if turn := self.turn:
            turn.request = 0
            if message.turn == turn.id:
                turn.reply = point if message.traits & ev.FINAL else 0
                self._note_key(turn.key, turn.id, turn.reply)
        calls = OpenCalls.after(self.open, message)
        if not (calls and message.role == "tool"):
            self.entries.append(point)
            for call in message.calls or ():
                self.call_ids += f"{call[0]}\n".encode()
        elif not calls.waiting:
            self.entries += calls.result_points()
            calls = None
        self.open = calls
        if self.context and turn and turn.reply == point:
            turn.set_aside = [p for p in self.context if not self.message(p).traits & ev.REMINDER]
            self._end_context()

    def _context_added(self, message: MessageAdded) -> None:
        self.context.append(message.point)
        if (turn := self.turn) and not message.traits & ev.REMINDER:
            turn.set_aside = ()
        elif turn:
            together = turn.reminders if message.point - 1 in turn.reminders else ()
            self.reminded, turn.reminders = True, [*together, message.point]

    def _end_context(self) -> None:
        """Takes the context out of the history. A reminder that something has followed stays, hidden by the provider.

        This needs no new `revision`, since a view can go back to where it stood before the context.
        """
        if not self.context:
            return
        start = len(self.entries) - 1
        while self.entries[start] != self.context[0]:
            start -= 1
        messages = list(map(self.message, self.entries[start:]))
        followed = max((message.point for message in messages if message.kind != "context"), default=0)
        leaving = [p for p in self.context if p > followed or not self.message(p).traits & ev.REMINDER]
        if leaving:
            self.unbound.update(m.point for m in messages if m.point > leaving[0] and _is_bound(m))
            self.entries[start:] = [point for point in self.entries[start:] if point not in leaving]
            self._drop(leaving)
        self.sent = {prefix: sent.after_its_turn(bool(leaving)) for prefix, sent in self.sent.items()}
        self.context = []

    def _count(self, reply: MessageAdded) -> None:
        prefix = next(reversed(self.sent), "")
        if prefix and self.sent[prefix].point == reply.request and (tokens := counted_input(reply.usage, reply.data)):
            self.sent[prefix] = self.sent[prefix].with_count(tokens)

    def _accepted(self, request: int) -> None:
        latest = next(reversed(self.sent.values()), None)
        if latest and latest.unmended and latest.point == request:
            profile = self.profile(latest.unmended)
            self.accepted_before[reader_key(profile)] = request
            _put_latest(self.accepted_heads, profile.prefix, profile.point)

    def _request_stands(self, reply: MessageAdded) -> bool:
        """Whether erasure has left all that the reply's request held as it was sent."""
        request = next((sent for sent in self.sent.values() if sent.point == reply.request), None)
        if request is None or not request.digest:
            return False
        # A request that starts from a provider's compaction holds nothing older, yet loses that start when it is void.
        first = source_of(request.items[0]) if request.length else 0
        renditions = (key for key, point in self.renditions.items() if point == first and "no_reasoning" not in key)
        first = next((int(key.partition(" ")[0]) for key in renditions), first) if self.voided else first
        return not (first in self.voided and self.message(first).traits & ev.COMPACTION)

    def _requested(self, request: ev.RequestIssued) -> None:
        profile = self.profile(request.profile)
        _put_latest(self.sent, profile.prefix, LastRequest.of(request, profile, self.sent))
        self.inherited = 0
        if self.turn and self.turn.id == request.turn:
            self.turn.request, self.turn.sent_under = request.point, request.profile

    def _compacted(self, summary: MessageAdded) -> None:
        start, stop = self.covered_by(summary.through, bool(summary.traits & ev.KEEPS_OPENING))
        covered = self.entries[start:stop]
        # The turn goes on, so its context stays. Its reminders are stated again before the next request.
        kept = [point for point in self.context if point in covered and not self.message(point).traits & ev.REMINDER]
        self._drop([point for point in covered if point not in kept])
        self.entries[start:stop] = [summary.point, *kept]
        self.places[summary.point] = summary.through
        self.compacted_through, self.revision = summary.through, summary.point
        self.edits.append(Edit(summary.point, 0, "compaction"))

    def covered_by(self, through: int, keeps_opening: bool = False) -> tuple[int, int]:
        """The slice of `entries` that a summary through this point replaces. Opening system messages stay."""
        entries, start = self.entries, 0
        while start < len(entries) and (first := self.message(entries[start])).role == "system":
            if first.kind == "summary":
                break
            start += 1
        if keeps_opening:
            summaries = takewhile(lambda point: self.message(point).kind == "summary", islice(entries, start, None))
            start = min(start + max(len(list(summaries)), 1), len(entries))
        stop = start
        while stop < len(entries) and self.place(entries[stop]) <= through:
            stop += 1
        return start, stop

    def _edited(self, edit: MessageAdded) -> None:
        entries, target, place = self.entries, edit.through, self.place(edit.through)
        if edit.traits & ev.INSERTED:
            entries.insert(self._after(target), edit.point)
            self.call_ids += "".join(f"{call[0]}\n" for call in edit.calls or ()).encode()
        elif target in (visible := self.visible()):
            if (position := visible.index(target)) < len(entries):
                entries[position] = edit.point
            self.open = self.open and self.open.with_edit(edit)
            self._drop([target])
        else:
            return  # Its target was a framework's summary, which a redaction has since destroyed.
        self.places[edit.point], self.revision = place, edit.point
        self.edits.append(Edit(edit.point, place, "edit"))

    def _after(self, point: int) -> int:
        """The position after an entry and its results, or after where that entry would be."""
        if point == 1:  # No message has the conversation's first point, so it stands for the very start.
            return 0
        entries, place = self.entries, self.place(point)
        later = (position for position, entry in enumerate(entries) if self.place(entry) > place)
        position = entries.index(point) + 1 if point in entries else next(later, len(entries))
        while position < len(entries) and self.message(entries[position]).answers:
            position += 1
        return position

    def _excluded(self, event: ev.MessageExcluded) -> None:
        if self.holds_erased and event.message not in self.entries:
            self._exclude_destroyed(event.message)
            return
        start, place = self.entries.index(event.message), self.place(event.message)
        target, stop = self.message(event.message), start + 1
        while target.calls and stop < len(self.entries) and self.message(self.entries[stop]).answers:
            stop += 1
        leaving = self.entries[start:stop]
        if target.answers or any(self.message(point).traits & ev.MIXED for point in leaving):
            self.blanked.add(event.message)
        else:
            self._drop(leaving)
            del self.entries[start:stop]
        self.revision = event.point
        self.edits.append(Edit(event.point, 0 if target.kind == "summary" else place, "exclusion"))

    def _exclude_destroyed(self, point: int) -> None:
        """What a framework's summary stood for must not come back with its destruction, once it has been excluded."""
        target = self.message(point)
        while target.kind == "orphan" and not target.traits & ev.INSERTED:
            target = self.message(target.through)
        if target.kind == "summary":
            start, stop = self.covered_by(target.through, bool(target.traits & ev.KEEPS_OPENING))
            self._drop(self.entries[start:stop])
            del self.entries[start:stop]

    def _drop(self, points: list[int]) -> None:
        """Forgets messages that no later request can hold, with their renditions."""
        gone = set(points)
        self.context = [point for point in self.context if point not in gone]
        stale = [key for key in self.renditions if int(key.partition(" ")[0]) in gone]
        for point in points + [self.renditions.pop(key) for key in stale]:
            self.stored.pop(point, None)
            self.places.pop(point, None)


_CONTAINERS = (
    *("stored", "turn", "entries", "places", "call_ids", "blanked", "voided", "context", "unbound", "queue"),
    *("edits", "profiles", "renditions", "keys", "state", "accepted_before", "accepted_heads"),
)


def _is_bound(message: MessageAdded) -> bool:
    """Whether it has reasoning whose signature covers the messages before it. A provider's summary stands alone."""
    has_binding = bool(message.origin) and not cast(str, message.origin).endswith("/")
    return has_binding and message.traits & (ev.REASONING | ev.COMPACTION) == ev.REASONING


def _put_latest(by_prefix: dict[str, T], prefix: str, value: T) -> None:
    by_prefix.pop(prefix, None)
    by_prefix[prefix] = value
    if len(by_prefix) > PREFIXES_TRACKED:
        del by_prefix[next(iter(by_prefix))]


def reader_key(profile: ProfileStored) -> str:
    """Equal for profiles that send the same model the same form of each message."""
    return f"{profile.signer} {profile.toolless}"


def rendition_key(source: int, variant: str) -> str:
    return f"{source} {variant}"
