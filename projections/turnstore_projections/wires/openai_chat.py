"""OpenAI's Chat Completions, and the servers that copy it."""

import hashlib
from collections.abc import Iterable, Sequence

from ..jsonio import Json, Object, dumps
from .base import Evidence, Facts, Head, Items, Layout, Reply
from .folding import STREAM_ERROR, Joiner, in_order, overlay
from .heads import TOOL_NAMES, described, history_of, settle, spell_tools
from .itemwise import ItemwiseWire
from .media import BY_EXTENSION, PDF, Media, read_media
from .neutral import Call, Content, Opaque, Part, Role, Text, Tool, ToolCall, ToolResult
from .openai_common import NEUTRAL, OpenAIWire, flagged, hoist, is_blank_part, read_file, tidy_parts, usage_of
from .shapes import (
    count,
    is_blank,
    is_objects,
    obj,
    objects,
    present,
    require,
    require_response,
    string,
    type_of,
    without,
)
from .writing import Piece, Result, arguments_text, draft, fit_result, joined, json_text, only_text, parse_arguments

NAME = "openai-chat"
CUSTOM, LEGACY = "custom", "function_call"  # the kinds of call

_ROLES: dict[str, Role] = {
    "user": "user",
    "assistant": "assistant",
    "system": "system",
    "developer": "system",
    "tool": "tool",
    "function": "tool",
}
# State that only the producing server reads: compatible servers' reasoning, and the id of a spoken reply.
_PRIVATE = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "extra_content", "audio")
_NOT_ECHOED = ("annotations", "parsed", "executed_tools", "channel")
_FOREIGN = ("tool_use", "tool_result", "input_text", "input_image", "input_file", "output_text")
_OWN_FIELDS = ("max_completion_tokens", "response_format", "reasoning_effort", "stream_options", "n", "functions")
_GROWING = (
    "content",
    "refusal",
    "reasoning",
    "reasoning_content",
    "arguments",
    "input",
    "text",
    "summary",
    "data",
    "transcript",
    "signature",
)


