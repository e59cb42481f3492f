"""Keeps the calls of Anthropic's own tools paired with their results.

Such a call waits while the caller answers calls of its own, so its result comes in a later reply. A turn that is left
there has a call with no result, and an edit can leave a result with no call. The provider refuses both.
"""

from ..jsonio import Object
from .anthropic_cache import blocks_of
from .base import Items, items_in
from .json_access import string, type_of
from .neutral import Role

_TOOL_SEARCH = "tool_search_tool_regex"


def bridge(waiting: dict[str, str], role: Role, message: bytes) -> Items:
    """What must stand before a message. `waiting` has the tool of each call with no result yet, and is kept current."""
    blocks: Items = []
    if role == "assistant" and (b'_tool_use"' in message or b'_tool_result"' in message):
        for block in _blocks_in(message):
            kind = type_of(block)
            if kind.endswith("_tool_use"):
                waiting[string(block.get("id"))] = "mcp" if kind == "mcp_tool_use" else string(block.get("name"))
            elif kind.endswith("_tool_result") and waiting.pop(string(block.get("tool_use_id")), None) is None:
                blocks.append(_call_for(block))
    elif role == "user" and waiting:
        blocks = [_failure_of(call_id, tool) for call_id, tool in waiting.items()]
        waiting.clear()
    return [{"role": "assistant", "content": blocks}] if blocks else []


def _blocks_in(message: bytes) -> Items:
    return [block for item in items_in(message) for block in blocks_of(item.get("content"))]


def _failure_of(call_id: str, tool: str) -> Object:
    """The result that the provider itself gives where the tool could not be run."""
    if tool == "mcp":
        return {"type": "mcp_tool_result", "tool_use_id": call_id, "content": "unavailable", "is_error": True}
    kind = "tool_search_tool_result" if tool.startswith("tool_search") else f"{tool}_tool_result"
    return {"type": kind, "tool_use_id": call_id, "content": {"type": f"{kind}_error", "error_code": "unavailable"}}


def _call_for(result: Object) -> Object:
    tool = result["type"].removesuffix("_tool_result")
    call: Object = {"id": result.get("tool_use_id"), "input": {}}
    if tool == "mcp":
        return {"type": "mcp_tool_use", **call, "name": "removed", "server_name": "removed"}
    return {"type": "server_tool_use", **call, "name": _TOOL_SEARCH if tool == "tool_search" else tool}
