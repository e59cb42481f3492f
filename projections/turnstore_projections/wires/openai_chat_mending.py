"""Mending a message for whichever provider speaks Chat Completions."""

import re

from ..jsonio import Object
from .fitting import placeholder
from .json_access import obj, objects
from .mending import UNSIGNED, Mender, fields
from .openai_common import CALLED_NAMES, MARKERS

# Only the server that produced these reads them: compatible servers' reasoning, and the id of a spoken reply.
REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "extra_content", "audio")

_IDS = re.compile(r".{1,40}", re.DOTALL)
_MESSAGE = fields("role content name")
MESSAGE_FIELDS = {
    "assistant": fields("tool_calls function_call refusal audio", _MESSAGE),
    "tool": fields("tool_call_id", _MESSAGE),
    **dict.fromkeys(("user", "system", "developer", "function"), _MESSAGE),
}
PART_FIELDS = {kind: fields(f"type {kind}") for kind in ("text", "image_url", "input_audio", "file", "refusal")}
_CALL = fields("id type function custom")
_FUNCTION = fields("name arguments")
# These pass too, unless the provider is known to refuse them. They are there because somebody meant them for it.
_EXTENSIONS = fields("prefix partial", MARKERS, REASONING_FIELDS)
_WITH_EXTENSIONS = {role: known | _EXTENSIONS for role, known in MESSAGE_FIELDS.items()}
_SIGNED_CALL = fields("extra_content", _CALL, MARKERS)


def mend(item: Object, mender: Mender) -> None:
    role = item["role"]
    _keep_fields(item, mender)
    if mender.provider.text_only and role != "assistant":
        _keep_text(item, mender)
    if role == "tool":
        mender.fit_id(item, "tool_call_id", _IDS)
    if role in ("tool", "function"):
        mender.fit_name(item, CALLED_NAMES)
    elif role == "assistant":
        _mend_calls(item, mender)
    mender.fit_role(item)


def _keep_fields(item: Object, mender: Mender) -> None:
    extras = mender.provider.only_extra_fields
    parts = objects(item.get("content"))
    for part in parts:
        if known := PART_FIELDS.get(part["type"]):
            mender.keep_fields(part, known.union(MARKERS) if extras is None else known)
    if extras is not None:
        nulls = [key for key, value in item.items() if value is None and key != "content"]
        mender.keep_fields(item, MESSAGE_FIELDS[item["role"]].union(extras).difference(nulls), even_echoed=True)
    elif all(part["type"] in PART_FIELDS for part in parts):  # or else the message is in a form that we do not know
        mender.keep_fields(item, _WITH_EXTENSIONS[item["role"]])
    # An empty field does not count as reasoning, so it has not been left out as another model's.
    if not (mender.echoed or mender.provider.needs_reasoning_content):
        for key in [key for key in REASONING_FIELDS if key in item and not item[key]]:
            mender.drop(item, key)


def _keep_text(item: Object, mender: Mender) -> None:
    for part in objects(item.get("content")):
        if (kind := part["type"]) != "text":
            what = kind[:40].removesuffix("_url").removeprefix("input_")
            part.clear()
            part.update(type="text", text=placeholder(what))
            mender.note(what)


def _mend_calls(item: Object, mender: Mender) -> None:
    provider, calls = mender.provider, objects(item.get("tool_calls"))
    closed = provider.only_extra_fields is not None
    for call in calls:
        mender.keep_fields(call, _CALL if closed else _SIGNED_CALL, even_echoed=closed)
        mender.fit_id(call, "id", _IDS)
        if call.get("type") == "custom":
            mender.fit_name(call["custom"], CALLED_NAMES)
            continue
        if call.get("type") != "function":
            call["type"] = "function"
            mender.note("a call's type, written as function")
        _mend_function(call["function"], mender)
    if item.get("function_call"):
        _mend_function(item["function_call"], mender)
    if calls and provider.needs_reasoning_content and not isinstance(item.get("reasoning_content"), str):
        item["reasoning_content"] = ""
        mender.note("the reasoning behind a call, sent empty")
    if calls and provider.needs_signature and not _signature(calls[0]):
        calls[0]["extra_content"] = {"google": {"thought_signature": UNSIGNED}}
        mender.note("a call's signature, sent as a placeholder")


def _mend_function(function: Object, mender: Mender) -> None:
    mender.keep_fields(function, _FUNCTION)
    mender.fit_name(function, CALLED_NAMES)
    mender.fit_arguments(function)


def _signature(call: Object) -> object:
    return obj(obj(call.get("extra_content")).get("google")).get("thought_signature")
