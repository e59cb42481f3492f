"""A branch for a person to read: its messages, what lies at one of its points, and its conversation's tree."""

from collections.abc import Sequence
from contextlib import suppress

from turnstore_projections.format import events as ev
from turnstore_projections.history.preview import preview_of
from turnstore_projections.jsonio import Object
from turnstore_projections.wires.neutral import Part, ToolResult

from ... import Branch, CorruptLog, Message, Node, NotFound, Store
from ...frontends import excluded_points, requests_answered, undone_points
from ...serialise import MESSAGE_FACTS, picked, shape
from .parts import CallNames, content

_NAMED = 60  # So many branches around the one asked for get their opening words, since each costs several reads.
_OPENING = 3  # A fork's opening words are sought among so many of its first messages.
_BYTES = 64 * 1024
_TITLE = 300  # characters


def message_outline(message: Message, clip: int, query: str = "", parts: Sequence[Part] | None = None) -> Object:
    """A message with no text longer than `clip`."""
    return {
        **picked(message, MESSAGE_FACTS),
        "delivered": bool(message.event.traits & ev.DELIVERED),
        **content(message.role, message.parts if parts is None else parts, message.data, clip, query),
    }


def transcript_outline(branch: Branch, messages: Sequence[Message], clip: int, query: str = "") -> list[Object]:
    """Consecutive messages of a transcript, oldest first, each with the `request` that it answers."""
    names, excluded = CallNames(), excluded_points(branch)
    callers: dict[str, int] = {}  # by each call's id, the point of the latest message that made it
    earlier = _calls_before(branch, messages)
    outlines = []
    for message, request in zip([*earlier, *messages], requests_answered(branch, [*earlier, *messages]), strict=True):
        parts = names.given_to(message.parts)
        callers |= {call[0]: message.point for call in message.event.calls or ()}
        goes_with = {callers.get(part.id) for part in parts if isinstance(part, ToolResult)}
        if message.point >= messages[0].point:
            facts = {"request": request, "excluded": not excluded.isdisjoint({message.point, *goes_with})}
            outlines.append({**message_outline(message, clip, query, parts), **facts})
    return outlines


def _calls_before(branch: Branch, messages: Sequence[Message]) -> list[Message]:
    """Where messages have results before any call, those from the last message with calls up to the first of them."""
    first = next((message for message in messages if message.role in ("assistant", "tool")), None)
    earlier: list[Message] = []
    cursor = messages[0].point if first and first.role == "tool" else None
    while cursor is not None:
        page = branch.transcript(limit=16, cursor=cursor, reverse=True, max_bytes=_BYTES)
        for message in page:
            earlier.append(message)
            if message.role == "assistant":
                return earlier[::-1]
        cursor = page.cursor
    return []


def point_outline(branch: Branch, point: int, clip: int, query: str) -> Object:
    """What lies at a point, even if the transcript does not have it. `topic` is None past the head."""
    event = next(iter(branch.events(limit=1, cursor=point - 1, inherited=True)), None)
    topic = event and event.topic
    undone = next((points for points in undone_points(branch) if point in points), None)
    message = branch.message(point) if topic == "message" else None
    requests = branch.requests(limit=1, cursor=point - 1, inherited=True) if topic == "request" else []
    return {
        "point": point,
        "head": branch.head,
        "topic": topic,
        "rewind": undone and {"point": undone.stop, "to": undone.start - 1},
        "in_transcript": bool(message and not undone and ev.in_transcript(message.event)),
        "message": message and transcript_outline(branch, [message], clip, query)[0],
        "request": shape(requests[0]) if requests else None,
    }


def tree_outline(store: Store, id: str) -> list[Object]:
    """Every branch, each before its forks. Those near `id` have a `title` and an `opening` to be known by."""
    nodes = list(store.tree(id))
    at = next((index for index, node in enumerate(nodes) if node.id == id), 0)
    start = max(at - _NAMED // 2, 0)
    near = {nodes[0].id, nodes[at].parent, *(node.id for node in nodes[start : start + _NAMED])}
    return [{**shape(node), **(_names(store, node) if node.id in near else {})} for node in nodes]


def _names(store: Store, node: Node) -> Object:
    """A deleted or damaged branch has none, and must not keep the tree from showing."""
    with suppress(NotFound, CorruptLog):
        branch = store.branch(node.id)
        first = branch.transcript(limit=_OPENING, cursor=node.forked_at, max_bytes=_BYTES)
        said = (preview_of(message.text) for message in first if message.kind == "message" and not message.erased)
        title = branch.metadata.get("title")
        return {"title": title[:_TITLE] if isinstance(title, str) else None, "opening": next(filter(None, said), None)}
    return {}
