"""Where Bedrock takes a cache point. That depends on the model's family, and most families refuse any."""

from ..jsonio import Json, Object, dumps
from .base import Items
from .json_access import obj, objects
from .markers import Insert, parse_items, span
from .models import claude_version

POINT = "cachePoint"
LIMIT = 4
LOOKBACK = 18  # "about 20" blocks


def unmarked(blocks: list[Json]) -> Items:
    return [block for block in blocks if POINT not in block]


def mark_history(model: str, earlier: bytes, fresh: bytes, room: int) -> list[Insert]:
    family = _family(model)
    if not family or room <= 0:
        return []
    if not fresh:
        earlier, fresh = b"", earlier
    items = parse_items(fresh)
    inserts = [(len(earlier) + at, text) for at, text in _mark_end(family, items, fresh, _point())]
    blocks = [block for item in items for block in objects(item.get("content"))]
    marked = bool(inserts) or any(POINT in block for block in blocks)
    if earlier and room > len(inserts) and (len(blocks) >= LOOKBACK or not marked):
        hour = any(obj(block.get(POINT)).get("ttl") == "1h" for block in blocks)  # longer lives must come first
        inserts = _mark_end(family, parse_items(earlier), earlier, _point(hour and family == "claude")) + inserts
    return inserts


def _point(hour: bool = False) -> Object:
    return {POINT: {"type": "default", "ttl": "1h"} if hour else {"type": "default"}}


def _family(model: str) -> str | None:
    if "amazon.nova-" in model:
        return "nova"
    version = claude_version(model)
    return "claude" if version and (version >= (3, 7) or "claude-3-5-haiku" in model) else None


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
