"""Messages and request bodies for a person to read: the same on every wire, and of a bounded size.

JSON that a model or a user wrote is given as text, since a browser would round its big integers.
"""

import json
from collections.abc import Iterator, Sequence
from hashlib import sha256

from turnstore_projections.jsonio import Json, Object, dumps, loads
from turnstore_projections.wires import wire_named
from turnstore_projections.wires.base import Items, Wire
from turnstore_projections.wires.neutral import Part, Text, ToolCall, ToolResult

from .. import InvalidInput, Message, Request
from ..serialise import MESSAGE_FACTS, part_shape, picked, shape

_TEXTS = 8  # a message gives at most so many times `clip` characters in all
_PART = 50  # what a part counts for besides its text, so that a million empty ones are cut too


def clipped(message: Message, request: str | None, clip: int) -> Object:
    """A message with no text longer than `clip`. `clipped` says if anything was cut, and `request` what it answers."""
    return {**picked(message, MESSAGE_FACTS), "request": request, **_content(message.parts, message.data, clip)}


def outline(request: Request, *, limit: int, cursor: int | None, clip: int) -> Object:
    """A request's own bytes, taken apart: its head, and `limit` messages from the index `cursor`, or else its last.

    `fingerprints` has one for every message, blind to cache markers, so that two requests can be lined up.
    """
    wire, body = wire_named(request.wire), request.body
    head, history = wire.split(loads(body))
    messages = wire.group(history)
    start = max(len(messages) - limit, 0) if cursor is None else cursor
    scissors = _Scissors(clip * _TEXTS)
    return {
        "request": shape(request),
        "payload": shape(request.payload),
        "size": len(body),
        "sha256": sha256(body).hexdigest(),
        "system": scissors.cut(_system_text(head.system)),
        "tools": [name for tool in head.tools for name in _tool_names(tool)][:clip],
        "tool_definitions": scissors.cut(_pretty(list(head.tools))),
        "settings": scissors.cut(_pretty({"model": head.model or request.model, **head.params})),
        "clipped": scissors.used,
        "fingerprints": [sha256(dumps(list(map(wire.unmarked, items)))).hexdigest()[:12] for items in messages],
        "items": [
            {"index": index, **_read(wire, items, clip)}
            for index, items in enumerate(messages[start : start + limit], start)
        ],
    }


class _Scissors:
    def __init__(self, clip: int) -> None:
        self.clip, self.room, self.used = clip, clip * _TEXTS, False

    def cut(self, text: str) -> str:
        kept = text[: self.clip]
        self.room -= len(kept)
        self.used |= len(kept) < len(text)
        return kept

    def parts(self, parts: Sequence[Part]) -> Iterator[Object]:
        for part in parts:
            if self.room <= 0:
                self.used = True
                return
            self.room -= _PART
            yield {name: self.cut(v) if isinstance(v, str) and name != "type" else v for name, v in self._part(part)}

    def _part(self, part: Part) -> Iterator[tuple[str, Json]]:
        if isinstance(part, ToolResult):
            yield from part_shape(ToolResult(part.id, part.name, (), part.is_error)).items()
            yield "content", list(self.parts(part.content))
        else:
            yield from part_shape(part).items()
        if isinstance(part, ToolCall) and not isinstance(part.arguments, str):
            yield "arguments", _pretty(part.arguments)


def _content(parts: Sequence[Part], data: Json, clip: int) -> Object:
    scissors, raw = _Scissors(clip), _pretty(data)
    shown = list(scissors.parts(parts))
    return {"parts": shown, "clipped": scissors.used, "raw": raw[:clip], "raw_clipped": len(raw) > clip}


def _read(wire: Wire, items: Items, clip: int) -> Object:
    data = items[0] if len(items) == 1 else items
    try:
        return {"role": wire.inspect(items).role, **_content(wire.read(items), data, clip)}
    except InvalidInput:  # another program's request, recorded as it was sent
        return {"role": "unknown", **_content([Text(_pretty(data))], data, clip)}


def _pretty(value: Json) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _system_text(system: Json) -> str:
    """Every wire nests its text under `content`, `parts` or `text`."""
    if isinstance(system, list):
        return "\n\n".join(filter(None, map(_system_text, system)))
    if isinstance(system, dict):
        return _system_text([system.get(key) for key in ("content", "parts", "text")])
    return system if isinstance(system, str) else ""


def _tool_names(tool: Json) -> list[str]:
    """Every wire has a `name` on the tool or inside a wrapper. A provider's own tool may have only a type or a key."""
    if not isinstance(tool, dict):
        return []
    if isinstance(tool.get("name"), str):
        return [tool["name"]]
    inner = [item for value in tool.values() for item in (value if isinstance(value, list) else [value])]
    names = [item["name"] for item in inner if isinstance(item, dict) and isinstance(item.get("name"), str)]
    return names or [str(tool.get("type") or key) for key in list(tool)[:1] if key != "cachePoint"]
