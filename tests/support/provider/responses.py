"""OpenAI's Responses API. It stores nothing, so what a stored response would supply is taken on trust."""

import re

from . import chat, compatible, signatures
from .exchange import halves, matches, need, pieces
from .reply import CREATED
from .schemas import check_fields

error = chat.error

_ID_PREFIXES = {"message": "msg", "function_call": "fc", "reasoning": "rs", "tool_search_call": "tsc", "program": "pg"}
_CALLS = ("function_call", "custom_tool_call")
_OUTPUTS = tuple(f"{kind}_output" for kind in _CALLS)
_FROM_CODEX = "internal_chat_message_metadata_passthrough"  # Codex sends this to OpenAI, though the SDK lacks it.
_NOT_ECHOED = {"created_by", "parsed", "parsed_arguments"}
_INPUT_PARTS = {"input_text", "input_image", "input_file", "input_audio", "input_video"}
_PARTS = {"assistant": {"output_text", "refusal"}} | dict.fromkeys(("user", "system", "developer"), _INPUT_PARTS)
_CACHED_SETTINGS = ("text", "reasoning", "service_tier")
_REASONED = re.compile(r"[a-z]+_(tsr[0-9a-f]+)_\d+")  # the id of an item of ours names the reasoning that led to it


def _items(body):
    given = body.get("input") or []
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


def _kind(item):
    return item.get("type") or ("message" if "role" in item else "item_reference")


def check(request):
    body = request.json
    chat.check_envelope(request)
    items = _items(body)
    continues = body.get("previous_response_id") or body.get("conversation")
    need(items or continues or body.get("prompt"), "input: at least one item is required")
    for index, tool in enumerate(body.get("tools") or ()):
        need(tool["type"] != "function" or matches(chat.TOOL_NAME, tool["name"]), f"tools[{index}]: invalid tool name")
        compatible.check_schema(request, tool["type"] == "function" and tool.get("parameters"), f"tools[{index}]")
    ids = set()
    for index, item in enumerate(items):
        where = f"input[{index}]"
        _check_item(request, item, where)
        if _kind(item) == "reasoning":
            _check_reasoning(body, item, items[index + 1] if index + 1 < len(items) else None, where)
        if name := item.get("id"):
            need(name not in ids, f"{where}: duplicate item found with id {name!r}")
            reasoned = _REASONED.fullmatch(name)
            need(not reasoned or f"rs_{reasoned[1]}" in ids, f"{where}: provided without its required reasoning item")
            ids.add(name)
    _check_pairing(items, continues)
    _check_callers(items)
    _check_namespaces(body, items)


def _check_item(request, item, where):
    kind = _kind(item)
    parts = [part for name in ("content", "output") if isinstance(item.get(name), list) for part in item[name]]
    for value in (item, *parts):
        need(not (value.get("file_data") or "").startswith("data:audio/"), f"{where}: a file cannot be audio")
        need(_NOT_ECHOED.isdisjoint(value), f"{where}: not accepted as input: {sorted(_NOT_ECHOED & value.keys())}")
    if kind in ("message", *_CALLS, *_OUTPUTS):
        public = {name: value for name, value in item.items() if name != _FROM_CODEX}
        check_fields("openai-responses", {"type": kind, **public}, where)
    if item.get("id") is not None and kind in _ID_PREFIXES:
        need(matches(_ID_PREFIXES[kind] + r"[\w-]{1,62}", item["id"]), f"{where}: invalid id for a {kind} item")
    if kind == "message":
        role = item["role"]
        need(role in _PARTS, f"{where}: unexpected role {role!r}")
        compatible.check_role(request, role, where)
        need(isinstance(item.get("content"), str | list), f"{where}: a message needs content")
        for part in parts:
            need(part["type"] in _PARTS[role], f"{where}: {part['type']} parts are not permitted in {role} messages")
    elif kind in _CALLS + _OUTPUTS:
        need(matches(r"(?s).{1,64}", item["call_id"]), f"{where}: invalid call_id: 1 to 64 characters")
    if kind == "function_call":
        need(matches(chat.TOOL_NAME, item["name"]), f"{where}: invalid tool name")
        compatible.check_arguments(request, item["arguments"], where)
    elif kind in _OUTPUTS:
        need(isinstance(item["output"], str | list), f"{where}: output should be a string or an array")
        need(all(part["type"] in _INPUT_PARTS for part in parts), f"{where}: an output takes only input parts")
    elif item.get("encrypted_content"):
        ignore = ["model"] * (kind == "compaction") + ["content"] * (not item.get("id"))
        signatures.verify(item["encrypted_content"], where, request, item.get("id"), ignore=ignore)


