"""Where Anthropic's Messages API takes a cache marker."""

from collections.abc import Iterator

from ..jsonio import Json, Object
from .base import Items, Marks, Path, items_in
from .json_access import is_blank, is_objects, obj, objects, type_of, without
from .markers import Insert, mark_block, mark_string, may_hold

MARKER = "cache_control"
LIMIT = 4
LOOKBACK = 18  # the provider looks back 20 blocks; a little less leaves room for those that it cannot mark
UNMARKABLE = ("thinking", "redacted_thinking", "fallback", "mcp_tool_listing")


def blocks_of(content: Json) -> Items:
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content)


def marker(hour: bool = False) -> Object:
    return {"type": "ephemeral", "ttl": "1h"} if hour else {"type": "ephemeral"}


def marker_paths(holder: Object, path: Path = (), depth: int = 4) -> Iterator[Path]:
    """Yields a message's markers in order. Some blocks hold blocks of their own, but a call's input is the user's."""
    inner = ("content",) if "content" in holder else ("source", "content")
    blocks = holder["content"] if "content" in holder else obj(holder.get("source")).get("content")
    for index, block in enumerate(blocks if depth and isinstance(blocks, list) else ()):
        if isinstance(block, dict):
            if "content" in block or "source" in block:
                yield from marker_paths(block, (*path, *inner, index), depth - 1)
            if block.get(MARKER):
                yield (*path, *inner, index, MARKER)


def unmarked(holder: Object, depth: int = 8) -> Object:
    bare = without(holder, (MARKER,))
    if depth and is_objects(bare.get("content")):
        bare["content"] = [unmarked(block, depth - 1) for block in bare["content"]]
    if depth and "content" in obj(bare.get("source")):
        bare["source"] = unmarked(bare["source"], depth - 1)
    return bare


def with_marked_end(content: Json, hour: bool) -> Items:
    *rest, last = blocks_of(content)
    return [*rest, {**last, MARKER: marker(hour)}]


def without_markers(content: Json) -> Json:
    """Undoes `with_marked_end`. A lone text block is the same as a string."""
    blocks = [without(block, (MARKER,)) for block in blocks_of(content)]
    return blocks[0]["text"] if len(blocks) == 1 and blocks[0].keys() == {"type", "text"} else blocks


def mark_head(body: Object, hour: bool) -> Object:
    """Marks the system prompt, which is cached after the tools, or else the last tool that is not deferred."""
    if body.get("system"):
        return {**body, "system": with_marked_end(body["system"], hour)}
    tools = objects(body.get("tools"))
    last = next((tool for tool in reversed(tools) if not tool.get("defer_loading")), None)
    return {**body, "tools": [{**t, MARKER: marker(hour)} if t is last else t for t in tools]} if last else body


def unmark_head(body: Object) -> Object:
    if body.get("system"):
        return {**body, "system": without_markers(body["system"])}
    return {**body, "tools": [without(tool, (MARKER,)) for tool in body["tools"]]} if body.get("tools") else body


def mark_history(options: Object, earlier: bytes, fresh: bytes, room: int) -> Marks:
    end = obj(options.get(MARKER))
    if not end:
        return Marks()
    if room <= 0:
        return Marks(options={MARKER: None})
    change: Object | None = None
    if b'"cache_control"' in fresh or b'"cache_control"' in earlier:
        lasting = (item for item in items_in(earlier + fresh) if "clear_at" not in item)
        blocks = [block for item in lasting for block in blocks_of(item.get("content"))]
        if next((block for block in reversed(blocks) if type_of(block) not in UNMARKABLE), {}).get(MARKER):
            change, room = {MARKER: None}, room + 1  # the end is marked already, and a second marker must not differ
        end = _marker_before(end, fresh)
    if room < 2 or not earlier or not may_hold(fresh, LOOKBACK):
        return Marks((), change)
    sizes = (len(blocks_of(item.get("content"))) + len(objects(item.get("tool_calls"))) for item in items_in(fresh))
    far = sum(size or 1 for size in sizes) >= LOOKBACK
    return Marks(_mark_end(earlier, {MARKER: end}) if far else (), change)


def mark_message(options: Object, message: bytes, hour: bool) -> list[Insert]:
    """The marker is like the one at the request's end. A request without that one is not to be cached."""
    end = obj(options.get(MARKER))
    return _mark_end(message, {MARKER: {**end, "ttl": "1h"} if hour else end}) if end else []


def _marker_before(end: Object, fresh: bytes) -> Object:
    """The marker for the earlier end. It must last as long as any of the user's that follows it."""
    for item in items_in(fresh):
        for path in marker_paths(item):
            found: Json = item
            for step in path:
                found = found[step]
            if obj(found).get("ttl") == "1h":
                return {**end, "ttl": "1h"}
    return end


def _mark_end(earlier: bytes, fields: Object) -> list[Insert]:
    for index, item in reversed(list(enumerate(items_in(earlier)))):
        content = item.get("content")
        if "clear_at" in item:
            continue
        if isinstance(content, str) and not is_blank(content):
            return mark_string(earlier, (index, "content"), "text", fields)
        for position, block in reversed(list(enumerate(objects(content)))):
            if MARKER in block:
                return []
            if type_of(block) not in UNMARKABLE and not (type_of(block) == "text" and is_blank(block.get("text"))):
                return mark_block(earlier, (index, "content", position), fields)
    return []
