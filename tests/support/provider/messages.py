"""Anthropic's Messages API."""

import json
import re
from itertools import groupby

from . import hosted, signatures
from .cache import Block, check_markers
from .exchange import check_texts, halves, matches, need, pieces
from .schemas import check_fields

TAKES_PREFILL = re.compile(r"claude-(3|\w+-4(-[015]\b|-2025|@))")
_NO_SYSTEM_ROLE = re.compile(r"claude-(3|\w+-4(?!-8))")
_THINKING = ("thinking", "redacted_thinking")
_ONLY_FROM = {"tool_use": "assistant", "tool_result": "user", "image": "user", "document": "user"}
_ONLY_FROM |= dict.fromkeys(_THINKING, "assistant")
_ERRORS = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error"}


def check(request):
    body = request.json
    _check_envelope(request, body)
    _check_tools(body)
    messages = body["messages"]
    for index, message in enumerate(messages):
        _check_message(message, f"messages.{index}")
    turns = _turns(messages)
    _check_roles(turns, request.model, summarises=bool(body.get("compaction")))
    _check_pairing(turns)
    _check_toolsets(turns)
    hosted.check(body, turns)
    _check_tools_are_declared(body, turns)
    _check_compaction(request, messages)
    _check_markers(body)
    _prefix(request, messages)
    _check_open_thinking(request, turns)


def _blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _system(body):
    return _blocks(body.get("system") or [])


def _turns(messages):
    """(index, role, blocks), with neighbours of one role merged as the server merges them."""
    turns = []
    for role, group in groupby(enumerate(messages), lambda pair: pair[1]["role"]):
        run = list(group)
        turns.append((run[0][0], role, [block for _, message in run for block in _blocks(message["content"])]))
    return turns


def _unmarked(block):
    plain = {key: value for key, value in sorted(block.items()) if key != "cache_control" and value is not None}
    if plain.get("type") == "tool_result" and "content" in plain:
        plain["content"] = [_unmarked(inner) for inner in _blocks(plain["content"])]
    return plain


def _check_envelope(request, body):
    if request.platform == "direct":
        need(request.model, "model: field required")
        need("anthropic_version" not in body, "anthropic_version: extra inputs are not permitted")
    else:
        need("anthropic_version" in body, "anthropic_version: field required")
        need("model" not in body, "model: extra inputs are not permitted")
    if request.platform == "bedrock":
        for name in ("stream", "diagnostics", "compaction"):
            need(name not in body, f"{name}: extra inputs are not permitted")
    need(isinstance(body.get("max_tokens"), int), "max_tokens: field required")
    need(body.get("messages"), "messages: at least one message is required")
    need(not (body.get("compaction") and body.get("context_management")), "compaction excludes context_management")
    check_texts(_system(body), "system")


def _check_tools(body):
    tools = body.get("tools") or []
    names = [tool["name"] for tool in tools if "name" in tool]
    need(len(set(names)) == len(names), "tools: tool names must be unique")
    need(not tools or not all(tool.get("defer_loading") for tool in tools), "tools: every tool is deferred")
    for index, tool in enumerate(tools):
        if tool.get("type") in (None, "custom"):
            need(matches(r"[a-zA-Z0-9_-]{1,128}", tool.get("name")), f"tools.{index}.name: invalid tool name")
            need(isinstance(tool.get("input_schema"), dict), f"tools.{index}.input_schema: field required")
            check_schema(tool["input_schema"], f"tools.{index}")
        need(not (tool.get("defer_loading") and tool.get("cache_control")), "a deferred tool takes no cache marker")


def check_schema(schema, where):
    """See github.com/anomalyco/opencode/issues/38616, and for if and then, which pass, kenn-io/kata/pull/365."""
    need(schema.keys().isdisjoint({"oneOf", "allOf", "anyOf"}), f"{where}: no oneOf, allOf or anyOf at the top level")


def _check_message(message, where):
    role = message["role"]
    need(role in ("user", "assistant", "system"), f"{where}: unexpected role {role!r}")
    extra = message.keys() - {"role", "content"}
    need(role == "system" or not extra, f"{where}: extra inputs are not permitted: {sorted(extra)}")
    need(message["content"] or extra, f"{where}: all messages must have non-empty content")
    blocks = _blocks(message["content"])
    _check_blocks(blocks, role, where)
    need(not (message.get("clear_at") and any(map(_marker, blocks))), f"{where}: clear_at takes no cache marker")