def _check_reasoning(body, item, follower, where):
    need("status" not in item, f"{where}: not accepted as input: status")
    need(isinstance(item.get("summary"), list), f"{where}.summary: field required")
    need(item.get("encrypted_content") or body.get("store") is not False, f"{where}: not found, since store is false")
    follows = follower and follower.get("role", "assistant") == "assistant" and _kind(follower) not in _OUTPUTS
    if follows and (name := item.get("id")):
        if follower.get("id"):
            follows = not name.startswith("rs_tsr") or follower["id"].endswith(name[2:] + "_0")
        else:  # a server that stored the reasoning looks for its follower by id
            follows = body.get("store") is False
    need(follows, f"{where}: reasoning was provided without its required following item")


def _check_pairing(items, continues):
    waiting = []
    searches = {item.get("call_id") for item in items if _kind(item) == "tool_search_call"}
    for index, item in enumerate(items):
        if _kind(item) in _CALLS:
            need(item["call_id"] not in waiting, f"input[{index}]: two open calls share the id {item['call_id']!r}")
            waiting.append(item["call_id"])
        elif _kind(item) in _OUTPUTS and item["call_id"] in waiting:
            waiting.remove(item["call_id"])
        elif _kind(item) in _OUTPUTS:
            need(
                continues or item["call_id"] in searches,
                f"input[{index}]: no tool call found for the output {item['call_id']!r}",
            )
    background = {item.get("call_id") for item in items if item.get("async") is True}
    waiting = [id for id in waiting if id not in background]
    need(not waiting, f"no tool output found for the calls {waiting}")


def _check_callers(items):
    """A program waits on the calls that it made, and finds their outputs by `caller`."""
    callers = {item["call_id"]: _program(item) for item in items if _kind(item) in _CALLS}
    for output in (item for item in items if _kind(item) in _OUTPUTS and item["call_id"] in callers):
        need(
            _program(output) == callers[output["call_id"]], f"the output {output['call_id']!r} needs its call's caller"
        )
    ended = {item["call_id"] for item in items if _kind(item) == "program_output"}
    for program in (item["call_id"] for item in items if _kind(item) == "program"):
        need(program in ended or program in callers.values(), f"no output found for the program {program!r}")


def _program(item):
    return (item.get("caller") or {}).get("caller_id")


def _check_namespaces(body, items):
    deferred = {tool.get("name") for tool in body.get("tools") or () if tool.get("defer_loading")}
    for call in (item for item in items if _kind(item) == "function_call" and item["name"] in deferred):
        need(call.get("namespace"), f"the call to the deferred tool {call['name']!r} needs its namespace")


def usage(request, cache):
    instructions = request.json.get("instructions")
    return chat.cached(request, cache, _CACHED_SETTINGS, [instructions] * bool(instructions) + _items(request.json))


