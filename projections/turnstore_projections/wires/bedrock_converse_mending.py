"""Mending a message for Bedrock's Converse API."""

import re

from ..jsonio import Object
from .bedrock_converse_cache import POINT, unmarked
from .fitting import placeholder, search_result_text
from .heads import TOOL_NAMES
from .json_access import obj, objects
from .mending import Mender, fields
from .models import may_be_claude

_IDS = re.compile(r"[A-Za-z0-9_.:-]{1,64}")
_CLAUDE_IDS = re.compile(r"[A-Za-z0-9_-]{1,64}")

MESSAGE_FIELDS = fields("role content")
BLOCK_KINDS = fields(
    "text image document video audio toolUse toolResult reasoningContent citationsContent searchResult guardContent "
    "cachePoint toolAddition toolRemoval"
)
CALL_FIELDS = fields("toolUseId name input type")
RESULT_FIELDS = fields("toolUseId content status type")


def mend(item: Object, mender: Mender) -> None:
    claude = may_be_claude(mender.model)
    ids = _CLAUDE_IDS if claude else _IDS
    mender.keep_fields(item, MESSAGE_FIELDS)
    for block in item["content"]:
        if not BLOCK_KINDS.isdisjoint(block):
            mender.keep_fields(block, BLOCK_KINDS)
        if (call := obj(block.get("toolUse"))) and call.get("type") != "server_tool_use":
            mender.keep_fields(call, CALL_FIELDS)
            mender.fit_id(call, "toolUseId", ids)
            mender.fit_name(call, TOOL_NAMES)
        elif (result := obj(block.get("toolResult"))) and item["role"] == "user":
            mender.keep_fields(result, RESULT_FIELDS)
            mender.fit_id(result, "toolUseId", ids)
            if claude and result.get("status") == "error":
                result["content"] = [_as_text(inner, mender) for inner in objects(result["content"])]
    if not (claude or mender.provider.markers) and any(POINT in block for block in item["content"]):
        item["content"] = unmarked(item["content"])
        mender.note("cache marker")


def _as_text(block: Object, mender: Mender) -> Object:
    """Claude takes only text in an error. Bedrock hands it a json block as text."""
    kind = next(iter(block), "block")
    if kind in ("text", "json"):
        return block
    mender.note(f"{kind[:40]} in an error result")
    return {"text": search_result_text(obj(block[kind])).text if kind == "searchResult" else placeholder(kind)}
