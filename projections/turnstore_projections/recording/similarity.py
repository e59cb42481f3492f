"""Decides whether two messages say the same, however they are spelt and on whichever wire."""

import json
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple

from ..commands.inputs import IncomingMessage, built, incoming
from ..errors import InvalidInput
from ..history.message import text_of
from ..jsonio import Json, dumps
from ..wires import wire_named
from ..wires.base import Wire, items_in
from ..wires.json_access import objects
from ..wires.neutral import Document, Image, Part, Role, Text, ToolCall, ToolResult

RESPELT = "+observed"  # A rendition's variant ends with this if only a recorded program uses it.

_PROBE = 60  # A text is an edit of another if they share this many characters of its start or end.
_LEAST_PROBE = 12
_SHOWN = 100_000  # A message that cannot be read keeps this many of its bytes as its text.


class ParsedMessage(NamedTuple):
    """A piece of a body, read as a message. Its bytes differ from the piece's if those had to be mended."""

    message: IncomingMessage
    understood: bool = True

    @property
    def role(self) -> Role:
        return self.message.facts.role

    @property
    def parts(self) -> list[Part]:
        message = self.message
        return wire_named(message.wire).read(items_in(message.data)) if message.data else []


def read(wire: Wire, data: bytes, listed: bool = True) -> ParsedMessage:
    """Reads any bytes. Those that are not a message of this wire become a user's text that shows them."""
    with suppress(InvalidInput, ValueError, RecursionError):
        if listed:
            with suppress(InvalidInput, ValueError):
                return ParsedMessage(incoming(wire, items_in(data), data))
        return ParsedMessage(_mended(wire, json.loads((b"[%b]" if listed else _wrapping(wire)) % data)))
    shown = Text(data[:_SHOWN].decode(errors="replace"))
    return ParsedMessage(built(wire, wire.write("user", [shown])[0]), understood=False)


def _wrapping(wire: Wire) -> bytes:
    return b"[{%b}]" if wire.history_key == "contents" else b'[{"role":"user","content":"%b"}]'


def _mended(wire: Wire, items: list[Json]) -> IncomingMessage:
    if len(items) > 1 and all(isinstance(item, dict) and isinstance(item.get("parts"), list) for item in items):
        items = [{**items[0], "parts": [part for item in items for part in item["parts"]]}]
    return built(wire, items)


class Likeness(NamedTuple):
    """Messages with the same text, calls and media have the same `content`, whatever their reasoning and spelling."""

    content: bytes
    ids: tuple[str, ...]  # These are the ids of the message's calls or results.


def likeness(role: Role, parts: Sequence[Part]) -> Likeness:
    digest = sha256(f"{role} {text_of(parts).strip()}".encode())
    for part in flattened(parts):
        if isinstance(part, ToolCall):
            digest.update(f"\0{spelt_call(part)}".encode())
        elif isinstance(part, Image | Document):
            digest.update(b"\0" + media_of(part))
    return Likeness(digest.digest(), _ids(parts))


def _ids(parts: Sequence[Part]) -> tuple[str, ...]:
    return tuple(part.id for part in parts if isinstance(part, ToolCall | ToolResult) and part.id)


def is_edit(one: Sequence[Part], other: Sequence[Part]) -> bool:
    """Whether one looks like the other trimmed, added to or partly rewritten."""
    if _ids(one) and _ids(other):
        return not set(_ids(one)).isdisjoint(_ids(other))
    shorter, longer = sorted((text_of(one).strip(), text_of(other).strip()), key=len)
    probe = min(max(len(shorter) // 2, _LEAST_PROBE), _PROBE)
    return bool(shorter) and (shorter[:probe] in longer or shorter[-probe:] in longer)


def plainly(wire: str, data: bytes) -> bytes:
    """Returns a message in one spelling, whatever its blanks, escapes and markers."""
    with suppress(InvalidInput, ValueError):
        if items := objects(items_in(data)):
            bare = map(wire_named(wire).unmarked, items)
            return dumps([{key: _as_text(value) for key, value in item.items()} for item in bare])[1:-1]
    return data


def _as_text(value: Json) -> Json:
    """Programs make a string into a block to mark it, and a string again afterwards."""
    blocks = objects(value)
    return blocks[0]["text"] if len(blocks) == 1 and blocks[0].keys() == {"type", "text"} else value


def flattened(parts: Sequence[Part]) -> list[Part]:
    return [inner for part in parts for inner in (part.content if isinstance(part, ToolResult) else (part,))]


def spelt_call(call: ToolCall) -> str:
    return f"{call.name} {json.dumps(call.arguments or {}, sort_keys=True)}"


def media_of(part: Image | Document) -> bytes:
    return part.data or (part.url or "").encode()