def _output(request, reply):
    say, opening, said = reply.say, [], []
    stem = reply.uid if say.thinking is None else f"tsr{reply.uid}"

    def sealed(name, kind):
        return {"id": name, "type": kind, "encrypted_content": signatures.sign(request, name)}

    if "settings" in say.quirks:
        opening.append({"id": f"cfg_{reply.uid}", "type": "configuration_update", "reasoning": {"effort": "low"}})
    if say.compaction is not None:
        opening.append(sealed(f"cmp_{reply.uid}", "compaction"))
    if say.thinking is not None:
        summary = [{"type": "summary_text", "text": say.thinking}] if say.thinking else []
        opening.append(sealed(f"rs_{stem}", "reasoning") | {"summary": summary})
        if request.platform == "azure" and b"reasoning.encrypted_content" not in request.body:
            del opening[-1]["encrypted_content"]  # Only OpenAI itself sends it unasked.
    if reply.text:
        part = {"type": "output_text", "annotations": [], "logprobs": [], "text": reply.text}
        said.append({"type": "message", "status": "completed", "content": [part], "role": "assistant"})
    caller = {"caller": {"type": "program", "caller_id": f"prog_{reply.uid}"}} if say.from_code else {}
    if caller:
        said.append({"type": "program", "call_id": f"prog_{reply.uid}", "code": "go()", "fingerprint": "f"})
    for call in reply.calls_as_far_as_written("call_"):
        fields = {"arguments": call.text, "call_id": call.id, "name": call.name, **caller}
        said.append({"type": "function_call", "status": "completed", **fields})
    if say.calls and say.stop == "length":
        said[-1]["status"] = "incomplete"
    return opening + [{"id": f"{_ID_PREFIXES[item['type']]}_{stem}_{at}", **item} for at, item in enumerate(said)]


def response(request, reply, strict):
    stop = reply.stop(end=None, calls=None, length="max_output_tokens", refusal="content_filter")
    return {
        "id": f"resp_{reply.uid}",
        "object": "response",
        "created_at": CREATED,
        "status": "incomplete" if stop else "completed",
        "error": None,
        "incomplete_details": stop and {"reason": stop},
        "model": request.model,
        "output": _output(request, reply),
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": reply.usage.total,
            "input_tokens_details": {"cached_tokens": reply.usage.read, "cache_write_tokens": 0},
            "output_tokens": reply.output_tokens,
            "output_tokens_details": {"reasoning_tokens": reply.thinking_tokens},
            "total_tokens": reply.usage.total + reply.output_tokens,
        },
    }


def events(request, whole):
    for number, (name, fields) in enumerate(_events(whole)):
        yield {"type": f"response.{name}", **fields, "sequence_number": number}


def _events(whole):
    opening = whole | {"status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield "created", {"response": opening}
    yield "in_progress", {"response": opening}
    for index, item in enumerate(whole["output"]):
        empty = {"status": "in_progress", "content": [], "summary": [], "arguments": "", "encrypted_content": "tsig"}
        started = {name: empty.get(name, value) for name, value in item.items()}
        yield "output_item.added", {"output_index": index, "item": started}
        for name, fields in _item_events(item):
            yield name, {"item_id": item["id"], "output_index": index, **fields}
        yield "output_item.done", {"output_index": index, "item": item}
    yield whole["status"], {"response": whole}


def _item_events(item):
    for at, part in enumerate(item.get("summary") or ()):
        yield from _part_events(part, "reasoning_summary_part", "reasoning_summary_text", {"summary_index": at}, {})
    for at, part in enumerate(item.get("content") or ()):
        yield from _part_events(part, "content_part", "output_text", {"content_index": at}, {"logprobs": []})
    if item["type"] == "function_call":
        yield from (("function_call_arguments.delta", {"delta": half}) for half in halves(item["arguments"]))
        yield "function_call_arguments.done", {"name": item["name"], "arguments": item["arguments"]}


def _part_events(part, part_event, text_event, place, extra):
    yield f"{part_event}.added", place | {"part": part | {"text": ""}}
    yield from ((f"{text_event}.delta", place | extra | {"delta": piece}) for piece in pieces(part["text"]))
    yield f"{text_event}.done", place | extra | {"text": part["text"]}
    yield f"{part_event}.done", place | {"part": part}
