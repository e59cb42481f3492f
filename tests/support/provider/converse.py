"""Bedrock's Converse API. A model that is not named as another maker's is taken to be Claude."""

import json
import re

from . import signatures
from .cache import LOOKBACK, Block, check_markers
from .exchange import check_texts, halves, matches, need, pieces
from .messages import TAKES_PREFILL, check_schema

_OTHER_MAKERS = re.compile(
    r"amazon\.|minimax\.|meta\.|mistral\.|qwen\.|openai\.|moonshot|deepseek\.|cohere\.|zai\.|writer\."
)
_TOOL_NAME = r"[a-zA-Z0-9_-]{1,64}"
_DOCUMENT_NAME = r"(?!.*\s\s)[a-zA-Z0-9_\s()\[\]-]{1,200}"
_ONLY_FROM = {"toolUse": "assistant", "reasoningContent": "assistant"}
_ONLY_FROM |= dict.fromkeys(("toolResult", "image", "document", "video"), "user")
_OTHER_BLOCKS = {"text", "audio", "citationsContent", "searchResult", "guardContent", "cachePoint"}


def _is_claude(model):
    return not _OTHER_MAKERS.search(model)


def _tools(body):
    return (body.get("toolConfig") or {}).get("tools") or []


def _unmarked(blocks):
    return [block for block in blocks if "cachePoint" not in block]


def _each(blocks, kind):
    return [block[kind] for block in blocks if kind in block]


def check(request):
    body, model = request.json, request.model or ""
    need("modelId" not in body and "stream" not in body, "modelId and stream belong in the URL")
    messages = body.get("messages")
    need(messages, "messages: at least one message is required")
    check_texts(body.get("system") or (), "system")
    for index, message in enumerate(messages):
        _check_message(message, model, f"messages.{index}")
    content = [block for message in messages for block in message["content"]]
    names = [document["name"] for document in _each(content, "document")]
    need(len(set(names)) == len(names), "messages cannot contain duplicate document names")
    _check_tools(body, content)
    for spec in _each(_tools(body), "toolSpec") if _is_claude(model) else ():
        check_schema(spec["inputSchema"]["json"], "toolConfig")
    _check_pairing(messages)
    _check_roles([message["role"] for message in messages], model)
    _check_markers([_tools(body), body.get("system") or [], *(message["content"] for message in messages)], model)
    _prefix(request)


def _check_roles(roles, model):
    need(roles[0] == "user", "a conversation must start with a user message")
    for index in range(1, len(roles)):
        need(roles[index] != roles[index - 1], f"messages.{index}: roles must alternate between user and assistant")
    takes_prefill = "amazon.nova" in model or TAKES_PREFILL.search(model)
    need(roles[-1] == "user" or takes_prefill, "no prefill: the conversation must end with a user message")


def _check_tools(body, content):
    names = [spec["name"] for spec in _each(_tools(body), "toolSpec")]
    need("toolConfig" not in body or _unmarked(_tools(body)), "toolConfig needs at least one tool")
    need(_tools(body) or not _each(content, "toolUse"), "toolConfig must be defined when using toolUse and toolResult")
    need(all(matches(_TOOL_NAME, name) for name in names), "toolConfig: invalid tool name")
    need(len(set(names)) == len(names), "toolConfig: tool names must be unique")
    need(all(spec.get("description") != "" for spec in _each(_tools(body), "toolSpec")), "empty tool description")
    choice = (body.get("toolConfig") or {}).get("toolChoice") or {}
    need(choice.keys() <= {"auto", "any", "tool"}, "toolChoice must be auto, any or tool")


def _check_message(message, model, where):
    role, content = message["role"], message["content"]
    need(role in ("user", "assistant"), f"{where}: unexpected role {role!r}")
    need(message.keys() == {"role", "content"}, f"{where}: extra inputs are not permitted")
    need(isinstance(content, list) and _unmarked(content), f"{where}: content must be a non-empty array")
    check_texts(content, where)
    for index, block in enumerate(_without_server_tools(content)):
        _check_block(block, role, model, f"{where}.content.{index}")
    kinds = {kind for block in _without_server_tools(content) for kind in block} - {"cachePoint"}
    need("document" not in kinds or "text" in kinds, f"{where}: a document needs a text block beside it")
    if "toolResult" in kinds:
        need("meta." not in model or len(kinds) == 1, f"{where}: this model takes tool results alone in their turn")
        beside = kinds & {"document", "video"}
        need(not (beside and _is_claude(model)), f"{where}: no document or video beside tool results")
    ends_in_thought = "reasoningContent" in _unmarked(content)[-1]
    need(not (ends_in_thought and _is_claude(model)), f"{where}: the final block cannot be thinking")


