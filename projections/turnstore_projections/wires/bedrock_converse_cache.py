"""Where Bedrock takes a cache point. That depends on the model's family, and most families refuse any."""

from ..jsonio import Json, Object, dumps
from .base import Items, items_in
from .json_access import obj, objects
from .markers import Insert, span

POINT = "cachePoint"
LIMIT = 4
LOOKBACK = 18  # "about 20" blocks


def unmarked(blocks: list[Json]) -> Items:
    return [block for block in blocks if POINT not in block]


def mark_head(family: str, body: Object, hour: bool) -> Object:
    """Marks the system prompt, which is cached after the tools. Only Claude takes a point among the tools."""
    point = _point(hour and family == "claude")
    if body.get("system"):
        return {**body, "system": [*body["system"], point]} if _may_precede(family, body["system"][-1], True) else body
    if family == "claude" and (config := body.get("toolConfig")):
        return {**body, "toolConfig": {**config, "tools": [*config["tools"], point]}}
    return body


def unmark_head(body: Object) -> Object:
    if body.get("system"):
        return {**body, "system": unmarked(body["system"])}
    config = body.get("toolConfig")
    return {**body, "toolConfig": {**config, "tools": unmarked(config["tools"])}} if config else body


def mark_history(family: str, earlier: bytes, fresh: bytes, room: int) -> list[Insert]:
    if not family or room <= 0:
        return []
    if not fresh:
        earlier, fresh = b"", earlier
    items = items_in(fresh)
    inserts = [(len(earlier) + at, text) for at, text in _mark_end(family, items, fresh, _point())]
    blocks = [block for item in items for block in objects(item.get("content"))]
    marked = bool(inserts) or any(POINT in block for block in blocks)
    if earlier and room > len(inserts) and (len(blocks) >= LOOKBACK or not marked):
        hour = any(obj(block.get(POINT)).get("ttl") == "1h" for block in blocks)  # longer lives must come first
        inserts = _mark_end(family, items_in(earlier), earlier, _point(hour and family == "claude")) + inserts
    return inserts


def mark_message(family: str, message: bytes, hour: bool) -> list[Insert]:
    return _mark_end(family, items_in(message), message, _point(hour)) if family == "claude" else []


def _point(hour: bool = False) -> Object:
    return {POINT: {"type": "default", "ttl": "1h"} if hour else {"type": "default"}}


def _mark_end(family: str, items: Items, data: bytes, point: Object) -> list[Insert]:
    """A point at the last place that takes one, unless the user's own is there or later."""
    for index in reversed(range(len(items))):
        blocks = objects(items[index].get("content"))
        for position in reversed(range(len(blocks))):
            if POINT in blocks[position]:
                return []
            if _may_precede(family, blocks[position], position == len(blocks) - 1):
                return [(span(data, (index, "content", position))[1], f",{dumps(point).decode()}")]
    return []


def _may_precede(family: str, block: Object, last: bool) -> bool:
    if family == "nova":
        return "text" in block
    # A point inside a message changes how Claude's documents are rendered, and the next request would not have it.
    if not last or "reasoningContent" in block or "video" in block:
        return False
    document = obj(block.get("document"))
    return not document or document.get("format") == "pdf" or bool(obj(document.get("citations")).get("enabled"))