def _check_blocks(blocks, role, where):
    check_texts(blocks, where)
    for index, block in enumerate(blocks):
        _check_block(block, role, f"{where}.content.{index}")
        check_fields("anthropic", block, f"{where}.content.{index}")


def _check_block(block, role, where):
    kind = block["type"]
    need(_ONLY_FROM.get(kind, role) == role, f"{where}: {kind} blocks are not permitted in {role} messages")
    if kind == "text":
        need("text" in block, f"{where}.text: field required")
        need("parsed_output" not in block, f"{where}.parsed_output: extra inputs are not permitted")
    elif kind == "tool_use":
        need(matches(r"[a-zA-Z0-9_-]+", block["id"]), f"{where}: invalid tool_use id {block['id']!r}")
        need(matches(r"[a-zA-Z0-9_-]{1,200}", block["name"]), f"{where}: invalid tool name")
        need(isinstance(block["input"], dict), f"{where}.input: should be an object")
    elif kind == "tool_result":
        content = block.get("content")
        need(content != [], f"{where}: tool_result content must be non-empty")
        need(content or not block.get("is_error"), f"{where}: an error result must be non-empty")
        need(not ("status" in block and "is_error" in block), f"{where}: status excludes is_error")
        # anthropic.lib.tools._toolsets._sanitize has this rule.
        only_text = all(inner["type"] == "text" for inner in _blocks(content or []))
        need(only_text or not block.get("is_error"), f"{where}: all content must be text if is_error is true")
        _check_blocks(content if isinstance(content, list) else (), role, where)
    elif kind == "compaction":
        need(role != "system", f"{where}: compaction blocks are not permitted in system messages")
        need(block.get("content") != "", f"{where}: a summary must be non-empty")
    elif kind in _THINKING:
        need(block.get("signature") or block.get("data"), f"{where}: thinking needs its signature")
        need(not block.get("cache_control"), f"{where}: thinking takes no cache marker")
        need("estimated_tokens" not in block, f"{where}.estimated_tokens: extra inputs are not permitted")


def _is_server_tool(block):
    return block["type"].endswith(("_tool_use", "_tool_result"))


def _check_roles(turns, model, summarises):
    for at, (index, role, blocks) in enumerate(turns):
        if role == "system":
            where = f"messages.{index}: a system message"
            need(not _NO_SYSTEM_ROLE.search(model), f"{where} is not supported by this model")
            need(at > 0, f"{where} cannot come first")
            _, earlier_role, earlier = turns[at - 1]
            need(earlier_role == "user" or _is_server_tool(earlier[-1]), f"{where} must follow a user turn")
            need(at + 1 == len(turns) or turns[at + 1][1] == "assistant", f"{where} must be last or precede a reply")
        elif role == "assistant":
            need(blocks[-1]["type"] not in _THINKING, f"messages.{index}: the final block cannot be thinking")
    _, role, blocks = turns[-1]
    if role == "assistant" and not summarises:  # The SDK's tool runner asks for a summary after a final reply.
        resumes = _is_server_tool(blocks[-1]) or blocks[-1]["type"] == "compaction"
        need(resumes or TAKES_PREFILL.search(model), "no prefill: the conversation must end with a user message")


def _check_pairing(turns):
    seen, running, waiting = set(), set(), []
    for index, _, blocks in turns:
        where = f"messages.{index}"
        results = [block for block in blocks if block["type"] == "tool_result"]
        for result in results:
            call = result["tool_use_id"]
            need(call in waiting or call in running, f"{where}: unexpected tool_result for {call!r}")
            waiting = [other for other in waiting if other != call]
            (running.add if result.get("status") == "running" else running.discard)(call)
        need(not waiting, f"{where}: tool_use ids without a tool_result immediately after: {waiting}")
        need(blocks[: len(results)] == results, f"{where}: tool_result blocks must come before other blocks")
        for call in (block["id"] for block in blocks if block["type"] == "tool_use"):
            need(call not in seen, f"{where}: tool_use ids must be unique: {call!r}")
            seen.add(call)
            waiting.append(call)
    need(not waiting, f"tool_use ids without a tool_result immediately after: {waiting}")


