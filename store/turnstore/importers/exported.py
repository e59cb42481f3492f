"""What `export(format="messages")` writes: a line for each branch, with its whole transcript."""

from collections.abc import Iterable
from functools import cache

from .. import InvalidInput, ToolCall, Usage
from ..extend import REMOVED, Json, Object, Part, Text, wire_named
from ..extend.importing import count, is_objects, obj, objects, string
from .outline import ImportSource, Outline, SourceEntry, time_of
from .records import FileRecord, at

NAME = "turnstore"

_REMEDY = "Export it again."


def recognises(value: Json) -> bool:
    return obj(value[0] if isinstance(value, list) and value else value).get("turnstore") == "messages"


def read(records: Iterable[FileRecord], source: ImportSource) -> list[Outline]:
    readers: dict[str, _ExportReader | None] = {}
    lines = ((where, line) for where, value in records for line in (value if isinstance(value, list) else [value]))
    for where, value in lines:
        id = string(obj(value).get("conversation"))
        if id not in readers:
            readers[id] = _ExportReader(source, obj(value))
        if reader := readers[id]:
            readers[id] = None  # One bad line keeps out its whole conversation.
            with source.apart(id):
                reader.add(where, obj(value))
                readers[id] = reader
    source.check_unnamed(len(readers))
    return [reader.outline(source.id or id) for id, reader in readers.items() if reader]


class _ExportReader:
    """Joins the transcripts of one conversation into a tree, in which an inherited message comes once."""

    def __init__(self, source: ImportSource, first: Object) -> None:
        self.source, self.first, self.profiles = source, first, cache(source.profiles)
        self.entries: dict[str, SourceEntry] = {}

    def outline(self, id: str) -> Outline:
        entries = list(self.entries.values())
        profile = next((entry.profile for entry in entries if entry.profile), None)
        profile = profile or self.profiles(self.source.wire or "openai-chat")(NAME, "")
        metadata, owner = obj(self.first.get("metadata")), string(self.first.get("owner")) or None
        return Outline(id, profile, entries, metadata, by_position=True, owner=owner)

    def add(self, where: str, line: Object) -> None:
        messages = line.get("messages")
        if not recognises(line) or not (messages == [] or is_objects(messages)):
            raise InvalidInput(f"At {where}: this is not a line of an export of messages.", _REMEDY)
        fork, parent = None if line is self.first else obj(line.get("branch_metadata")), None
        keys = [f"{string(message.get('branch'))}@{count(message.get('point'))}" for message in line["messages"]]
        for position, key in enumerate(keys):
            if key not in self.entries:
                self.entries[key] = entry = SourceEntry(key, parent, f"{where}, message {position + 1:,}")
                with at(entry.where):
                    self._fill(entry, line["messages"], keys, position)
                if entry.message is not None:
                    entry.fork, fork = fork, None
            elif self.entries[key].parent != parent:
                raise InvalidInput(f"At {where}: message {position + 1:,} is out of its place.", _REMEDY)
            parent = key

    def _fill(self, entry: SourceEntry, messages: list[Object], keys: list[str], position: int) -> None:
        message = messages[position]
        kind, wire = message.get("kind"), wire_named(string(message.get("wire"))).name
        if kind == "notice" and messages[position - 1].get("branch") != message.get("branch"):
            return  # The fork will close its parent's calls in the same way.
        if kind == "summary":
            entry.message = string(message.get("content"))
            entry.keeps = _first_after(count(message.get("through")), messages, keys, position)
        elif message.get("erased"):
            entry.message = self._placeholder(message, wire)
        elif is_objects(message.get("items")) and message["items"]:
            entry.message, entry.unsent = message["items"], kind in ("orphan", "edit")
        elif message.get("items") == []:
            self.source.leave_out("empty messages")
        else:
            raise InvalidInput("A message needs its items.", _REMEDY)
        entry.profile = self.profiles(wire)(string(message.get("agent")) or NAME, string(message.get("model")))
        entry.time, entry.stop_reason = time_of(message.get("time")), string(message.get("stop_reason")) or None
        if usage := obj(message.get("usage")):
            entry.usage = Usage(*(count(usage.get(name)) for name in Usage._fields))

    def _placeholder(self, message: Object, wire: str) -> Json:
        if message.get("role") == "tool":
            return None  # Its call is closed as of unknown outcome.
        calls = objects(message.get("tool_calls"))
        parts: list[Part] = [Text(REMOVED), *(ToolCall(string(c.get("id")), string(c.get("name")), {}) for c in calls)]
        return wire_named(wire).write("assistant" if message.get("role") == "assistant" else "user", parts)[0]


def _first_after(through: int, messages: list[Object], keys: list[str], summary: int) -> str | None:
    """The key of the first message that a summary leaves."""
    first = summary
    while first and count(messages[first - 1].get("point")) > through:
        first -= 1
    return next((keys[at] for at in range(first, summary) if messages[at].get("kind") != "notice"), None)
