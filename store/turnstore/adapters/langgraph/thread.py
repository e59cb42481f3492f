"""A thread's checkpoints and writes, folded from its branch's records.

A record has a namespace and a checkpoint's id, and any of: the checkpoint, writes against it, transcript entries,
long lists, and for each message added its id and the call that it answers.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.checkpoint.base import DeltaChannelHistory, PendingWrite, writes_sort_key
from langgraph.checkpoint.serde.types import _Transcript, _TranscriptEntry, _TranscriptRef
from langgraph.constants import START
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from turnstore_projections.format import events as ev
from turnstore_projections.history.message import REMOVED
from turnstore_projections.jsonio import Json, Object, loads

from ...branch import Branch
from ..mirror import Mirror
from . import messages
from .lists import Lists, expand
from .transcripts import Entry, Transcripts
from .values import Types, Unpacker

MESSAGES = "messages"  # the channel that gets what others add to the branch
_LONG = 16


class Head(NamedTuple):
    """The graph's latest checkpoint, and the last of a chain of messages that others have added since."""

    id: str | None
    number: int | None = None
    before: "Head | None" = None


class Saved(NamedTuple):
    record: int
    parent: str | None
    point: int
    holders: dict[str, int]  # the record that has each channel's value


class Write(NamedTuple):
    path: str
    channel: str
    record: int
    position: int
    point: int


@dataclass(slots=True)
class Namespace:
    latest: str | None = None
    checkpoints: dict[str, Saved] = field(default_factory=dict)
    pruned: set[str] = field(default_factory=set)  # out of sight, but a DeltaChannel still needs their writes
    writes: dict[str, dict[tuple[str, int], Write]] = field(default_factory=dict)
    transcripts: Transcripts = field(default_factory=Transcripts)


