"""A conversation's entries and record, folded from its branch.

What is stored with each save has the fields of the record that changed, and for each new entry its id, its parent,
its envelope and its messages: a count of those that the save adds, or the points of ones already stored.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_ai.conversation_store import ConversationEntry, ConversationRecord
from pydantic_ai.messages import ModelMessage
from pydantic_core import PydanticSerializationError

from turnstore_projections.commands.edits import FIRST_POINT
from turnstore_projections.commands.inputs import Annotated
from turnstore_projections.errors import InvalidInput
from turnstore_projections.format import events as ev
from turnstore_projections.history.message import parts_of, to_datetime
from turnstore_projections.jsonio import Json, Object, dumps, loads
from turnstore_projections.wires.neutral import ToolCall

from ...branch import Branch
from ..mirror import Mirror, name_of
from . import messages
from .copying import copier

_RECORD = TypeAdapter(ConversationRecord)
_DERIVED = ("conversation_id", "scope", "head_id")
DETAILS = ("title", "metadata")
_WAITING, _LEFT_WAITING = "deferred_tool_requests", "branch_deferred_tool_requests"


class Entry(NamedTuple):
    parent: str | None
    envelope: Object | None
    numbers: Sequence[int]
    point: int  # at which the branch's history ends with it


class Dialogue(Mirror[str | None]):
    STATE = "pydantic-ai"
    COPIES = 5

    def __init__(self, branch: Branch) -> None:
        super().__init__(branch, None)
        self.entries: dict[str, Entry] = {}
        self._fields: Object = {}
        self._instructions: list[str] = []  # each request repeats them
        self._calls: dict[int, list[str]] = {}
        self._quoted = b""
        self._saved_at, self._saved_head = 0, None
        self._changed: tuple[int, int] = (0, 0)  # the point and time at which somebody else last moved the head
        self._read_before = False
        self._copiers: dict[str, Callable[[], ModelMessage]] = {}

    # The fold

    def recorded(self, record: Object, event: ev.StateSet, quoted: bytes) -> None:
        added = record.get("added", ())
        number = len(self.messages) - len(added)
        self._calls.update((at, call) for at, call in enumerate(added, number) if call)
        self._instructions += record.get("instructions", ())
        for id, parent, envelope, own in record.get("entries", ()):
            if isinstance(own, int):
                numbers: Sequence[int] = range(number, number := number + own)
            else:
                numbers = [bisect_left(self.messages, point, key=lambda message: message.point) for point in own]
            if envelope and isinstance(envelope.get("instructions"), int):
                envelope["instructions"] = self._instructions[envelope["instructions"]]
            point = self.messages[numbers[-1]].point if numbers else event.point
            point = max(point, self.entries[parent].point if parent else 0)
            self.entries[id] = Entry(parent, envelope, numbers, point)
            if numbers and isinstance(own, int):
                self.move(id, point)
        self._fields |= record["fields"]
        if "head" in record:
            self.move(record["head"], event.point)
            self._saved_at, self._saved_head, self._quoted = event.point, record["head"], quoted

    def overheard(self, number: int) -> None:
        message = self.messages[number]
        id = f"{message.branch}@{message.point}"
        if message.through:
            self._summarise(id, number)
        else:
            self._follow(id, self._entry_of([number], message.point))
        self._changed = (message.point, message.time)

    def _summarise(self, id: str, summary: int) -> None:
        """Starts another chain of entries: opening system prompts and the summary, then what it does not cover."""
        line, point = [self.entries[id] for id in self.line(self.head)], self.messages[summary].point
        numbers = self.compacted([number for entry in line for number in entry.numbers], summary)
        opening, later = numbers[: numbers.index(summary) + 1], set(numbers[numbers.index(summary) + 1 :])
        self.head = None
        self._follow(id, self._entry_of(opening, point))
        for entry in line:
            if kept := [number for number in entry.numbers if number in later]:
                whole = len(kept) == len(entry.numbers)
                self._follow(f"{id}+{kept[0]}", entry._replace(point=point) if whole else self._entry_of(kept, point))

    def _entry_of(self, numbers: list[int], point: int) -> Entry:
        request = self.messages[numbers[0]].role != "assistant"
        return Entry(None, {"kind": "request", "parts": [None] * len(numbers)} if request else None, numbers, point)

    def _follow(self, id: str, entry: Entry) -> None:
        self.entries[id] = entry._replace(parent=self.head)
        self.move(id, entry.point)

    def rewound(self, event: ev.BranchRewound) -> None:
        super().rewound(event)
        self._changed = (event.point, event.time)

    # Reading

    @property
    def revision(self) -> str | None:
        """None until there is a conversation. Any change by others makes a new one, and so does a redaction."""
        saved, changed = self._fields.get("revision"), max(self._changed[0], self.redacted_at)
        if saved is None and self.head is None:
            return None
        return saved if changed < self._saved_at else f"{saved or ''}@{changed}"

    def record(self) -> ConversationRecord | None:
        if self.revision is None:
            return None
        fields = self._fields | (loads(self._quoted) if self._quoted else self._unquoted())
        fields |= {"conversation_id": name_of(self.branch.id), "scope": self.owner, "head_id": self.head}
        if self.head != self._saved_head:
            fields |= {_WAITING: None, "updated_at": to_datetime(self._changed[1]).isoformat()}
        return _RECORD.validate_json(dumps({**fields, "revision": self.revision}))

    def _unquoted(self) -> Object:
        """The calls that wait, once a redaction has destroyed the copy of them: their messages have the arguments."""
        if not self._fields.get(_WAITING) and not self._fields.get(_LEFT_WAITING):
            return {}
        parts = (part for message in self.messages if message.calls for part in parts_of(message))
        arguments = {part.id: part.arguments for part in parts if isinstance(part, ToolCall)}
        return _with_arguments(self._fields, lambda call: arguments.get(call["tool_call_id"]))

    def line(self, head: str | None, limit: int | None = None) -> list[str]:
        """The ids of the entries up to one. It is a `KeyError` if there is no such entry."""
        ids: list[str] = []
        entries, room = self.entries, len(self.entries) + 1 if limit is None else limit
        while head is not None and len(ids) < room:
            ids.append(head)
            head = entries[head][0]
        return ids[::-1]

    def history(self, head: str | None, limit: int | None = None) -> list[ConversationEntry]:
        ids = self.line(head, limit)
        found = zip(ids, self.copies(ids), strict=True)
        return [ConversationEntry(id=id, parent_id=self.entries[id].parent, message=message) for id, message in found]

    def copies(self, ids: list[str]) -> list[ModelMessage]:
        """The entries' messages, which share nothing that can change with the mirror or with each other."""
        copiers = self._copiers
        if not self._read_before:  # many processes read only once, and a copier costs more than parsing does
            self._read_before = True
            return self._parsed(ids)
        if unread := [id for id in ids if id not in copiers]:
            copiers.update(zip(unread, map(copier, self._parsed(unread)), strict=True))
        return [copiers[id]() for id in ids]

    def _parsed(self, ids: list[str]) -> list[ModelMessage]:
        return messages.parsed([self._joined(id) for id in ids])

    def _joined(self, id: str) -> Object:
        entry = self.entries[id]
        calls = [[self._calls[n]] if n in self._calls else self.answered_by(n) for n in entry.numbers]
        return messages.joined(
            entry.envelope, [(self.messages[n], c) for n, c in zip(entry.numbers, calls, strict=True)]
        )

    # Writing

    def save(
        self, record: ConversationRecord, new: Sequence[ConversationEntry], inherited: Sequence[Json] = ()
    ) -> None:
        """`inherited` describes entries of a fork's parent, whose messages this branch already has."""
        fields = json_of(record)
        quoted = {name: fields[name] for name in (_WAITING, _LEFT_WAITING)}
        fields |= _with_arguments(fields, None)
        skipped = _DERIVED + (DETAILS if self.revision and not inherited else ())
        changed = {name: value for name, value in fields.items() if self._fields.get(name, ...) != value}
        stored: Object = {"head": record.head_id, "entries": [*inherited], "added": [], "instructions": []}
        stored["fields"] = {name: value for name, value in changed.items() if name not in skipped}
        base = new[0].parent_id if new else record.head_id
        kept = self._kept(new, base) if new and base != self.head else {}
        added: list[Annotated] = []
        for entry in new:
            if entry.id in kept:
                added = [replace(message, aside=True) for message in added]
                stored["entries"].append(self._again(entry.id, entry.parent_id, kept[entry.id]))
            else:
                added += self._describe(entry, stored)
        stays = base == self.head or inherited or kept
        rewind = None if stays else self.entries[base].point if base else FIRST_POINT
        self.append(stored, added, quoted if any(quoted.values()) else None, rewind)

    def _kept(self, new: Sequence[ConversationEntry], base: str | None) -> dict[str, Entry]:
        """The stored entries whose messages a rewritten history still has, by their new ids. None is stored twice."""
        shared = set(self.line(base))
        left = [id for id in self.line(self.head) if id not in shared]
        stored = {dumps(messages.as_json(m)): self.entries[id] for id, m in zip(left, self._parsed(left), strict=True)}
        found = {entry.id: stored.pop(dumps(messages.as_json(entry.message)), None) for entry in new}
        return {id: entry for id, entry in found.items() if entry}

    def _again(self, id: str, parent: str | None, entry: Entry) -> Json:
        return [id, parent, entry.envelope, [self.messages[number].point for number in entry.numbers]]

    def _describe(self, entry: ConversationEntry, stored: Object) -> list[Annotated]:
        envelope, added, calls = messages.split(entry.message)
        if envelope and (text := envelope.get("instructions")):
            known = self._instructions[-8:] + stored["instructions"]
            if text not in known:
                known.append(text)
                stored["instructions"].append(text)
            envelope["instructions"] = max(len(self._instructions) - 8, 0) + known.index(text)
        stored["entries"].append([entry.id, entry.parent_id, envelope, len(added)])
        stored["added"] += calls
        return added

    def bequest(self, head: str, heir: "Dialogue") -> list[Json]:
        """The entries that a fork at `head` lacks, since it left ahead of the record that names them."""
        ids = [id for id in self.line(head) if id not in heir.entries] or [head]
        return [self._again(id, self.entries[id].parent, self.entries[id]) for id in ids]


def json_of(record: ConversationRecord) -> Object:
    try:
        return loads(_RECORD.dump_json(record))  # type: ignore[no-any-return]
    except PydanticSerializationError as error:
        raise InvalidInput(f"The conversation's record cannot be stored: {error}.", "Keep JSON data in it.") from error


def _with_arguments(fields: Object, arguments: Callable[[Object], Any] | None) -> Object:
    """The calls that wait, with these arguments, and with nothing else that may quote a message."""

    def requests(waiting: Object | None) -> Object | None:
        if waiting is None:
            return None
        lists = {name: waiting[name] for name in ("calls", "approvals")}
        calls = {name: [{**call, "args": arguments and arguments(call)} for call in own] for name, own in lists.items()}
        return {**waiting, **calls, "metadata": {}, "validated_args": {}}

    left = {head: requests(waiting) for head, waiting in fields[_LEFT_WAITING].items()}
    return {_WAITING: requests(fields[_WAITING]), _LEFT_WAITING: left}
