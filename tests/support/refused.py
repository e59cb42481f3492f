"""Content that is in its own wire's form, and that its provider refuses as it is."""

from typing import NamedTuple

from turnstore import Tool

from .provider import compatible

MADE_UP = "lookup<|channel|>commentary"
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGP4DwABAQEAsTj2FAAAAABJRU5ErkJggg=="
EITHER = Tool(
    "attach",
    "Attaches a file or a link.",
    {
        "type": "object",
        "properties": {"url": {"type": "string"}, "file": {"type": "string"}, "tags": {"type": "array"}},
        "anyOf": [{"required": ["url"]}, {"required": ["file"]}],
    },
)


class Case(NamedTuple):
    wire: str
    messages: list  # they follow a user's message
    omitted: str  # what `omitted` says of the mend
    model: str | None = None


def chat(id="call_1", name="lookup", arguments="{}", call=None, **message):
    entry = {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}} | (call or {})
    entry = {key: value for key, value in entry.items() if value is not None}
    result = {"role": "tool", "tool_call_id": id, "content": "Found."}
    return [{"role": "assistant", "content": None, "tool_calls": [entry], **message}, result]


def responses(call_id="call_1", **fields):
    call = {"type": "function_call", "call_id": call_id, "name": "lookup", "arguments": "{}"} | fields
    return [call, {"type": "function_call_output", "call_id": call_id, "output": "Found."}]


def claude(id="toolu_1", result=None, **fields):
    call = {"type": "tool_use", "id": id, "name": "lookup", "input": {}} | fields
    answer = {"type": "tool_result", "tool_use_id": id, "content": "Found."} | (result or {})
    return [{"role": "assistant", "content": [call]}, {"role": "user", "content": [answer]}]


def converse(id="use_1", name="lookup", result=None, **message):
    call = {"toolUse": {"toolUseId": id, "name": name, "input": {}}}
    answer = {"toolResult": {"toolUseId": id, "content": [{"text": "Found."}]} | (result or {})}
    return [{"role": "assistant", "content": [call], **message}, {"role": "user", "content": [answer]}]


def gemini(name="lookup", args=None, response=None, **part):
    call = {"functionCall": {"name": name, "args": args or {}}, "thoughtSignature": "c2ln", **part}
    answer = {"functionResponse": {"name": name, "response": response or {"output": "Found."}}}
    return [{"role": "model", "parts": [call]}, {"role": "user", "parts": [answer]}]


IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}
GONE = {"type": "tool_reference", "tool_name": "gone"}
SEARCHED = [
    {"type": "server_tool_use", "id": "srvtoolu_1", "name": "tool_search_tool_regex", "input": {}},
    {
        "type": "tool_search_tool_result",
        "tool_use_id": "srvtoolu_1",
        "content": {"type": "tool_search_tool_search_result", "tool_references": [GONE]},
    },
    {"type": "text", "text": "Found a tool."},
]
ADDED = {"role": "system", "content": [{"type": "tool_addition", "tool": {"type": "tool_reference", "name": "gone"}}]}
SAID = {"role": "assistant", "content": "Hello."}
SHOT = {"status": "error", "content": [{"image": {"format": "png", "source": {"bytes": PIXEL}}}]}
POINTED = {"role": "assistant", "content": [{"text": "Hello."}, {"cachePoint": {"type": "default"}}]}
GROQ, MISTRAL, DEEPSEEK = (compatible.MODELS[host] for host in ("groq", "mistral", "deepseek"))

CASES = {
    "chat: broken arguments": Case("openai-chat", chat(arguments='{"a": "7'), "arguments"),
    "chat: null arguments": Case("openai-chat", chat(arguments=None), "arguments"),
    "chat: blank arguments": Case("openai-chat", chat(arguments=""), "arguments"),
    "chat: arguments as an object": Case("openai-chat", chat(arguments={"a": 1}), "arguments"),
    "chat: no type": Case("openai-chat", chat(call={"type": None}), "type"),
    "chat: long id": Case("openai-chat", chat(id="call_" + "x" * 60), "call id"),
    "chat: made-up name": Case("openai-chat", chat(name=MADE_UP), "tool name"),
    "chat: a stream's index": Case("openai-chat", chat(call={"index": 0}), "field 'index'"),
    "chat: private field": Case("openai-chat", chat(provider_specific_fields={"a": 1}), "field", GROQ),
    "chat: reasoning for Mistral": Case("openai-chat", chat(id="abcdefghi", reasoning_content="Hm."), "field", MISTRAL),
    "chat: id for Mistral": Case("openai-chat", chat(), "call id", MISTRAL),
    "chat: developer for DeepSeek": Case("openai-chat", [{"role": "developer", "content": "Obey."}], "role", DEEPSEEK),
    "responses: broken arguments": Case("openai-responses", responses(arguments="{'a'"), "arguments"),
    "responses: null arguments": Case("openai-responses", responses(arguments=None), "arguments"),
    "responses: long id": Case("openai-responses", responses("c" * 80), "call id"),
    "responses: foreign item id": Case("openai-responses", responses(id="__fake_id__"), "field 'id'"),
    "responses: made-up name": Case("openai-responses", responses(name=MADE_UP), "tool name"),
    "responses: private field": Case("openai-responses", responses(provider_data={"a": 1}), "field"),
    "anthropic: foreign id": Case("anthropic", claude("functions.lookup:0"), "call id"),
    "anthropic: reused id": Case("anthropic", claude() + claude(), "call id"),
    "anthropic: made-up name": Case("anthropic", claude(name=MADE_UP), "tool name"),
    "anthropic: image in an error": Case("anthropic", claude(result={"content": [IMAGE], "is_error": True}), "error"),
    "anthropic: private block field": Case("anthropic", claude(partial_args="{}"), "field"),
    "anthropic: private message field": Case("anthropic", [{**SAID, "timestamp": 1}], "field"),
    "anthropic: reference in a result": Case("anthropic", claude(result={"content": [GONE]}), "reference"),
    "anthropic: reference in a search": Case("anthropic", [{"role": "assistant", "content": SEARCHED}], "reference"),
    "anthropic: reference in an addition": Case("anthropic", [ADDED, SAID], "reference"),
    "bedrock: made-up name": Case("bedrock-converse", converse(name=MADE_UP), "tool name"),
    "bedrock: long id": Case("bedrock-converse", converse("u" * 80), "call id"),
    "bedrock: reused id": Case("bedrock-converse", converse() + converse(), "call id"),
    "bedrock: image in an error": Case("bedrock-converse", converse(result=SHOT), "error"),
    "bedrock: private field": Case("bedrock-converse", converse(metadata={"usage": {}}), "field"),
    "bedrock: a point for Llama": Case("bedrock-converse", [POINTED], "marker", "us.meta.llama4-scout-v1:0"),
    "gemini: made-up name": Case("gemini", gemini(MADE_UP), "tool name"),
    "gemini: arguments as text": Case("gemini", gemini(args='{"a": 1}'), "arguments"),
    "gemini: a result as text": Case("gemini", gemini(response="Found."), "result"),
    "gemini: private field": Case("gemini", gemini(uiState="open"), "field"),
}


def marked(wire, text, hour=False):
    """A user's message with a cache marker of their own."""
    life = {"ttl": "1h"} if hour else {}
    if wire == "bedrock-converse":
        return {"role": "user", "content": [{"text": text}, {"cachePoint": {"type": "default", **life}}]}
    return {"role": "user", "content": [{"type": "text", "cache_control": {"type": "ephemeral", **life}, "text": text}]}
