"""Claude.ai's conversations.json: a list of conversations, in which a reply holds its calls and their results."""

import json
from collections.abc import Iterable, Iterator
from hashlib import sha256

from .. import InvalidInput, Profile, ToolCall, ToolResult
from ..extend import Json, Object, Text, wire_named
from ..extend.importing import is_blank, obj, objects, present, string, type_of
from .outline import ImportSource, Outline, SourceEntry, check_link, time_of
from .records import FileRecord, at

NAME = "claude-ai"

_WIRE = "anthropic"
_REMEDY = "Export the conversation again."


def recognises(value: Json) -> bool:
    return any("chat_messages" in obj(each) for each in (value if isinstance(value, list) else [value]))


def read(records: Iterable[FileRecord], source: ImportSource) -> list[Outline]:
    found = [each for _, value in records for each in (value if isinstance(value, list) else [value])]
    source.check_unnamed(len(found))
    outlines, profiles = [], source.profiles(_WIRE)
    for number, conversation in enumerate(map(obj, found), 1):
        id, where = source.id or string(conversation.get("uuid")), f"conversation {number:,}"
        with source.apart(id):
            with at(where):
                if not id or not isinstance(conversation.get("chat_messages"), list):
                    raise InvalidInput("A conversation needs a uuid and its chat_messages.", _REMEDY)
                profile = profiles(NAME, string(conversation.get("model")))
            outlines.append(_ClaudeAiReader(source, where).outline(id, profile, conversation))
    if not source.model and not all(obj(each).get("model") for each in found):
        source.report.notes.append("The export names no model, so the profile's is 'unknown'.")
    return outlines


class _ClaudeAiReader:
    """Makes the outline of one conversation in the export."""

    def __init__(self, source: ImportSource, where: str) -> None:
        self.source, self.where, self.wire = source, where, wire_named(_WIRE)
        self.entries: dict[str, SourceEntry] = {}

    def outline(self, id: str, profile: Profile, conversation: Object) -> Outline:
        messages = list(map(obj, conversation["chat_messages"]))
        keys = {string(message.get("uuid")) for message in messages}
        # Older exports name no parents, and a first message's parent is one that does not exist.
        linked = any(string(message.get("parent_message_uuid")) in keys for message in messages)
        previous = None
        for number, message in enumerate(messages, 1):
            parent = string(message.get("parent_message_uuid"))
            if not linked or (parent not in keys and not parent.startswith("00000000-")):
                parent = previous or ""
            where = f"{self.where}, message {number:,}"
            with at(where):
                previous = self._add(message, parent if parent in keys else None, where)
        metadata = present({"title": string(conversation.get("name"))})
        current = string(conversation.get("current_leaf_message_uuid"))
        return Outline(id, profile, list(self.entries.values()), metadata, current)

    def _add(self, message: Object, parent: str | None, where: str) -> str:
        """One message may become several. An entry with its own key ends them, for its children to follow."""
        link = SourceEntry(string(message.get("uuid")), parent, where)
        check_link(link, self.entries)
        if message.get("sender") not in ("human", "assistant"):
            raise InvalidInput("A message's sender must be human or assistant.", _REMEDY)
        blocks = objects(message.get("content")) or [{"type": "text", "text": string(message.get("text"))}]
        asked, time = message["sender"] == "human", time_of(message.get("created_at"))
        pieces = list(self._question(message, blocks) if asked else self._reply(link.key, blocks))
        if not pieces:
            self.source.leave_out("empty messages")
        for number, piece in enumerate(pieces):
            entry = SourceEntry(f"{link.key} {number}", link.parent, where, piece, time)
            self.entries[entry.key], link.parent = entry, entry.key
        self.entries[link.key] = link
        return link.key

    def _question(self, message: Object, blocks: list[Object]) -> Iterator[Object]:
        texts = []
        for attachment in objects(message.get("attachments")):
            name, extracted = string(attachment.get("file_name")), string(attachment.get("extracted_content"))
            texts.append(f"[attachment: {name or 'pasted text'}]\n{extracted}")
        attached = {string(attachment.get("file_name")) for attachment in objects(message.get("attachments"))}
        for file in objects(message.get("files")):
            if (name := string(file.get("file_name"))) not in attached:
                self.source.leave_out("images and files, which the export only names: kept as placeholders")
                texts.append(f"[file: {name or 'not in the export'}]")
        texts += map(self._text, blocks)
        if content := [{"type": "text", "text": text} for text in texts if not is_blank(text)]:
            yield {"role": "user", "content": content}

    def _reply(self, key: str, blocks: list[Object]) -> Iterator[Object]:
        """The model's blocks up to each result are one message, and that result is another."""
        said: list[Object] = []
        waiting: list[str] = []
        for number, block in enumerate(blocks):
            if type_of(block) == "tool_use":
                id = string(block.get("id")) or "toolu_" + sha256(ascii([key, number]).encode()).hexdigest()[:24]
                call = ToolCall(id, string(block.get("name")), block.get("input", {}))
                said += self.wire.write("assistant", [call])[0][0]["content"]
                waiting.append(id)
            elif type_of(block) == "tool_result":
                if said:
                    yield {"role": "assistant", "content": said}
                said = []
                yield self._result(block, waiting)
            elif type_of(block) == "thinking":
                signature = string(block.get("signature"))
                said.append({"type": "thinking", "thinking": string(block.get("thinking")), "signature": signature})
            elif not is_blank(text := self._text(block)):
                said.append({"type": "text", "text": text})
        if said:
            yield {"role": "assistant", "content": said}

    def _result(self, block: Object, waiting: list[str]) -> Object:
        """Older exports give calls no ids, so a result with none answers the earliest call that is waiting."""
        id = string(block.get("tool_use_id")) or next(iter(waiting), "toolu_unknown")
        if id in waiting:
            waiting.remove(id)
        content = block.get("content")
        pieces = content if isinstance(content, list) else [content] if content else []
        texts = tuple(Text(_result_text(piece)) for piece in pieces)
        result = ToolResult(id, string(block.get("name")), texts, bool(block.get("is_error")))
        return self.wire.write("tool", [result])[0][0]

    def _text(self, block: Object) -> str:
        if type_of(block) not in ("text", "voice_note"):
            self.source.leave_out(f"{type_of(block):.40} blocks, which hold no text")
        return string(block.get("text"))


def _result_text(piece: Json) -> str:
    """A result may hold search hits and files, in forms that the API does not take. Those are kept as their JSON."""
    if isinstance(piece, str) or type_of(obj(piece)) == "text":
        return string(obj(piece).get("text", piece))
    return json.dumps(piece, ensure_ascii=False)