def _check_block(block, role, model, where):
    need(len(block) == 1, f"{where}: a block has exactly one key")
    [(kind, value)] = block.items()
    need(kind in _ONLY_FROM or kind in _OTHER_BLOCKS, f"{where}: unknown block {kind!r}")
    need(_ONLY_FROM.get(kind, role) == role, f"{where}: {kind} blocks are not permitted in {role} messages")
    if kind in ("toolUse", "toolResult"):
        need(matches(r"[a-zA-Z0-9_.:-]{1,64}", value["toolUseId"]), f"{where}: invalid toolUseId")
    for inner in value["content"] if kind == "toolResult" else [block]:
        _check_media(inner, model, where, in_result=kind == "toolResult")
    if kind == "document":
        need(matches(_DOCUMENT_NAME, value["name"]), f"{where}: invalid document name {value['name']!r}")
    elif kind == "toolUse":
        need(matches(_TOOL_NAME, value["name"]), f"{where}: invalid tool name")
        need(isinstance(value["input"], dict), f"{where}.input: should be an object")
        need("" not in value["input"], f"{where}.input: blank key")
    elif kind == "toolResult":
        texts, values = _each(value["content"], "text"), _each(value["content"], "json")
        need(all(isinstance(found, dict) for found in values), f"{where}: a json result should be an object")
        filled = value["content"] and all(text.strip() for text in texts)
        need(filled or value.get("status") != "error", f"{where}: an error result must be non-empty")
        check_texts(value["content"], where)
        only_text = len(texts) + len(values) == len(value["content"])
        need(only_text or value.get("status") != "error" or not _is_claude(model), f"{where}: an error must be text")
    elif kind == "reasoningContent" and "reasoningText" in value:
        signed = bool(value["reasoningText"].get("signature"))
        need(signed or not _is_claude(model), f"{where}: thinking needs its signature")
        need(not signed or _is_claude(model), f"{where}: this model takes no signature")


def _check_media(block, model, where, in_result):
    need(not ("video" in block and _is_claude(model)), f"{where}: this model takes no video")
    for kind in block.keys() & {"image", "document", "video"}:
        is_refused = kind == "image" if _is_claude(model) else in_result and kind != "image"
        need(not (is_refused and "s3Location" in block[kind]["source"]), f"{where}: this model takes no S3 file here")


def _without_server_tools(content):
    """The server's own tools are called and answered within one assistant message."""
    own = [call["toolUseId"] for call in _each(content, "toolUse") if call.get("type") == "server_tool_use"]
    return [b for b in content if (b.get("toolUse") or b.get("toolResult") or {}).get("toolUseId") not in own]


def _check_pairing(messages):
    seen, waiting = set(), []
    for index, message in enumerate(messages):
        where, content = f"messages.{index}", _without_server_tools(_unmarked(message["content"]))
        results = [result["toolUseId"] for result in _each(content, "toolResult")]
        for call in results:
            need(call in waiting, f"{where}: unexpected toolResult for {call!r}")
            waiting.remove(call)
        need(not waiting, f"{where}: toolUse ids without a toolResult immediately after: {waiting}")
        first = all("toolResult" in block for block in content[: len(results)])
        need(first, f"{where}: toolResult blocks must come before other blocks")
        for call in _each(content, "toolUse"):
            need(call["toolUseId"] not in seen, f"{where}: toolUse ids must be unique: {call['toolUseId']!r}")
            seen.add(call["toolUseId"])
            waiting.append(call["toolUseId"])
    need(not waiting, f"toolUse ids without a toolResult immediately after: {waiting}")


def _check_markers(arrays, model):
    ttls = []
    for blocks in arrays:
        for at, block in enumerate(blocks):
            if "cachePoint" in block:
                _check_marker(block["cachePoint"], blocks[at - 1] if at else None, model)
                ttls.append(block["cachePoint"].get("ttl", "5m"))
    check_markers(ttls)