def _check_toolsets(turns):
    blocks = [block for _, _, content in turns for block in content]
    families = {block["id"]: block.get("toolset_name") for block in blocks if block["type"] == "tool_use"}
    for result in (block for block in blocks if block["type"] == "tool_result"):
        family = families[result["tool_use_id"]]
        need(result.get("toolset_name") == family, f"a tool_result's toolset_name must be its call's, {family!r}")
        states = [inner for inner in _blocks(result.get("content") or []) if inner["type"] == "browser_state"]
        room = family == "browser" and not result.get("is_error")
        need(len(states) <= room, "browser_state goes once in a browser toolset's result that is not an error")


def _check_tools_are_declared(body, turns):
    tools, blocks = body.get("tools") or (), [block for _, _, content in turns for block in content]
    results = [block for block in blocks if block["type"] == "tool_result"]
    can_wait = any(tool.get("type") == "wait_20261101" for tool in tools)
    need(can_wait or all(r.get("status") != "running" for r in results), "a running result needs the wait tool")
    if all("name" in tool for tool in tools):  # pydantic_ai.models.anthropic has this rule
        names = {tool["name"] for tool in tools}
        for block in blocks:
            change, content = block.get("tool") or {}, block.get("content") or []
            names |= {change["definition"].get("name")} if "definition" in change else set()
            inside = content.get("tool_references", ()) if isinstance(content, dict) else _blocks(content)
            for reference in (found for found in [change, *inside] if found.get("type") == "tool_reference"):
                need(reference.get("tool_name", reference.get("name")) in names, "reference to an undeclared tool")


def _check_compaction(request, messages):
    blocks = [block for message in messages for block in _blocks(message["content"])]
    found = [(at, block) for at, block in enumerate(blocks) if block["type"] == "compaction"]
    for at, block in found:
        if block.get("signature"):
            need(at == 0 and len(found) == 1, "a signed compaction block must be first, and the only one")
            signatures.verify(block["signature"], "compaction", request, block["content"], ignore=("model",))


def _check_open_thinking(request, turns):
    """With a manual budget, the thinking behind the calls being answered must come back if it is still valid."""
    if (request.json.get("thinking") or {}).get("type") != "enabled" or len(turns) < 2:
        return
    index, _, blocks = turns[-2]
    ids = [block["id"] for block in blocks if block["type"] == "tool_use"]
    if ids and not any(block["type"] in _THINKING for block in blocks):
        tag = _prefix(request, request.json["messages"][:index]).tag()
        need(tag not in ids[0], f"messages.{index}: the thinking behind an open tool call must be kept")


def _marker(block):
    marker = block.get("cache_control")
    need(not marker or marker.get("type") == "ephemeral", "a cache marker's type must be ephemeral")
    return marker and marker.get("ttl", "5m")


def _markers(block):
    inner = block.get("content") if block.get("type") == "tool_result" else None
    return [ttl for part in [*(inner if isinstance(inner, list) else ()), block] if (ttl := _marker(part))]


def _check_markers(body):
    content = [block for message in body["messages"] for block in _blocks(message["content"])]
    marked = [*(body.get("tools") or ()), *_system(body), *content, body]
    check_markers([ttl for block in marked for ttl in _markers(block)])
    last, top = _marker(content[-1]), _marker(body)
    need(not (last and top) or last == top, "the top-level cache marker's ttl differs from the last block's")


def _prefix(request, messages):
    """Checks each signature against what precedes it, and returns what a new one would be bound to."""
    body = request.json
    tools = [_unmarked(tool) for tool in body.get("tools") or () if not tool.get("defer_loading")]
    prefix = signatures.Prefix(request, [_unmarked(block) for block in _system(body)], tools)
    binding = (body.get("thinking") or {}).get("block_binding") or {}
    bound = binding.get("prefix_mismatch_behavior") != "drop_block"
    for index, message in enumerate(messages):
        for block in _blocks(message["content"]):
            if block["type"] in _THINKING:
                signature = block.get("signature") or block["data"]
                prefix.add_thinking(block.get("thinking"), signature, f"messages.{index}", bound=bound)
                continue
            if block["type"] == "compaction" and block.get("content"):  # the server ignores all that precedes it
                prefix.restart(block.get("signature"))
            prefix.add(message["role"], _unmarked(block))
    return prefix


