"""Mending a message for whichever provider speaks Chat Completions."""

import re

from ..jsonio import Object, dumps
from .fitting import placeholder
from .images import problem_for_openai
from .json_access import obj, objects, string
from .mending import UNSIGNED, Mender, fields
from .openai_common import CALLED_NAMES, MARKERS
from .providers import OPENAI_MOST_CALLS

# Only the server that produced these reads them: compatible servers' reasoning, and the id of a spoken reply.
REASONING_FIELDS = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "extra_content", "audio")

_IDS = re.compile(r".{1,40}", re.DOTALL)
_NOT_IN_A_NAME = re.compile(r"[\s<|\\/>]")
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
_EXTRA_CALLS = f"calls after the first {OPENAI_MOST_CALLS} of a message, sent as text"


def mend(item: Object, mender: Mender) -> None:
    role = item["role"]
    _keep_fields(item, mender)
    if role != "assistant":
        _fit_files(item, mender)
    if role in ("tool", "function"):
        mender.fit_name(item, CALLED_NAMES)
    elif "name" in item:
        _fit_speaker(item, mender)
    if role == "tool":
        position = mender.fit_id(item, "tool_call_id", _IDS)
        if mender.provider.openai_limits and position >= OPENAI_MOST_CALLS:
            _write_result_as_text(item, position, mender)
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
    if not mender.echoed and mender.provider.least_reasoning is None:
        for key in [key for key in REASONING_FIELDS if key in item and not item[key]]:
            mender.drop(item, key)


def _fit_files(item: Object, mender: Mender) -> None:
    for part in objects(item.get("content")):
        kind, problem = part["type"], ""
        if mender.provider.text_only and kind != "text":
            problem = kind[:40].removesuffix("_url").removeprefix("input_")
        elif mender.provider.openai_limits and kind == "image_url":
            problem = problem_for_openai(string(obj(part.get("image_url")).get("url")))
        if problem:
            part.clear()
            part.update(type="text", text=placeholder(problem))
            mender.note(problem)


def _fit_speaker(item: Object, mender: Mender) -> None:
    provider, name = mender.provider, string(item["name"])
    if not provider.speaker_names or (provider.openai_limits and item["name"] == ""):
        mender.drop(item, "name")
    elif provider.openai_limits and _NOT_IN_A_NAME.search(name):
        item["name"] = _NOT_IN_A_NAME.sub("_", name)
        mender.note(f"the name {name[:80]!r}, written as {item['name'][:80]}")


def _write_result_as_text(item: Object, position: int, mender: Mender) -> None:
    """The store sorts the results that it built by call, so this one follows all that are still sent as results."""
    content = [{"type": "text", "text": f"[Call {position + 1} returned:]"}, *_parts(item.get("content"))]
    item.clear()
    item.update(role="user", content=content)
    mender.note(_EXTRA_CALLS)


def _write_extra_calls_as_text(item: Object, calls: list[Object], mender: Mender) -> None:
    extra = enumerate(calls[OPENAI_MOST_CALLS:], OPENAI_MOST_CALLS + 1)
    lines = (f"[Call {number}: {dumps(call[call['type']]).decode()}]" for number, call in extra)
    item["content"] = [*_parts(item.get("content")), {"type": "text", "text": "\n".join(lines)}]
    item["tool_calls"] = calls[:OPENAI_MOST_CALLS]
    mender.note(_EXTRA_CALLS)


def _parts(content: object) -> list[Object]:
    return [{"type": "text", "text": content}] if isinstance(content, str) and content else objects(content)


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
    if provider.openai_limits and len(calls) > OPENAI_MOST_CALLS:
        _write_extra_calls_as_text(item, calls, mender)
    least, reasoning = provider.least_reasoning, item.get("reasoning_content")
    if calls and least is not None and not (isinstance(reasoning, str) and len(reasoning) >= len(least)):
        item["reasoning_content"] = least
        mender.note("the reasoning behind a call, sent empty")
    if calls and item.get("content") == "" and not provider.empty_text_with_calls:
        mender.drop(item, "content")
    if calls and provider.needs_signature and not _signature(calls[0]):
        calls[0]["extra_content"] = {"google": {"thought_signature": UNSIGNED}}
        mender.note("a call's signature, sent as a placeholder")


def _mend_function(function: Object, mender: Mender) -> None:
    mender.keep_fields(function, _FUNCTION)
    mender.fit_name(function, CALLED_NAMES)
    mender.fit_arguments(function)


def _signature(call: Object) -> object:
    return obj(obj(call.get("extra_content")).get("google")).get("thought_signature")