def _check_marker(point, before, model):
    need(point.get("type") == "default", "a cache marker's type must be default")
    need(before and "cachePoint" not in before, "a cache marker has nothing before it to cache")
    need("reasoningContent" not in before, "thinking takes no cache marker")
    if re.search(r"amazon\.nova-(pro|lite|micro|2-lite)-v1", model):
        need("text" in before and "ttl" not in point, "on Nova a cache marker follows text and has no ttl")
    else:
        need(_is_claude(model), "this model takes no cache marker")
        document = before.get("document")
        is_cacheable = not document or document.get("format") == "pdf" or document.get("citations", {}).get("enabled")
        need(is_cacheable, "a cache marker cannot follow a document that is not a PDF")


def _prefix(request):
    """Checks each signature against what precedes it, and returns what a new one would be bound to."""
    body = request.json
    prefix = signatures.Prefix(request, _unmarked(body.get("system") or ()), _unmarked(_tools(body)))
    for index, message in enumerate(body["messages"]):
        for block in _unmarked(message["content"]):
            if "reasoningContent" not in block:
                prefix.add(message["role"], block)
            elif (thought := block["reasoningContent"].get("reasoningText")) and thought.get("signature"):
                prefix.add_thinking(thought["text"], thought["signature"], f"messages.{index}")
    return prefix


def usage(request, cache):
    body, blocks = request.json, []

    def add(values, role=None):
        for value in values:
            if "cachePoint" in value:
                blocks[-1] = blocks[-1]._replace(ttl=value["cachePoint"].get("ttl", "5m"))
            else:
                blocks.append(Block([role, value]))

    add([*_tools(body), *(body.get("system") or ())])
    settings = [(body.get("toolConfig") or {}).get("toolChoice"), body.get("additionalModelRequestFields")]
    blocks.append(Block([*settings, body.get("outputConfig")], joined=True, billed=False))
    for message in body["messages"]:
        add(message["content"], message["role"])
    lookback = 1 if "amazon.nova" in request.model else LOOKBACK  # Nova reads an entry only at its own position.
    return cache.marked((request.wire, request.account, request.model), blocks, lookback)


def response(request, reply, strict):
    thinking, used, content = reply.say.thinking, reply.usage, []
    if thinking is not None:
        thought = {"text": thinking}
        if _is_claude(request.model or ""):
            thought["signature"] = _prefix(request).sign(thinking) if strict else "unchecked"
        content.append({"reasoningContent": {"reasoningText": thought}})
    if reply.text:
        content.append({"text": reply.text})
    content += [{"toolUse": {"toolUseId": c.id, "name": c.name, "input": c.arguments}} for c in reply.calls("tooluse_")]
    return {
        "metrics": {"latencyMs": 1},
        "output": {"message": {"role": "assistant", "content": content}},
        "stopReason": reply.stop(end="end_turn", calls="tool_use", length="max_tokens", refusal="content_filtered"),
        "usage": {
            "inputTokens": used.uncached,
            "outputTokens": reply.output_tokens,
            "totalTokens": used.total + reply.output_tokens,
            "cacheReadInputTokens": used.read,
            "cacheWriteInputTokens": used.written,
        },
    }


def events(request, whole):
    """Each is {name: fields}, as boto3 yields them."""
    yield {"messageStart": {"role": "assistant"}}
    for index, block in enumerate(whole["output"]["message"]["content"]):
        place = {"contentBlockIndex": index}
        if call := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": call["toolUseId"], "name": call["name"]}}
            yield {"contentBlockStart": place | {"start": start}}
        yield from ({"contentBlockDelta": place | {"delta": delta}} for delta in _deltas(block))
        yield {"contentBlockStop": place}
    yield {"messageStop": {"stopReason": whole["stopReason"]}}
    yield {"metadata": {"usage": whole["usage"], "metrics": whole["metrics"]}}


def _deltas(block):
    if "text" in block:
        return [{"text": piece} for piece in pieces(block["text"])]
    if "toolUse" in block:
        arguments = block["toolUse"]["input"]
        parts = halves(json.dumps(arguments, ensure_ascii=False)) if arguments else [""]
        return [{"toolUse": {"input": part}} for part in parts]
    thought = block["reasoningContent"]["reasoningText"]
    deltas = [{"text": piece} for piece in pieces(thought["text"]) or [""]]
    deltas += [{"signature": thought["signature"]}] if "signature" in thought else []
    return [{"reasoningContent": delta} for delta in deltas]


def error(status, message):
    return {"message": message}
