"""Mending an item for whichever provider speaks the Responses API."""

import re

from ..jsonio import Object, dumps
from .fitting import placeholder
from .images import problem_for_openai
from .json_access import objects, string, type_of
from .mending import Mender, fields
from .openai_common import CALLED_NAMES, MARKERS
from .openai_responses_calls import is_call, is_result

_IDS = re.compile(r".{1,64}", re.DOTALL)
# Some servers number the items of each response afresh. A longer id is random, so the history is not searched for it.
_COUNTED_ID = re.compile(r"[a-z]+_\w{1,8}")
_LONGEST_ARGUMENTS = 2**20  # characters
_ITEM = fields("type id status")
_CALL = fields("call_id name namespace caller", _ITEM)
ITEM_FIELDS = {
    "message": fields("role content phase", _ITEM),
    "reasoning": fields("summary content encrypted_content signature format", _ITEM),  # the last two are OpenRouter's
    "function_call": fields("arguments async", _CALL),
    "function_call_output": fields("output", _CALL),
    "custom_tool_call": fields("input async", _CALL),
    "custom_tool_call_output": fields("output", _CALL),
}
PART_FIELDS = {
    "input_text": fields("type text", MARKERS),
    "output_text": fields("type text annotations logprobs"),
    "refusal": fields("type refusal"),
}
_FUNCTIONS = ("function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output")
_ID_PREFIXES = {"message": "msg", "function_call": "fc", "function_call_output": "fc", "custom_tool_call": "ctc"}
# The other items are the provider's own, and gain fields often. These names are never the provider's.
_PRIVATE = ("_", "provider_", "internal_")


def mend(item: Object, mender: Mender) -> None:
    kind = type_of(item) or "message"
    known = ITEM_FIELDS.get(kind) or frozenset(key for key in item if not key.startswith(_PRIVATE))
    mender.keep_fields(item, known)
    for part in objects(item.get("content") or item.get("output")):
        if type_of(part) in PART_FIELDS:
            mender.keep_fields(part, PART_FIELDS[part["type"]])
    if kind == "message":
        mender.fit_role(item)
    if is_call(item) or is_result(item):
        mender.fit_id(item, "call_id", _IDS if kind in _FUNCTIONS else None)
    if kind in _FUNCTIONS:
        mender.fit_name(item, CALLED_NAMES)
    if kind == "function_call":
        mender.fit_arguments(item)
    if mender.provider.openai_limits:
        _fit_openais_limits(item, mender)
    if not mender.echoed and kind in _ID_PREFIXES and item.get("id") is not None:
        prefix = _ID_PREFIXES[kind] if mender.provider.prefixed_item_ids else ""
        if not (string(item["id"]).startswith(prefix) and _IDS.fullmatch(string(item["id"]))):
            mender.drop(item, "id")
    if kind in _ID_PREFIXES and _COUNTED_ID.fullmatch(string(item.get("id"))) and not mender.claim("id", item["id"]):
        mender.drop(item, "id")


def _fit_openais_limits(item: Object, mender: Mender) -> None:
    for part in objects(item.get("content") or item.get("output")):
        if type_of(part) == "input_image" and (problem := problem_for_openai(string(part.get("image_url")))):
            part.clear()
            part.update(type="input_text", text=placeholder(problem))
            mender.note(problem)
    if type_of(item) == "function_call" and len(item["arguments"]) > _LONGEST_ARGUMENTS:
        problem = f"arguments over {_LONGEST_ARGUMENTS} characters"
        item["arguments"] = dumps({"input": placeholder(problem)}).decode()
        mender.note(problem)
