"""A request for a person to read: its own bytes taken apart, the same on every wire, and what came of it."""

import json
from collections.abc import Iterator
from hashlib import sha256

from turnstore_projections.format import events as ev
from turnstore_projections.jsonio import Json, Object, dumps_unlimited, loads
from turnstore_projections.wires import wire_named
from turnstore_projections.wires.base import Items, Wire
from turnstore_projections.wires.json_access import obj, objects, string, without
from turnstore_projections.wires.neutral import Part, Text

from ... import Branch, InvalidInput, Message, Request, Store
from ...frontends import undone_points
from ...serialise import shape
from .branches import message_outline
from .parts import TEXTS, CallNames, Scissors, content, pretty


def request_outline(store: Store, id: str, *, limit: int, cursor: int | None, clip: int) -> Object:
    """Its head, `limit` messages from the index `cursor` or else its last, and its reply.

    `fingerprints` has one for every message, blind to cache markers, so that two requests can be lined up.
    """
    request = store.replay(id)
    wire, body, response = wire_named(request.wire), request.body, request.response
    head, history = wire.split(loads(body))
    messages = wire.group(history)
    start = max(len(messages) - limit, 0) if cursor is None else cursor
    scissors = Scissors(clip * TEXTS)
    return {
        "request": {**shape(request), "error": request.error and request.error[: scissors.clip]},
        "payload": shape(request.payload),
        "estimated": bool(obj(response).get("estimated_usage")),
        "size": len(body),
        "sha256": sha256(body).hexdigest(),
        "system": scissors.cut(_system_text(head.system)),
        "tools": [_tool_outline(tool, scissors) for given in head.tools for tool in _declarations(given)],
        "settings": scissors.cut(pretty({"model": head.model or request.model, **head.params})),
        "clipped": scissors.used,
        "fingerprints": [_fingerprint(dumps_unlimited(list(map(wire.unmarked, items)))) for items in messages],
        "items": list(_page(wire, messages, range(start, min(start + limit, len(messages))), clip)),
        "reply": request.reply and message_outline(request.reply, clip),
        "response": None if request.reply or response is None else pretty(response)[: scissors.clip],
        **_surroundings(store, request, clip),
    }


def _fingerprint(data: bytes) -> str:
    return sha256(data).hexdigest()[:12]


def _page(wire: Wire, messages: list[Items], indexes: range, clip: int) -> Iterator[Object]:
    """Reading starts at the last reply before the page, since results at the page's edge answer its calls."""
    if not indexes:
        return
    replies = (index for index in reversed(range(indexes.start)) if _read(wire, messages[index])[0] == "assistant")
    names = CallNames()
    for index in range(next(replies, indexes.start), indexes.stop):
        role, parts = _read(wire, items := messages[index])
        parts = names.given_to(parts)
        if index in indexes:
            yield {"index": index, "role": role, **content(role, parts, items[0] if len(items) == 1 else items, clip)}


def _read(wire: Wire, items: Items) -> tuple[str, list[Part]]:
    try:
        return wire.inspect(items).role, wire.read(items)
    except InvalidInput:  # It is another program's request, recorded as it was sent.
        return "unknown", [Text(pretty(items[0] if len(items) == 1 else items))]


def _surroundings(store: Store, request: Request, clip: int) -> Object:
    """What only the request's branch can say, unless that has been deleted."""
    if store.status(request.branch) != "live":
        return {"rewound": False, "turn_inputs": []}
    branch = store.branch(request.branch)
    return {
        "rewound": any(request.point in points for points in undone_points(branch)),
        "turn_inputs": [message_outline(message, clip) for message in _turn_inputs(branch, request)],
    }


def _turn_inputs(branch: Branch, request: Request) -> list[Message]:
    """The turn's context, and the queued input that it had taken in. A reminder is stored again for each request."""
    events = branch.events(cursor=request.turn, limit=request.point - request.turn) if request.turn else []
    said = (event for event in events if event.topic == "message")
    points = [event.point for event in said if event.data["kind"] == "context" or event.data["traits"] & ev.DELIVERED]
    return list({(message.time, message.event.data): message for message in map(branch.message, points)}.values())


def _system_text(system: Json) -> str:
    """Every wire nests its text under `content`, `parts` or `text`."""
    if isinstance(system, list):
        return "\n\n".join(filter(None, map(_system_text, system)))
    if isinstance(system, dict):
        return _system_text([system.get(key) for key in ("content", "parts", "text")])
    return string(system)


def _declarations(tool: Json) -> list[Object]:
    """Gemini declares all its functions in one tool, and Bedrock lists a cache marker as if it were one."""
    tool = without(obj(tool), ("cachePoint",))
    lists = ("functionDeclarations", "function_declarations")
    return [*(inner for key in lists for inner in objects(tool.get(key))), *filter(None, [without(tool, lists)])]


def _tool_outline(tool: Object, scissors: Scissors) -> Object:
    """Both fingerprints are blind to a cache marker, and `meaning` is blind to the order of keys too."""
    # Every wire has a `name` on the tool or inside a wrapper. A provider's own tool may have only a type or a key.
    names = (string(obj(inner).get("name")) for inner in (tool, *tool.values()))
    name = next(filter(None, names), "") or string(tool.get("type")) or next(iter(tool))
    unmarked = without(tool, ("cache_control",))
    return {
        "name": scissors.cut(name),
        "definition": scissors.cut(pretty(tool)),
        "fingerprint": _fingerprint(json.dumps(unmarked).encode()),
        "meaning": _fingerprint(json.dumps(unmarked, sort_keys=True).encode()),
    }
