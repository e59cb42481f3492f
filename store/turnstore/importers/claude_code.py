"""Claude Code's transcripts: JSON Lines, each record naming its parent, and one record for each block of a reply."""

from collections.abc import Iterable

from .. import InvalidInput, Usage
from ..extend import Json, Object
from ..extend.importing import count, is_blank, is_objects, obj, objects, present, string, type_of
from .outline import ImportSource, Outline, SourceEntry, first_profile, time_of
from .records import FileRecord, at

NAME = "claude-code"

_TITLES = {"summary": "summary", "ai-title": "aiTitle", "custom-title": "customTitle"}
_TOKENS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")


def recognises(value: Json) -> bool:
    record = obj(value)
    return "type" in record and any(key in record for key in ("parentUuid", "sessionId", "leafUuid", "snapshot"))


def read(records: Iterable[FileRecord], source: ImportSource) -> list[Outline]:
    session = _ClaudeCodeReader(source)
    for where, value in records:
        with at(where):
            session.add(where, value)
    entries = session.linked()
    profile = first_profile(entries, session.profile(NAME, ""))
    return [Outline(source.id or session.id or source.path.stem, profile, entries, session.metadata)]


class _ClaudeCodeReader:
    """Gathers a session's entries and metadata, one record at a time."""

    def __init__(self, source: ImportSource) -> None:
        self.source, self.profile = source, source.profiles("anthropic")
        self.id = ""
        self.metadata: Object = {}
        self.entries: dict[str, SourceEntry] = {}

    def add(self, where: str, record: Json) -> None:
        kind, key = type_of(obj(record)), string(obj(record).get("uuid"))
        if not kind or (kind in ("user", "assistant") and not key):
            raise InvalidInput("A record needs a type, and a message a uuid.", "Mend it, or remove that record.")
        self.id = self.id or string(record.get("sessionId"))
        self.metadata = present({"cwd": string(record.get("cwd"))}) | self.metadata
        if kind in _TITLES:
            self.metadata |= present({"title": string(record.get(_TITLES[kind]))})
        elif not key:
            self.source.leave_out(f"{kind} records, which are not messages")
        elif key in self.entries:
            self.source.leave_out("records that repeat an earlier one")
        else:
            parent = string(record.get("parentUuid") or record.get("logicalParentUuid")) or None
            entry = SourceEntry(key, parent, where, aside=bool(record.get("isSidechain")))
            self.entries[key] = entry
            self._fill(entry, kind, record)

    def _fill(self, entry: SourceEntry, kind: str, record: Object) -> None:
        attachment = obj(record.get("attachment"))
        if record.get("isApiErrorMessage"):
            self.source.leave_out("notices of API errors, which no model saw")
        elif kind == "assistant":
            self._reply(entry, obj(record.get("message")))
        elif kind == "user":
            self._input(entry, obj(record.get("message")).get("content"), record)
        elif type_of(attachment) == "queued_command":  # The user typed it while the model was at work.
            self._input(entry, attachment.get("prompt"), {"isMeta": True})
        elif record.get("subtype") != "compact_boundary":  # The summary that follows a boundary says all.
            self.source.leave_out(f"{kind} records, which are not messages")
        if entry.message is not None:
            entry.time = time_of(record.get("timestamp"))

    def _reply(self, entry: SourceEntry, message: Object) -> None:
        blocks = _blocks(message.get("content"))
        entry.message = {"role": "assistant", "content": blocks}
        entry.group, entry.stop_reason = string(message.get("id")), string(message.get("stop_reason")) or None
        entry.calls = tuple(string(block.get("id")) for block in blocks if type_of(block) == "tool_use")
        if message.get("model") != "<synthetic>":
            entry.profile = self.profile("subagent" if entry.aside else NAME, string(message.get("model")))
            usage = obj(message.get("usage"))
            entry.usage = Usage(*(count(usage.get(name)) for name in _TOKENS)) if usage else None

    def _input(self, entry: SourceEntry, content: Json, record: Object) -> None:
        blocks = _blocks(content)
        results = [self._sendable(block) for block in blocks if type_of(block) == "tool_result"]
        others = [block for block in blocks if type_of(block) != "tool_result"]
        summary = "\n\n".join(string(block.get("text")) for block in blocks) if record.get("isCompactSummary") else ""
        if not is_blank(summary):
            entry.message = summary
        elif results and others:  # The rest becomes a message of its own, which follows the other calls' results.
            first = SourceEntry(
                f"{entry.key} results", entry.parent, entry.where, time=time_of(record.get("timestamp"))
            )
            self._input(first, results, {})
            self.entries[first.key] = first
            entry.parent, entry.message, entry.context = first.key, {"role": "user", "content": others}, True
        else:
            entry.message = {"role": "user", "content": results or content}
            entry.answers = string(results[0].get("tool_use_id")) if results else None
            entry.context = bool(record.get("isMeta"))

    def _sendable(self, result: Object) -> Object:
        """A provider refuses a reference to a tool that is not declared, and transcripts declare none."""
        blocks = objects(result.get("content"))
        references = sum(type_of(block) == "tool_reference" for block in blocks)
        if not references:
            return result
        self.source.leave_out("references to tools that the file does not define: kept as their names", references)
        named = [
            {"type": "text", "text": f"[Tool: {b.get('tool_name')}]"} if type_of(b) == "tool_reference" else b
            for b in blocks
        ]
        return {**result, "content": named}

    def linked(self) -> list[SourceEntry]:
        """Claude Code at times names a parent that it never wrote. The record before stands in for that one."""
        latest: dict[bool, str] = {}
        for entry in self.entries.values():
            if entry.parent is not None and entry.parent not in self.entries:
                entry.parent = latest.get(entry.aside)
                instead = "it follows the record before it" if entry.parent else "the history starts there"
                self.source.report.notes.append(f"The parent of {entry.where} is not in the file, so {instead}.")
            latest[entry.aside] = entry.key
        return list(self.entries.values())


def _blocks(content: Json) -> list[Object]:
    if not isinstance(content, str) and not is_objects(content):
        raise InvalidInput("A message's content must be text, or a list of blocks.", "Mend it, or remove that record.")
    return [{"type": "text", "text": content}] if isinstance(content, str) else content