class OpenAIChat(OpenAIWire, ItemwiseWire):
    name = NAME
    history_key = "messages"
    text_type = "text"
    markable = ("text", "image_url", "input_audio", "file")
    neutral_options = NEUTRAL | {
        "max_tokens",
        "max_completion_tokens",
        "n",
        "stop",
        "seed",
        "logprobs",
        "logit_bias",
        "frequency_penalty",
        "presence_penalty",
    }

    def arrange(self, head: Head, cache_key: str | None) -> Layout:
        head = settle(self, head)
        opening = present({"model": head.model, "tools": spell_tools(head.tools, TOOL_NAMES, _tool)})
        return self.layout(head, opening, self.lead(head.system, "system"), cache_key)

    def split(self, body: Object) -> tuple[Head, Items]:
        system, history = hoist(history_of(self, body), "system")
        return settle(self, Head("", system, (), without(body, ("messages",)))), history

    def path(self, model: str, stream: bool) -> str:
        return "/v1/chat/completions"

    def stream_fields(self) -> Object:
        return {"stream": True, "stream_options": {"include_usage": True}}

    def input_key(self, item: Object) -> str | None:
        return None if item.get("role") in ("assistant", "function") else "content"

    def recognises(self, body: Object) -> Evidence:
        if (
            any(key in body for key in _OWN_FIELDS)
            or any("function" in tool for tool in objects(body.get("tools")))
            or any(map(_is_distinctive, objects(body.get("messages"))))
        ):
            return Evidence.CERTAIN
        return Evidence.POSSIBLE

    def inspect_item(self, item: Object) -> Facts:
        role, content = _ROLES.get(string(item.get("role"))), item.get("content")
        require(role, NAME, "the role must be user, assistant, system, developer or tool")
        require("parts" not in item, NAME, "a message has content, not parts")
        if not isinstance(content, str):
            _check_parts(content, optional=role in ("assistant", "tool"))
        if role == "assistant":
            calls = tuple(_call(entry) for entry in _entries(item))
            flawed = _has_blank_part(content) or item.get("tool_calls") == []
            flawed |= not (calls or item.get("audio") or _says_something(content))
            return Facts("assistant", calls, reasoning=_has_reasoning(item), flawed=flawed)
        require(not item.get("tool_calls"), NAME, "only the assistant calls tools")
        if role == "tool":
            flawed = content is None or content == [] or _has_blank_part(content)
            return Facts("tool", results=(_answers(item),), flawed=flawed)
        return Facts(role or "user", flawed=_has_blank_part(content) or not _says_something(content))

    def tidy_item(self, item: Object, reasoning: bool) -> Object | None:
        role = _ROLES[item["role"]]
        item = dict(item) if reasoning or role != "assistant" else _without_reasoning(item)
        if isinstance(item.get("content"), list):
            item["content"] = tidy_parts(item["content"]) or None
        if role == "tool":
            return {**item, "content": item.get("content") or ""}
        if role != "assistant":
            return item if _says_something(item["content"]) else None
        if item.get("tool_calls") == []:
            del item["tool_calls"]
        if _entries(item) or item.get("audio") or _says_something(item.get("content")):
            return item
        return None if is_blank(item.get("refusal")) else {**without(item, ("refusal",)), "content": item["refusal"]}

    def read_item(self, item: Object) -> list[Part]:
        given = item.get("content")
        content = [Text(given)] if isinstance(given, str) else [_read_part(part) for part in objects(given)]
        if _ROLES[item["role"]] == "tool":
            return [ToolResult(*_answers(item), tuple(content), kind=LEGACY if item["role"] == "function" else "")]
        if item["role"] != "assistant":
            return [*content]
        parts: list[Part] = [Opaque("reasoning", silent=True)] if _has_reasoning({**item, "content": None}) else []
        parts += (part for part in [*content, Text(string(item.get("refusal")))] if part != Text(""))
        return parts + [_read_call(entry) for entry in _entries(item)]

    def write(self, role: Role, parts: Sequence[Part]) -> tuple[Items, list[str]]:
        results, content, calls, omitted = draft(role, parts, _carries, TOOL_NAMES)
        items = [_result(result) for result in results]
        if role == "assistant" and (content or calls):
            items.append({"role": role, "content": joined(content) or None, **_spell_calls(calls)})
        elif content:
            speaker = "system" if role == "system" else "user"
            items.append({"role": speaker, "content": only_text(content) or [*map(_part, content)]})
        return items, omitted

    def result(self, call: Call, content: Json, is_error: bool) -> Items:
        own = (
            content
            and is_objects(content)
            and all(p.get("type") == "text" and isinstance(p.get("text"), str) for p in content)
        )
        if own and (is_error or call.kind == LEGACY):
            own, content = False, [Text(part["text"]) for part in content]
        item = _result(fit_result(call, "" if own else content, is_error, _carries, NAME))
        return [{**item, "content": tidy_parts(content) or ""} if own else item]

    def reply(self, response: Object) -> Reply:
        require_response(response, NAME, "choices")
        choice = next(iter(objects(response["choices"])), {})
        require(isinstance(choice.get("message"), dict), NAME, "the response has no choice with a message")
        usage = usage_of(response.get("usage"), "prompt_tokens", "completion_tokens")
        return Reply(
            [_echo(choice["message"], string(response.get("id")))], usage, string(choice.get("finish_reason")) or None
        )

    def fold_stream(self, events: Iterable[Object]) -> tuple[Object, bool]:
        response: Object = {}
        choices = {0: _Choice(0)}
        for chunk in map(obj, events):
            overlay(response, without(chunk, ("choices", "error", "obfuscation")))
            if chunk.get("error"):
                response[STREAM_ERROR] = chunk["error"]
            for choice in objects(chunk.get("choices")):
                index = count(choice.get("index"))
                if index not in choices:
                    choices[index] = _Choice(index)
                choices[index].add(choice)
        folded = in_order({index: choice.finish() for index, choice in choices.items()})
        complete = STREAM_ERROR not in response and folded[0].get("finish_reason") not in (None, "", "error")
        return {**response, "object": "chat.completion", "choices": folded}, complete

    def stream_text(self, event: Object) -> str:
        delta = next((obj(c.get("delta")) for c in objects(event.get("choices")) if not c.get("index")), {})
        content = delta.get("content") or delta.get("refusal")
        return string(content) or "".join(string(part.get("text")) for part in objects(content))


