"""OpenAI's Chat Completions, with `reasoning_content` as compatible servers give it."""

import re

from . import compatible, signatures
from .cache import Block, check_markers
from .exchange import halves, matches, need, pieces
from .reply import CREATED

TOOL_NAME = r"[a-zA-Z0-9_-]{1,128}"
_PARTS = {
    "system": {"text"},
    "developer": {"text"},
    "user": {"text", "image_url", "input_audio", "file"},
    "assistant": {"text", "refusal"},
    "tool": {"text"},
    "function": {"text"},
}
_DEAF = re.compile(r"gpt-(?!.*audio)")
_TOOLS_OR_REASONING = re.compile(r"gpt-(5\.[4-6]|6)")
_NOT_ECHOED = {"annotations", "parsed", "parsed_arguments", "index"}
_CACHED_SETTINGS = ("response_format", "reasoning_effort", "verbosity", "service_tier")


def check(request):
    body = request.json
    check_envelope(request)
    need(body.get("messages"), "messages: at least one message is required")
    need(body.get("tools") != [], "tools: empty array")
    need(body.get("stream") or not body.get("stream_options"), "stream_options is only allowed when stream is true")
    for index, tool in enumerate(body.get("tools") or ()):
        if "function" in tool:
            need(matches(TOOL_NAME, tool["function"]["name"]), f"tools[{index}]: invalid tool name")
            compatible.check_schema(request, tool["function"].get("parameters"), f"tools[{index}]")
    reasons = body.get("reasoning_effort") not in (None, "none") and _TOOLS_OR_REASONING.match(request.model)
    need(not (reasons and body.get("tools")), "this model takes function tools with reasoning only on Responses")
    waiting = []
    for index, message in enumerate(body["messages"]):
        where = f"messages[{index}]"
        _check_message(request, message, where)
        if message["role"] == "tool":
            call = message["tool_call_id"]
            need(call in waiting, f"{where}: unexpected tool message for {call!r}")
            waiting.remove(call)
        else:
            need(not waiting, f"{where}: tool calls without a tool message directly after: {waiting}")
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
            need(len(set(waiting)) == len(waiting), f"{where}: tool call ids must be unique in a message")
    need(not waiting, f"tool calls without a tool message directly after: {waiting}")
    compatible.check_chat(request)
    if compatible.is_claude(request):
        check_markers([block.ttl for block in _marked_blocks(body, each_marker=True) if block.ttl])


def check_envelope(request):
    need(request.model, "model: field required")
    need(len(request.json.get("prompt_cache_key") or "") <= 64, "prompt_cache_key: longer than 64 characters")
    compatible.check_envelope(request)


def _check_message(request, message, where):
    model, role, content, calls = request.model, message["role"], message.get("content"), message.get("tool_calls")
    need(role in _PARTS, f"{where}: unexpected role {role!r}")
    need(role in ("user", "assistant") or not model.startswith("o1-mini"), f"{where}: this model takes no {role} role")
    need(calls != [], f"{where}.tool_calls: empty array")
    need(content != [], f"{where}.content: empty array")
    stands_in = role == "assistant" and any(message.get(k) for k in ("tool_calls", "function_call", "refusal", "audio"))
    need(content is not None or stands_in, f"{where}: a message needs content or tool calls")
    need(content is None or isinstance(content, str | list), f"{where}.content: should be a string or an array")
    for part in content if isinstance(content, list) else ():
        need(part["type"] in _PARTS[role], f"{where}: {part['type']} parts are not permitted in {role} messages")
        need(part["type"] != "input_audio" or not _DEAF.match(model), f"{where}: this model takes no audio")
    _check_echo(message, where)
    need((message.get("audio") or {}).keys() <= {"id"}, f"{where}.audio: only its id is accepted as input")
    for call in calls or ():
        need(role == "assistant", f"{where}: tool calls are not permitted in {role} messages")
        need(matches(r"(?s).{1,40}", call["id"]), f"{where}: invalid tool call id {call['id']!r}: 1 to 40 characters")
        _check_echo(call, where)
        need(call.get("type") in ("function", "custom"), f"{where}: a tool call's type is required")
        if "custom" not in call:
            _check_echo(call["function"], where)
            need(matches(TOOL_NAME, call["function"]["name"]), f"{where}: invalid tool name")
            compatible.check_arguments(request, call["function"]["arguments"], where)


def _check_echo(value, where):
    need(_NOT_ECHOED.isdisjoint(value), f"{where}: not accepted as input: {sorted(_NOT_ECHOED & value.keys())}")


def _rendered(item):
    """A lone text part is the same as a string to the model, with or without a breakpoint on it."""
    for key in ("content", "output") if isinstance(item, dict) else ():
        parts = item.get(key)
        if isinstance(parts, list) and len(parts) == 1 and parts[0].get("type") in ("text", "input_text"):
            return {**item, key: parts[0].get("text")}
    return item