def usage(request, cache):
    body = request.json

    def block(value, role=None, joined=False):
        return Block([role, _unmarked(value)], (_markers(value) or [None])[-1], joined)

    blocks = [block(value) for value in [*(body.get("tools") or ()), *_system(body)]]
    blocks.append(Block([body.get(name) for name in ("tool_choice", "thinking", "output_config")], None, True, False))
    for _, role, content in _turns(body["messages"]):
        previous = None
        for value in content:
            in_run = value["type"] == previous and previous in ("tool_use", "tool_result")
            blocks.append(block(value, role, in_run and request.platform != "bedrock"))
            previous = value["type"]
    if ttl := _marker(body):
        blocks[-1] = blocks[-1]._replace(ttl=ttl)
    return cache.marked((request.wire, request.account, request.model), blocks)


def response(request, reply, strict):
    say, used, content = reply.say, reply.usage, []
    on_demand = strict and say.compaction is not None and "compaction" in request.json
    if say.compaction is not None:
        content.append({"type": "compaction", "content": say.compaction})
    if on_demand:
        content[0]["signature"] = signatures.sign(request, say.compaction)
    else:
        content += map(
            hosted.result, hosted.pending(_turns(request.json["messages"])) if strict and not content else ()
        )
        content += _said(request, reply, content, strict)
    stop = reply.stop(end="end_turn", calls="tool_use", length="max_tokens", refusal="refusal")
    return {
        "model": request.model,
        "id": f"msg_{reply.uid}",
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": "compaction" if on_demand else stop,
        "stop_sequence": None,
        **({"container": {"id": hosted.CONTAINER, "expires_at": "2030-01-01T00:00:00Z"}} if say.from_code else {}),
        "usage": {
            "input_tokens": used.uncached,
            "cache_creation_input_tokens": used.written,
            "cache_read_input_tokens": used.read,
            "cache_creation": {f"ephemeral_{t}_input_tokens": used.written * (t == used.ttl) for t in ("5m", "1h")},
            "output_tokens": reply.output_tokens,
            "service_tier": "standard",
        },
    }


def _said(request, reply, opening, strict):
    thinking, tag, content = reply.say.thinking, "", []
    if thinking is not None:
        signature = "unchecked"
        if strict:
            earlier = [*request.json["messages"], {"role": "assistant", "content": opening}]
            prefix = _prefix(request, earlier)
            signature, tag = prefix.sign(thinking), prefix.tag()
        content.append({"type": "thinking", "thinking": thinking, "signature": signature})
    if reply.text:
        content.append({"type": "text", "text": reply.text})
    extra = {"toolset_name": reply.say.toolset} if reply.say.toolset else {}
    if reply.say.from_code:
        content.append(hosted.call(reply.uid))
        extra["caller"] = {"type": hosted.CODE_CALLER, "tool_id": content[-1]["id"]}
    calls = reply.calls(f"toolu_{tag}")
    return content + [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments, **extra} for c in calls]


def events(request, message):
    opening = message | {"content": [], "stop_reason": None, "usage": message["usage"] | {"output_tokens": 1}}
    container = {"container": opening.pop("container")} if "container" in opening else {}
    yield {"type": "message_start", "message": opening}
    for index, block in enumerate(message["content"]):
        empty, deltas = _deltas(block)
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for delta in deltas:
            if delta["type"] == "thinking_delta" and "token estimates" in request.quirks:
                delta = delta | {"estimated_tokens": 16}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    counts = {name: count for name, count in message["usage"].items() if name.endswith("_tokens")}
    delta = {"stop_reason": message["stop_reason"], "stop_sequence": None, **container}
    yield {"type": "message_delta", "delta": delta, "usage": counts}
    yield {"type": "message_stop"}


def _deltas(block):
    """How the block's fields start out, and the deltas that fill them."""
    match block:
        case {"type": "text", "text": text}:
            return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(text)]
        case {"type": "thinking", "thinking": text, "signature": signature}:
            deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(text)]
            return {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": signature}]
        case {"type": "tool_use", "input": arguments}:
            parts = ["", *halves(json.dumps(arguments, ensure_ascii=False))] if arguments else [""]
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": part} for part in parts]
        case {"type": "compaction", "content": summary} if "signature" not in block:
            return {"content": None}, [{"type": "compaction_delta", "content": summary}]
    return {}, []


def error(status, message):
    kind = _ERRORS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}, "request_id": "req_test"}
