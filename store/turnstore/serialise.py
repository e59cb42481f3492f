"""The library's values as plain JSON: the one form that the CLI's `--json` and the HTTP service both give."""

from base64 import b64encode
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime

from turnstore_projections.jsonio import Json, Object
from turnstore_projections.wires.neutral import Document, Image, Opaque, Part, Text, ToolCall, ToolResult

from . import Branch, Message, Node, Payload, Request, Turn

# These say which attributes of each class its JSON has. Bodies and responses are large, and have calls of their own.
MESSAGE_FACTS = (
    "point", "branch", "turn", "time", "role", "kind", "agent", "wire", "notice", "erased", "through", "usage",
    "stop_reason",
)  # fmt: skip
_FIELDS: dict[type, tuple[str, ...]] = {
    Message: (*MESSAGE_FACTS, "text", "parts", "data"),
    Request: ("id", "branch", "point", "turn", "time", "agent", "wire", "model", "outcome", "error", "usage", "erased"),
    Node: ("id", "parent", "forked_at", "head", "deleted", "helper"),
    Branch: ("id", "conversation", "forked_at", "head", "status", "owner", "metadata", "helper"),
    Turn: ("id", "branch", "token", "wire", "model", "done", "reply", "open_calls"),
    Payload: ("wire", "model", "path", "headers", "omitted", "estimated_tokens"),
}


def fields_of(kind: type) -> tuple[str, ...]:
    """The fields of a class's JSON form, or none if it is not written as an object."""
    if kind in _FIELDS:
        return _FIELDS[kind]
    if is_dataclass(kind):
        return tuple(field.name for field in fields(kind) if not field.name.startswith("_"))
    return getattr(kind, "_fields", ())


def shape(value: object) -> Json:
    """Any value of the library, or a list or dict of them. Times are ISO 8601, and bytes base64.

    A `Node` is one branch without its forks: `shape(list(tree))` is the whole tree, flat, so that any depth will do.
    """
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, Message):
        return {
            **picked(value, (*MESSAGE_FACTS, "text")),
            "parts": list(map(part_shape, value.parts)),
            "data": value.data,
        }
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if isinstance(value, Mapping):
        return {name: shape(item) for name, item in value.items()}
    if names := fields_of(type(value)):
        return picked(value, names)
    if isinstance(value, list | tuple):
        return [shape(item) for item in value]
    raise TypeError(f"A value of type {type(value).__name__} has no JSON shape.")


def picked(value: object, names: tuple[str, ...]) -> Object:
    return {name: shape(getattr(value, name)) for name in names}


def part_shape(part: Part) -> Object:
    """The same on every wire. An attachment gives only its size here: its bytes are in the message's `data`."""
    match part:
        case Text():
            return {"type": "text", "text": part.text}
        case ToolCall():
            return {"type": "tool_call", "id": part.id, "name": part.name, "arguments": part.arguments}
        case ToolResult():
            content = list(map(part_shape, part.content))
            return {"type": "tool_result", **picked(part, ("id", "name", "is_error")), "content": content}
        case Image() | Document():
            size = None if part.data is None else len(part.data)
            return {"type": type(part).__name__.lower(), **picked(part, ("media_type", "url")), "size": size}
        case Opaque():
            return {"type": "opaque", "what": part.what}
