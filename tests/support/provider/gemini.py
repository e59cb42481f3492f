"""Gemini's generateContent, by the stricter of the Gemini API's and Vertex's rules."""

import re

from . import signatures
from .cache import Block
from .exchange import halves, matches, need, pieces
from .schemas import check_fields

_UNSIGNED_MODELS = re.compile(r"gemini-[12]\.")
_TOOL_NAME = r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"
_DATA = {"text", "inlineData", "fileData", "functionCall", "functionResponse"}
_DATA |= {"executableCode", "codeExecutionResult", "toolCall", "toolResponse"}
_STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED"}


def _camel(value):
    """The server reads a field's name in either spelling."""
    return {
        re.sub(r"_(.)", lambda found: found[1].upper(), name) if "_" in name else name: field
        for name, field in value.items()
        if field is not None
    }


def _each(parts, kind):
    return [part[kind] for part in parts if kind in part]


def check(request):
    body = _camel(request.json)
    need(body.get("contents"), "contents: at least one message is required")
    need("stream" not in body, "stream belongs in the URL")
    pinned = body.keys() & {"systemInstruction", "tools", "toolConfig"}
    need(not (pinned and "cachedContent" in body), f"cachedContent excludes {sorted(pinned)}")
    need(body.get("systemInstruction", {"parts": True})["parts"], "systemInstruction: parts must be non-empty")
    tools = [body["tools"]] if isinstance(body.get("tools"), dict) else body.get("tools", ())
    names = [found["name"] for tool in tools for found in _camel(tool).get("functionDeclarations", ())]
    need(all(matches(_TOOL_NAME, name) for name in names), "tools: invalid tool name")
    need(len(set(names)) == len(names), "tools: tool names must be unique")
    turns = [_checked_turn(request, content, f"contents[{at}]") for at, content in enumerate(body["contents"])]
    _check_pairing(turns)
    if token := body.get("continuationToken"):  # It resumes the very request that gave it.
        signatures.verify(token, "continuationToken", request, body["contents"])
    need(turns[-1][0] == "user", "the conversation must end with a user message")
    if not _UNSIGNED_MODELS.search(request.model or ""):
        _check_current_turn_is_signed(turns)


def _checked_turn(request, content, where):
    role, parts = content.get("role", "user"), [_camel(part) for part in content.get("parts") or ()]
    need(role in ("user", "model"), f"{where}: unexpected role {role!r}")
    need(content.keys() <= {"role", "parts"}, f"{where}: extra inputs are not permitted")
    need(parts, f"{where}: parts must be non-empty")
    need(any(part != {"text": ""} for part in parts), f"{where}: text must be non-empty")
    for part in parts:
        signature = part.get("thoughtSignature")
        need(len(_DATA & part.keys()) == 1 or (signature and _DATA.isdisjoint(part)), f"{where}: one datum a part")
        check_fields("gemini", part, where)
        if signature:
            signatures.verify(signature, where, request, _signed_content(part))
    for call in _each(parts, "functionCall"):
        need(role == "model", f"{where}: function calls are not permitted in user messages")
        need(matches(_TOOL_NAME, call.get("name")), f"{where}: invalid tool name")
        need(isinstance(call.get("args", {}), dict), f"{where}: args should be an object")
    for result in _each(parts, "functionResponse"):
        need(role == "user", f"{where}: function responses are not permitted in model messages")
        need(matches(_TOOL_NAME, result.get("name")), f"{where}: invalid tool name")
        need(isinstance(result.get("response"), dict), f"{where}: response should be an object")
        need(result.get("parts") or not _has_reference(result["response"]), f"{where}: $ref names no part")
    return role, parts


def _signed_content(part):
    """A signature belongs on the call that it came on. Streams part text from its signature, so text is not bound."""
    return part.get("functionCall", {}).get("name")


def _has_reference(value):
    if isinstance(value, dict):
        return "$ref" in value or any(map(_has_reference, value.values()))
    return isinstance(value, list) and any(map(_has_reference, value))


def _check_pairing(turns):
    calls, previous = [], None
    for at, (role, parts) in enumerate(turns):
        where, results = f"contents[{at}]", _each(parts, "functionResponse")
        need(len(results) == len(calls), f"{where}: {len(results)} function responses for {len(calls)} calls")
        need(not (results and _each(parts, "text")), f"{where}: no text beside function responses")
        named = sorted(call["name"] for call in calls) == sorted(result["name"] for result in results)
        need(named, f"{where}: the responses' names are not the calls'")
        ids = {call["id"] for call in calls if call.get("id")}
        need(not ids or all(r.get("id") in ids for r in results if r.get("id")), f"{where}: unexpected response id")
        calls = _each(parts, "functionCall")
        need(not calls or previous == "user", f"{where}: a function call turn must come directly after a user turn")
        previous = role
    need(not calls, f"0 function responses for {len(calls)} calls")