class Thread(Mirror[Head]):
    STATE = "langgraph"
    COPIES = 2

    def __init__(self, branch: Branch, types: Types) -> None:
        super().__init__(branch, Head(None))
        self.types, self.lists = types, Lists()
        self.namespaces: dict[str, Namespace] = {}
        self.speaker = ""  # the namespace that last added to the history
        self.by_id: dict[str | None, list[int]] = defaultdict(list)
        self.by_call: dict[str, int] = {}
        self.known: dict[bytes, list[int]] = {}  # the messages decoded so far, by their frozen bytes
        self._ahead = self.head  # with the messages that are only in an input or in writes so far
        self._records: list[tuple[bytes, bytes]] = []
        self._stubs: dict[int, list[Any]] = {}
        self._recent: list[int] = []
        self._frozen: dict[int, bytes] = {}

    # The fold

    def recorded(self, record: Object, event: ev.StateSet, quoted: bytes) -> None:
        index, id, added = len(self._records), record["id"], record.get("added", ())
        space = self.namespaces.get(record["ns"]) or self.namespaces.setdefault(record["ns"], Namespace())
        self._records.append((event.value, quoted))
        for number, stub in enumerate(added, len(self.messages) - len(added)):
            self._index(number, stub)
            if self.messages[number].kind != "orphan":
                self.speaker = record["ns"]
                self.passed(self._extend(number), self.messages[number].point)
        if added:
            self.passed(self.head, event.point)
        self.lists.take_in(record.get("lists", ()))
        space.transcripts.take_in(record.get("transcripts", ()))
        if record.get("prunes"):
            space.pruned = space.checkpoints.keys() - {id}
        for position, (path, task, idx, channel, _) in enumerate(record.get("writes", ())):
            space.writes.setdefault(id, {})[task, idx] = Write(path, channel, index, position, event.point)
        if "checkpoint" in record:
            parent, latest = record["parent"], self.latest(record["ns"])
            holders = {name: space.checkpoints[parent].holders[name] for name in record["kept"]}
            space.checkpoints[id] = Saved(index, parent, event.point, holders | dict.fromkeys(record["values"], index))
            if latest is None or parent == latest or id > latest:
                space.latest = id
                if not record["ns"]:
                    self.move(self.head._replace(id=id) if record.get("missed") else Head(id), event.point)
                    self._ahead = self._ahead._replace(id=id) if START in record["values"] else self.head

    def overheard(self, number: int) -> None:
        message, calls = self.messages[number], [id for id, _ in self.answered_by(number)]
        own = messages.restored(message, self.types)  # a fork may part a message from its record
        self.messages += [message] * (messages.pieces_in(message) - 1)
        for nth in range(messages.pieces_in(message)):
            id = own.id if own else f"turnstore-{message.point}-{nth}"
            self._index(number + nth, [id, calls[nth] if nth < len(calls) else None, nth])
            self.move(self._extend(number + nth), message.point)

    def rewound(self, event: ev.BranchRewound) -> None:
        super().rewound(event)
        self._ahead = self.head

    def _extend(self, number: int) -> Head:
        self._ahead = Head(self.head.id, number, self._ahead)
        return self._ahead

    def _index(self, number: int, stub: list[Any]) -> None:
        self._stubs[number] = stub
        self.by_id[stub[0]].append(number)
        for call in self.messages[number].calls or ():
            self.by_call[call[0]] = number

    # Messages

    def message(self, number: int) -> BaseMessage:
        if frozen := self._frozen.get(number):
            return messages.thaw(frozen, self.types)
        stored = self.messages[number]
        message = messages.restored(stored, self.types) or messages.translated(stored, *self._stubs[number])
        frozen = self._frozen[number] = messages.freeze(message, self.types)
        self.known.setdefault(frozen, []).append(number)
        return message

    def listed(self, numbers: list[int]) -> list[BaseMessage]:
        self.remember(numbers)
        return list(map(self.message, numbers))

    def remember(self, numbers: list[int]) -> None:
        """Notes a long list of messages, which the next one to be written is likely to extend."""
        if len(numbers) > _LONG:
            self._recent = numbers

    def recognised(self, values: Sequence[BaseMessage]) -> list[int]:
        """The numbers of as many of the first messages as can be told at once."""
        if len(values) <= _LONG or None in self.by_id:
            return []
        frozen: list[Any] = list(takewhile(bool, map(self._frozen.get, self._recent)))
        return self._recent[: len(frozen)] if messages.opens_with(values, frozen) else []

    def decode_all(self, id: str | None) -> None:
        """Makes sure that `known` has every stored message with this id."""
        for number in self.by_id.get(id, ()):
            if number not in self._frozen:
                self.message(number)

    def news(self) -> list[BaseMessage]:
        """What others have done to the history since the latest checkpoint, as an update for `add_messages`."""
        added, head = list[int](), self.head
        while head.number is not None and head.before:
            added.append(head.number)
            head = head.before
        added.reverse()
        if not any(self.messages[number].through for number in added):
            return list(map(self.message, added))
        numbers = self._latest_messages()
        for number in added:
            numbers = self.compacted(numbers, number) if self.messages[number].through else [*numbers, number]
        return [RemoveMessage(REMOVE_ALL_MESSAGES), *map(self.message, numbers)]

    def _latest_messages(self) -> list[int]:
        """The latest checkpoint's messages. A DeltaChannel's are not in it, so there the history stands in."""
        saved = self.find("", self.head.id) if self.head.id else None
        value = self.values(saved, [MESSAGES]).get(MESSAGES) if saved else []
        if isinstance(value, _TranscriptRef):
            value = [entry.value for entry in self.transcript("", value).entries]
        if isinstance(value, list):
            frozen = (messages.freeze(item, self.types) for item in value if isinstance(item, BaseMessage))
            return [self.known[key][0] for key in frozen if key in self.known]
        points = {m.point for m in self.branch.messages() if saved and m.point < saved.point}
        return [number for number, message in enumerate(self.messages) if message.point in points]

    # Checkpoints

    def latest(self, ns: str) -> str | None:
        return self.space(ns).latest if ns else self.head.id

    def space(self, ns: str) -> Namespace:
        return self.namespaces.get(ns) or Namespace()

    def find(self, ns: str, id: str | None) -> Saved | None:
        return self.space(ns).checkpoints.get(id or "")

    def field(self, saved: Saved, name: str) -> Any:
        reading = _Reading(self, *self._records[saved.record])
        return reading.unpack(reading.record[name])

    def values(self, saved: Saved, channels: Sequence[str] | None = None) -> Object:
        holders = {name: index for name, index in saved.holders.items() if channels is None or name in channels}
        readings = {index: _Reading(self, *self._records[index]) for index in set(holders.values())}
        return {name: readings[at].unpack(readings[at].record["values"][name]) for name, at in holders.items()}

    def pending(self, ns: str, id: str) -> list[PendingWrite]:
        return self._written([*self.space(ns).writes.get(id, {}).items()])

    def _written(self, wanted: list[tuple[tuple[str, int], Write]]) -> list[PendingWrite]:
        wanted.sort(key=lambda pair: writes_sort_key(pair[1].path, *pair[0]))
        readings = {index: _Reading(self, *self._records[index]) for index in {write.record for _, write in wanted}}
        return [
            (task, channel, readings[index].unpack(readings[index].record["writes"][position][-1]))
            for (task, _), (_, channel, index, position, _) in wanted
        ]

    def transcript(self, ns: str, ref: _TranscriptRef) -> _Transcript:
        transcripts = self.space(ns).transcripts
        entries = [self.entry(seq, entry) for seq, entry in enumerate(transcripts.entries(ref), 1)]
        stored = transcripts[ref.transcript_id]
        return _Transcript(ref.transcript_id, entries, bool(stored.entries) and stored.head > ref.head)

    def entry(self, seq: int, entry: Entry) -> _TranscriptEntry:
        if isinstance(entry, int):
            return _TranscriptEntry(seq, self._stubs[entry][0], self.message(entry))
        return _TranscriptEntry(seq, entry[0], _Reading(self, b"{}", b"").unpack(loads(entry[1])))

    def deltas(self, ns: str, id: str | None, channel: str) -> DeltaChannelHistory:
        """A write that came after a checkpoint's child is some other run's, and no part of that child."""
        history, steps = DeltaChannelHistory(writes=[]), []
        child = self.find(ns, id or self.latest(ns))
        while child and (parent := self.find(ns, child.parent)) and parent.record < child.record:
            writes = self.space(ns).writes.get(child.parent or "", {}).items()
            steps.append(self._written([w for w in writes if w[1].channel == channel and w[1].record < child.record]))
            if channel in parent.holders:
                history["seed"] = self.values(parent, [channel])[channel]
                break
            child = parent
        history["writes"] = [write for step in reversed(steps) for write in step]
        return history


class _Reading(Unpacker):
    """One record, parsed anew, so that what it gives shares nothing with the thread."""

    def __init__(self, thread: Thread, record: bytes, quoted: bytes) -> None:
        self.types, self.thread, self.record, self._quoted = thread.types, thread, loads(record), quoted
        self._texts: list[Json] | None = None

    def tagged(self, tag: str, *parts: Any) -> Any:
        thread = self.thread
        match tag, parts:
            case "message", (number,):
                return thread.message(number)
            case "messages", (runs,):
                return thread.listed(expand(runs))
            case "list", (index,):
                return thread.listed(thread.lists.resolve(index))
            case "field", (number, name):
                return vars(thread.message(number)).get(name)
            case "call", (number, id):
                return next(call for call in vars(thread.message(number))["tool_calls"] if call["id"] == id)
            case "text", (index,):
                self._texts = self._texts or loads(self._quoted or b"[]")
                return self.unpack(self._texts[index]) if self._texts else REMOVED
        return super().tagged(tag, *parts)