def _tool(tool: Tool) -> Object:
    return {"type": "function", "function": {**described(tool), "parameters": tool.parameters}}


def _is_distinctive(item: Object) -> bool:
    if item.get("role") in ("tool", "function") or "tool_calls" in item or "function_call" in item:
        return True
    return any(part.get("type") in ("image_url", "file") for part in objects(item.get("content")))


def _check_parts(content: Json, optional: bool) -> None:
    require(is_objects(content) or (optional and content is None), NAME, "content must be text, or a list of parts")
    for part in content or ():
        kind = type_of(part)
        require(kind and kind not in _FOREIGN and "source" not in part, NAME, "a part has no type, or another wire's")
        require(kind != "text" or isinstance(part.get("text"), str), NAME, "a text part needs its text")


def _says_something(content: Json) -> bool:
    return bool(content) if isinstance(content, list) else not is_blank(content)


def _has_blank_part(content: Json) -> bool:
    return isinstance(content, list) and any(map(is_blank_part, content))


def _entries(item: Object) -> Items:
    """A message's calls, with the legacy one in the shape of the others."""
    entries = item.get("tool_calls")
    require(entries is None or is_objects(entries), NAME, "tool_calls must be a list of objects")
    legacy = [{"type": LEGACY, "function": item[LEGACY]}] if item.get(LEGACY) else []
    return [*(entries or ()), *legacy]


def _call(entry: Object) -> Call:
    kind = entry["type"] if entry.get("type") in (CUSTOM, LEGACY) else ""
    call = Call(
        string(entry.get("id")), string(obj(entry.get(CUSTOM if kind == CUSTOM else "function")).get("name")), kind
    )
    require(call.name and (call.id or kind == LEGACY), NAME, "a tool call needs an id and a name")
    return call


def _answers(item: Object) -> tuple[str, str]:
    legacy = item["role"] == "function"
    require(string(item.get("name" if legacy else "tool_call_id")), NAME, "a result must name its call")
    return "" if legacy else item["tool_call_id"], string(item.get("name"))


def _has_reasoning(item: Object) -> bool:
    return (
        any(map(item.get, _PRIVATE))
        or any(part.get("type") == "thinking" for part in objects(item.get("content")))
        or any(entry.get("extra_content") for entry in objects(item.get("tool_calls")))
    )


def _without_reasoning(item: Object) -> Object:
    item = without(item, _PRIVATE)
    if isinstance(item.get("content"), list):
        item["content"] = [part for part in item["content"] if part["type"] != "thinking"]
    if item.get("tool_calls"):
        item["tool_calls"] = [without(entry, ("extra_content",)) for entry in item["tool_calls"]]
    return item


# The neutral form


def _read_part(part: Object) -> Content:
    kind = part["type"]
    value = part.get(kind)
    if kind in ("text", "refusal"):
        return Text(string(value))
    if kind in ("image_url", "document_url"):
        return read_media(kind.removesuffix("_url"), url=obj(value).get("url", value))
    if kind == "input_audio":
        media_type = BY_EXTENSION.get(string(obj(value).get("format")))
        return read_media("audio", data=obj(value).get("data"), media_type=media_type)
    if kind == "file":
        return read_file(obj(value))
    return Opaque("reasoning", silent=True) if kind == "thinking" else Opaque(kind)


def _read_call(entry: Object) -> ToolCall:
    call = _call(entry)
    if call.kind == CUSTOM:
        return ToolCall(call.id, call.name, entry[CUSTOM].get("input", ""), call.kind)
    return ToolCall(call.id, call.name, parse_arguments(entry["function"].get("arguments")), call.kind)


def _carries(media: Media, in_result: bool) -> bool:
    return not in_result and (
        (media.is_web_image and media.is_reachable) or (media.media_type == PDF and not media.url)
    )


def _part(piece: Piece) -> Object:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    if piece.is_image:
        return {"type": "image_url", "image_url": {"url": piece.as_url}}
    return {"type": "file", "file": {"filename": piece.filename, "file_data": piece.as_url}}