def _check_current_turn_is_signed(turns):
    for at, (role, parts) in reversed(list(enumerate(turns))):
        if role == "user" and not _each(parts, "functionResponse"):
            return
        first = next((part for part in parts if "functionCall" in part), None)
        need(not first or first.get("thoughtSignature"), f"contents[{at}]: function call is missing its signature")


def usage(request, cache):
    body = _camel(request.json)
    blocks = [Block(body[name]) for name in ("systemInstruction", "tools", "toolConfig") if name in body]
    blocks += [Block(content) for content in body["contents"]]
    return cache.implicit((request.wire, request.account, request.model), blocks)


def _parts(request, reply):
    say = reply.say
    parts = [{"text": reply.text}] if reply.text else []
    for call in reply.calls("fc"):
        named = {"id": call.id} if say.call_ids else {}
        parts.append({"functionCall": {"name": call.name, "args": call.arguments, **named}})
    # From Gemini 3 the first call is signed whether or not thoughts are shown.
    if parts and (say.thinking is not None or (say.calls and not _UNSIGNED_MODELS.search(request.model or ""))):
        signed = next((part for part in parts if "functionCall" in part), parts[-1])
        signed["thoughtSignature"] = signatures.sign(request, _signed_content(signed))
    return [{"text": say.thinking, "thought": True}, *parts] if say.thinking else parts


def response(request, reply, strict):
    parts = _parts(request, reply)
    stop = reply.stop(end="STOP", calls="STOP", length="MAX_TOKENS", refusal="SAFETY")
    counts = {
        "promptTokenCount": reply.usage.total,
        "candidatesTokenCount": reply.output_tokens - reply.thinking_tokens,
        "totalTokenCount": reply.usage.total + reply.output_tokens,
        "cachedContentTokenCount": reply.usage.read,
        "thoughtsTokenCount": reply.thinking_tokens,
    }
    content = {"parts": parts, "role": "model"} if parts else {"role": "model"}
    token = {"continuationToken": signatures.sign(request, request.json["contents"])} if stop == "CONTINUATION" else {}
    return {
        "candidates": [{"content": content, "finishReason": stop, "index": 0, **token}],
        "usageMetadata": {name: count for name, count in counts.items() if count},
        "modelVersion": request.model,
        "responseId": reply.uid,
    }


def events(request, whole):
    [candidate] = whole["candidates"]
    parts = [piece for part in candidate["content"].get("parts", ()) for piece in _streamed(part)]
    if "partial arguments" in request.quirks:
        parts = [piece for part in parts for piece in _call_in_pieces(part)]
    so_far = {"promptTokenCount": whole["usageMetadata"].get("promptTokenCount", 0)}
    for part in parts[:-1]:
        piece = {"content": {"parts": [part], "role": "model"}, "index": 0}
        yield whole | {"candidates": [piece], "usageMetadata": so_far}
    last = {"content": {"parts": parts[-1:], "role": "model"}} if parts else {}
    yield whole | {"candidates": [candidate | last]}


def _streamed(part):
    """Text comes in pieces, and its signature on a last, empty one."""
    if "text" not in part:
        return [part]
    plain = {name: value for name, value in part.items() if name != "thoughtSignature"}
    return [plain | {"text": piece} for piece in pieces(part["text"])] + [part | {"text": ""}] * (plain != part)


def _call_in_pieces(part):
    """Vertex names a call, sends each value in its arguments by its JSON path, and ends with an empty call."""
    if "functionCall" not in part:
        return [part]
    opening = {name: value for name, value in part["functionCall"].items() if name != "args"}
    updates = [{"partialArgs": [piece], "willContinue": True} for piece in _values("$", part["functionCall"]["args"])]
    return [part | {"functionCall": opening | {"willContinue": True}}, *({"functionCall": u} for u in [*updates, {}])]


def _values(path, value):
    match value:
        case dict():
            return [piece for name, inner in value.items() for piece in _values(f"{path}.{name}", inner)]
        case list():
            return [piece for at, inner in enumerate(value) for piece in _values(f"{path}[{at}]", inner)]
        case str():
            return [
                {"jsonPath": path, "stringValue": half, "willContinue": not at} for at, half in enumerate(halves(value))
            ]
        case None:
            return [{"jsonPath": path, "nullValue": "NULL_VALUE"}]
    return [{"jsonPath": path, "boolValue" if isinstance(value, bool) else "numberValue": value}]


def error(status, message):
    return {"error": {"code": status, "message": message, "status": _STATUSES.get(status, "INTERNAL")}}
