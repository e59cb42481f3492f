"""A message's parts for a person to read: laid out, the same on every wire, and of a bounded size.

JSON that a model or a user wrote is given as text, since a browser would round its big integers.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import orjson

from turnstore_projections.catalogue import words
from turnstore_projections.jsonio import Json, Object, dumps_unlimited
from turnstore_projections.wires.neutral import Opaque, Part, Text, ToolCall, ToolResult

from ...serialise import part_shape
from .markdown import markdown_tree

TEXTS = 8  # A message gives at most so many times `clip` characters in all.
_PART = 50  # A part counts for so many characters besides its text, so that a million empty ones are cut too.
_OLD_TEXT = re.compile("old_?(str|string|text)", re.IGNORECASE)  # Coding agents' edit tools name it in these ways.


def content(role: str, parts: Sequence[Part], data: Json, clip: int, query: str = "") -> Object:
    """`clipped` says whether anything was cut. `marks` has the words of `query`, as the parts spell them."""
    scissors, raw = Scissors(clip, query), pretty(data)
    shown = list(_parts(parts, scissors, markdown=role == "assistant"))
    return {
        "parts": shown,
        "clipped": scissors.used,
        "marks": sorted(scissors.marks),
        "raw": raw[:clip],
        "raw_clipped": len(raw) > clip,
    }


def pretty(value: Json) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


class CallNames:
    """Names each result after its call, for the wires whose results have only an id. Ids may repeat."""

    def __init__(self) -> None:
        self._unanswered: dict[str, list[str]] = {}  # by id, the names in the latest message that used it

    def given_to(self, parts: Sequence[Part]) -> list[Part]:
        """Give it each message's parts in turn."""
        calls = [part for part in parts if isinstance(part, ToolCall)]
        self._unanswered |= {call.id: [] for call in calls}
        for call in calls:
            self._unanswered[call.id].append(call.name)
        return [self._named(part) if isinstance(part, ToolResult) else part for part in parts]

    def _named(self, result: ToolResult) -> ToolResult:
        names = self._unanswered.get(result.id)
        name = names.pop(0) if names else ""
        return replace(result, name=result.name or name)


class Scissors:
    """Cuts texts to `clip` characters: from the start, or else around a query's words where those lie further on."""

    def __init__(self, clip: int, query: str = "") -> None:
        self.clip, self.room, self.used = clip, clip * TEXTS, False
        self.sought, self.marks = words.sought(query), set[str]()
        self.seeking = bool(self.sought)  # The query's longest word has yet to be found.

    def cut(self, text: str) -> str:
        spans = words.first_spans(text, self.sought) if self.sought else {}
        self.marks.update(text[first:last] for first, last in spans.values())
        first, last = next(iter(spans.values()), (0, 0))
        start = max(first - self.clip // 4, 0) if last > self.clip else 0
        kept = text[start : start + self.clip]
        self.seeking = self.seeking and self.sought[0] not in spans
        self.room -= len(kept)
        self.used |= len(kept) < len(text)
        return f"…{kept}" if start else kept

    def admits(self, text: str) -> bool:
        """Whether to show one more part, with this text. The one that a query found is shown even without room."""
        admitted = self.room > 0 or (self.seeking and self.sought[0] in words.first_spans(text, self.sought))
        self.room -= _PART
        self.used |= not admitted
        return admitted


def _parts(parts: Sequence[Part], scissors: Scissors, markdown: bool = False) -> Iterator[Object]:
    for part in parts:
        if scissors.admits(words.searchable([part]) if scissors.seeking else ""):
            yield _part(part, scissors, markdown)


def _part(part: Part, scissors: Scissors, markdown: bool) -> Object:
    match part:
        case Text():
            return {"type": "text", **_prose(part.text, scissors, markdown)}
        case ToolCall():
            given = part.arguments if isinstance(part.arguments, str) else dumps_unlimited(part.arguments).decode()
            return {"type": "tool_call", **_naming(part, scissors), "content": _fields(given, scissors)}
        case ToolResult():
            inner = [
                shown
                for piece in part.content
                for shown in (_fields(piece.text, scissors) if isinstance(piece, Text) else _parts([piece], scissors))
            ]
            return {"type": "tool_result", **_naming(part, scissors), "is_error": part.is_error, "content": inner}
        case Opaque():
            return {"type": "opaque", "what": part.what[: scissors.clip], **_prose(part.text, scissors, markdown)}
    return {
        name: value[: scissors.clip] if name == "url" and value else value for name, value in part_shape(part).items()
    }


def _prose(whole: str, scissors: Scissors, markdown: bool) -> Object:
    """Markdown cannot be read from the middle of a text."""
    text = scissors.cut(whole)
    return {"text": text, "markdown": markdown_tree(text) if markdown and whole.startswith(text) else None}


def _naming(part: ToolCall | ToolResult, scissors: Scissors) -> Object:
    return {"id": part.id[: scissors.clip], "name": scissors.cut(part.name)}


def _fields(text: str, scissors: Scissors) -> list[Object]:
    return [
        {"type": "field", "name": name[: scissors.clip], "text": scissors.cut(value)}
        for name, value in _laid_out(text)
        if scissors.admits(value)
    ]


def _laid_out(text: str) -> list[tuple[str, str]]:
    """A tool's arguments or result as named texts. What is not a JSON object or array stays as it is."""
    if text.lstrip().startswith(("{", "[")):
        with suppress(ValueError, TypeError, RecursionError):
            # A fragment is written out as it was read, so no number is rounded.
            value = json.loads(text, parse_int=orjson.Fragment, parse_float=orjson.Fragment)
            return list(_split("", value))
    return [("", text)]


def _split(path: str, value: Json) -> Iterator[tuple[str, str]]:
    """JSON is indented, except that code and edits are taken out of it, to show with their own line breaks."""
    if isinstance(value, str):
        yield path, value.encode().decode()  # This raises for a lone surrogate, which no reply can carry.
    elif not _holds_code(value):
        yield path, orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _split(f"{path}.{key}" if path else key, inner)
    else:
        for index, inner in enumerate(value):
            yield from _split(f"{path}[{index}]", inner)


def _holds_code(value: Json) -> bool:
    if isinstance(value, dict):
        return any(map(_OLD_TEXT.fullmatch, value)) or any(map(_holds_code, value.values()))
    return any(map(_holds_code, value)) if isinstance(value, list) else isinstance(value, str) and "\n" in value