def _spell_calls(calls: Sequence[ToolCall]) -> Object:
    fields: Object = {}
    for call in calls:
        if call.kind == LEGACY:
            fields[LEGACY] = {"name": call.name, "arguments": arguments_text(call)}
            continue
        if call.kind == CUSTOM:
            text = call.arguments if isinstance(call.arguments, str) else json_text(call.arguments)
            entry = {"type": CUSTOM, CUSTOM: {"name": call.name, "input": text}}
        else:
            entry = {"type": "function", "function": {"name": call.name, "arguments": arguments_text(call)}}
        fields.setdefault("tool_calls", []).append({"id": call.id, **entry})
    return fields


def _result(result: Result) -> Object:
    if result.call.kind == LEGACY:
        return {"role": "function", "name": result.call.name, "content": joined(flagged(result))}
    return {"role": "tool", "tool_call_id": result.call.id, "content": joined(flagged(result))}


# Responses


def _echo(message: Object, response_id: str) -> Object:
    item = {
        key: value for key, value in message.items() if key == "content" or not (value is None or key in _NOT_ECHOED)
    }
    item["role"] = "assistant"
    if is_objects(item.get("tool_calls")):
        item["tool_calls"] = [_echo_call(entry, response_id, index) for index, entry in enumerate(item["tool_calls"])]
        if not item["tool_calls"]:
            del item["tool_calls"]
    if obj(item.get("audio")):  # the id expires, and the words must outlast it
        item["content"] = item.get("content") or item["audio"].get("transcript")
        item["audio"] = {"id": item["audio"].get("id")}
    return item


def _echo_call(entry: Object, response_id: str, index: int) -> Object:
    entry = without(entry, ("index",))
    if isinstance(entry.get("function"), dict):
        entry["function"] = without(entry["function"], ("parsed_arguments",))
    if not entry.get("id"):  # some compatible servers give none, and then need one to pair the result
        entry["id"] = f"call_{hashlib.sha256(dumps([response_id, index, entry])).hexdigest()[:24]}"
    return entry


class _Choice:
    """One choice of a stream, as its deltas arrive."""

    def __init__(self, index: int) -> None:
        self._joiner = Joiner()
        self._message: Object = {"role": "assistant", "content": None}
        self._choice: Object = {"index": index, "message": self._message, "finish_reason": None}
        self._logprobs: Object = {}
        self._open: dict[tuple[str, int, str], Object] = {}

    def add(self, choice: Object) -> None:
        overlay(self._choice, without(choice, ("delta", "message", "logprobs")))
        self._merge(self._logprobs, obj(choice.get("logprobs")))
        for key, value in obj(choice.get("delta")).items():
            if key in ("tool_calls", "reasoning_details"):
                for fragment in objects(value):
                    self._merge(self._entry(key, fragment), fragment)
            else:
                self._merge(self._message, {key: value})

    def finish(self) -> Object:
        self._joiner.finish()
        if "tool_calls" in self._message:
            named = (e for e in self._message["tool_calls"] if obj(e.get("function") or e.get(CUSTOM)).get("name"))
            self._message["tool_calls"] = [without(entry, ("index",)) for entry in named]
            self._message["content"] = self._message["content"] or None
        return self._choice | present({"logprobs": self._logprobs})

    def _entry(self, key: str, fragment: Object) -> Object:
        """The list entry that a fragment continues. Some servers give every call index 0, so a new id starts one."""
        slot = (key, count(fragment.get("index")), type_of(fragment) if key == "reasoning_details" else "")
        entry = self._open.get(slot)
        if entry is None or (fragment.get("id") and entry.get("id") and fragment["id"] != entry["id"]):
            entry = self._open[slot] = {}
            self._message.setdefault(key, []).append(entry)
        return entry

    def _merge(self, target: Object, fragment: Object, depth: int = 2) -> None:
        for key, value in fragment.items():
            if isinstance(value, dict) and depth:
                if not isinstance(target.get(key), dict):
                    self._joiner.add(target, key, {})
                self._merge(target[key], value, depth - 1)
            elif key in _GROWING or isinstance(value, list):
                self._joiner.add(target, key, value)
            elif value or not target.get(key):  # ids, names and roles come whole, and then again or empty
                target[key] = value


WIRE = OpenAIChat()
