"""ChatGPT's conversations.json: a list of conversations, each a mapping of nodes that name their parents."""

import re
from collections.abc import Callable, Iterable
from hashlib import sha256

from .. import InvalidInput, Profile
from ..extend import Json, Object, dumps
from ..extend.importing import is_blank, obj, parse_arguments, present, string
from .outline import ImportSource, Outline, SourceEntry, first_profile, time_of
from .records import FileRecord, at

NAME = "chatgpt"

_TEXT_FIELDS = ("user_profile", "user_instructions", "model_set_context", "title", "url", "text", "result")
_THOUGHTS = ("thoughts", "reasoning_recap")


def recognises(value: Json) -> bool:
    conversations = value if isinstance(value, list) else [value]
    return any("parent" in obj(node) for each in conversations for node in obj(obj(each).get("mapping")).values())


def read(records: Iterable[FileRecord], source: ImportSource) -> list[Outline]:
    found = [each for _, value in records for each in (value if isinstance(value, list) else [value])]
    source.check_unnamed(len(found))
    outlines, profile = [], source.profiles("openai-chat")
    for number, conversation in enumerate(map(obj, found), 1):
        id = source.id or string(conversation.get("conversation_id") or conversation.get("id"))
        with source.apart(id):
            outlines.append(_ChatGPTReader(source, profile, f"conversation {number:,}").outline(id, conversation))
    return outlines


class _ChatGPTReader:
    """Makes the outline of one conversation in the export."""

    def __init__(self, source: ImportSource, profile: Callable[[str, str], Profile], where: str) -> None:
        self.source, self.where, self.profile = source, where, profile
        self.mapping: Object = {}
        self.callers: dict[str, str] = {}  # This maps each tool's node to the node that its run of outputs follows.

    def outline(self, id: str, conversation: Object) -> Outline:
        if not id or not isinstance(conversation.get("mapping"), dict):
            raise InvalidInput(f"At {self.where}: a conversation needs an id and a mapping.", "Export it again.")
        self.mapping = conversation["mapping"]
        entries = [self._entry(key, obj(node)) for key, node in self.mapping.items()]
        with at(self.where):
            begun = time_of(conversation.get("create_time"))
            for entry in entries:  # Custom instructions have no time of their own.
                entry.time = entry.time or begun
            profile = first_profile(entries, self.profile(NAME, string(conversation.get("default_model_slug"))))
        metadata = present({"title": string(conversation.get("title"))})
        return Outline(id, profile, entries, metadata, string(conversation.get("current_node")))

    def _entry(self, key: str, node: Object) -> SourceEntry:
        entry = SourceEntry(key, string(node.get("parent")) or None, f"{self.where}, node {key:.80}")
        with at(entry.where):
            if not key:
                raise InvalidInput("A node's id is empty.", "Export the conversation again.")
            if node.get("message") is not None:
                self._fill(entry, obj(node["message"]))
        return entry

    def _fill(self, entry: SourceEntry, message: Object) -> None:
        role, content, metadata = _role(message), obj(message.get("content")), obj(message.get("metadata"))
        if role not in ("system", "user", "assistant", "tool") or not content:
            raise InvalidInput("A message needs an author's role, and content.", "Export the conversation again.")
        text, recipient = self._text(content), string(message.get("recipient"))
        if content.get("content_type") in _THOUGHTS:
            self.source.leave_out("summaries of the model's reasoning")
        elif role == "tool":
            entry.group = _call_id(self._caller(entry.key))
            entry.message = {
                "role": role,
                "tool_call_id": entry.group,
                "content": [{"type": "text", "text": text + "\n"}],
            }
        elif role == "assistant" and recipient not in ("", "all"):
            entry.message = {"role": role, "content": None, "tool_calls": [_call(entry.key, recipient, text)]}
        elif is_blank(text):
            self.source.leave_out("empty messages")
        else:
            # Custom instructions and memory have such a type.
            standing = string(content.get("content_type")).endswith("_editable_context")
            entry.message = {"role": "system" if standing else role, "content": text}
        if attachments := metadata.get("attachments"):
            self.source.leave_out("attached files", len(attachments) if isinstance(attachments, list) else 1)
        entry.time = time_of(message.get("create_time"))
        entry.stop_reason = string(obj(metadata.get("finish_details")).get("type")) or None
        if role == "assistant" and string(metadata.get("model_slug")):
            entry.profile = self.profile(NAME, metadata["model_slug"])

    def _caller(self, key: str) -> str:
        """A tool may answer one call in several nodes, which become one result."""
        passed: dict[str, None] = {}
        while key not in self.callers and key not in passed and _role(self._node(key).get("message")) == "tool":
            passed[key] = None
            key = string(self._node(key).get("parent"))
        caller = self.callers.get(key, key)
        self.callers.update(dict.fromkeys(passed, caller))
        return caller

    def _node(self, key: str) -> Object:
        return obj(self.mapping.get(key))

    def _text(self, content: Object) -> str:
        parts = content["parts"] if isinstance(content.get("parts"), list) else []
        pieces = [*(string(content.get(name)) for name in _TEXT_FIELDS), *map(self._part, parts)]
        return "\n\n".join(filter(None, pieces))

    def _part(self, part: Json) -> str:
        if not isinstance(part, dict) or string(part.get("text")):
            return string(obj(part).get("text", part))
        self.source.leave_out("images and recordings, which the file only points to: kept as placeholders")
        kind = string(part.get("content_type")).removesuffix("_asset_pointer") or "attachment"
        return f"[{kind}: {string(part.get('asset_pointer')) or 'not in the export'}]"


def _role(message: Json) -> str:
    return string(obj(obj(message).get("author")).get("role"))


def _call_id(key: str) -> str:
    return "call_" + sha256(dumps(key)).hexdigest()[:24]


def _call(key: str, recipient: str, text: str) -> Object:
    """ChatGPT's own tools take any text, under names such as dalle.text2im. The API wants JSON, and no dots."""
    arguments = text if text and isinstance(parse_arguments(text), dict) else dumps({"input": text}).decode()
    function = {"name": re.sub(r"[^A-Za-z0-9_-]", "_", recipient)[:64], "arguments": arguments}
    return {"id": _call_id(key), "type": "function", "function": function}