def cached(request, cache, settings, items):
    """The longest known prefix under this cache key, item by item. Explicit breakpoints are not simulated."""
    body = request.json
    blocks = [Block([body.get(name) for name in settings], billed=False)]
    blocks += [Block(value) for value in [*(body.get("tools") or ()), *map(_rendered, items)]]
    return cache.implicit((request.wire, request.account, request.model, body.get("prompt_cache_key")), blocks)


def _marked_blocks(body, each_marker=False):
    """The blocks that a gateway hands to Claude. The request's own marker is on the last, or else on one more."""
    parts = [(None, tool) for tool in body.get("tools") or ()]
    for message in body["messages"]:
        content = message.get("content") or []
        content = [{"type": "text", "text": content}] if isinstance(content, str) else content
        parts += [(message["role"], part) for part in [*content, *(message.get("tool_calls") or ())]]

    def life(holder):
        return holder.get("cache_control") and holder["cache_control"].get("ttl", "5m")

    blocks = [
        Block([role, {k: v for k, v in part.items() if k != "cache_control"}], life(part)) for role, part in parts
    ]
    if each_marker:
        return [*blocks, Block(None, life(body))]
    return [*blocks[:-1], blocks[-1]._replace(ttl=life(body) or blocks[-1].ttl)]


def usage(request, cache):
    if compatible.is_claude(request):  # OpenRouter's guide to prompt caching: Claude caches only up to a marker.
        return cache.marked((request.wire, request.account, request.model), _marked_blocks(request.json))
    return cached(request, cache, _CACHED_SETTINGS, request.json["messages"])


def response(request, reply, strict):
    calls = reply.calls_as_far_as_written("call_")
    message = {"role": "assistant", "content": reply.text or (None if calls else "")}
    if reply.say.thinking is not None and (reasoning := compatible.reasoning_field(request)):
        message[reasoning] = reply.say.thinking
    if calls:
        message["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.text}}
            for call in calls
        ]
        _in_the_hosts_form(request, message, reply)
    message |= {"refusal": None, "annotations": []}
    stop = reply.stop(end="stop", calls="tool_calls", length="length", refusal="content_filter")
    return {
        "id": f"chatcmpl-{reply.uid}",
        "object": "chat.completion",
        "created": CREATED,
        "model": request.model,
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": stop}],
        "usage": {
            "prompt_tokens": reply.usage.total,
            "completion_tokens": reply.output_tokens,
            "total_tokens": reply.usage.total + reply.output_tokens,
            "prompt_tokens_details": {"cached_tokens": reply.usage.read, "cache_write_tokens": 0},
            "completion_tokens_details": {"reasoning_tokens": reply.thinking_tokens},
        },
    }


def _in_the_hosts_form(request, message, reply):
    calls, host = message["tool_calls"], compatible.host_of(request)
    for call, given in zip(calls, reply.say.calls, strict=True):
        if compatible.has_mistrals_template(request) and len(given) < 3:
            call["id"] = call["id"][-9:]
    if host == "google":
        calls[0]["extra_content"] = {"google": {"thought_signature": signatures.sign(request)}}
    if host == "deepseek":
        message.setdefault("reasoning_content", "")


def events(request, completion):
    head = {name: completion[name] for name in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    choice = completion["choices"][0]
    for delta in _deltas(choice["message"], request.quirks):
        yield head | {"choices": [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": None}]}
    if "no finish reason" in request.quirks:
        return
    yield head | {"choices": [{"index": 0, "delta": {}, "logprobs": None, "finish_reason": choice["finish_reason"]}]}
    if request.says_true(b"include_usage"):
        yield head | {"choices": [], "usage": completion["usage"]}


def _deltas(message, quirks):
    yield {"role": "assistant", "content": None if message["content"] is None else "", "refusal": None}
    for name in ("reasoning", "reasoning_content", "content"):
        yield from ({name: piece} for piece in pieces(message.get(name) or ""))
    for index, call in enumerate(message.get("tool_calls") or ()):
        yield {"tool_calls": [{"index": index, **call, "function": call["function"] | {"arguments": ""}}]}
        for at, half in enumerate(halves(call["function"]["arguments"])):
            renamed = {"id": f"chunk-{at}"} if "changing ids" in quirks else {}
            yield {"tool_calls": [{"index": index, **renamed, "function": {"arguments": half}}]}


def error(status, message):
    kind = "server_error" if status >= 500 else "rate_limit_error" if status == 429 else "invalid_request_error"
    code = {401: "invalid_api_key", 429: "rate_limit_exceeded"}.get(status)
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}
