"""Chat Completions' responses and streams, with what compatible servers add to them or leave out."""

import hashlib
from collections.abc import Iterable

from ..jsonio import Object, dumps
from .base import Reply
from .deltas import STREAM_ERROR, Joiner, in_order, overlay
from .json_access import count, is_objects, obj, objects, present, require, require_response, string, type_of, without
from .usage import usage_of

NAME = "openai-chat"

_NOT_ECHOED = ("annotations", "parsed", "executed_tools", "channel")
_GROWING = {"content", "refusal", "arguments", "input", "data", "transcript"}
_GROWING |= {"reasoning", "reasoning_content", "text", "summary", "signature"}


def reply(response: Object) -> Reply:
    require_response(response, NAME, "choices")
    choice = next(iter(objects(response["choices"])), {})
    require(isinstance(choice.get("message"), dict), NAME, "the response has no choice with a message")
    usage = usage_of(response.get("usage"), "prompt_tokens", "completion_tokens")
    return Reply(
        [echo(choice["message"], string(response.get("id")))], usage, string(choice.get("finish_reason")) or None
    )


def fold(events: Iterable[Object]) -> tuple[Object, bool]:
    response: Object = {}
    choices = {0: _Choice(0)}
    billed_last = False  # some servers give no finish reason, and end with the only chunk that has usage
    for chunk in map(obj, events):
        billed_last = bool(chunk.get("usage")) and not response.get("usage")
        overlay(response, without(chunk, ("choices", "error", "obfuscation")))
        if chunk.get("error"):
            response[STREAM_ERROR] = chunk["error"]
        for choice in objects(chunk.get("choices")):
            index = count(choice.get("index"))
            if index not in choices:
                choices[index] = _Choice(index)
            choices[index].add(choice)
    folded = in_order({index: choice.finish() for index, choice in choices.items()})
    reason = folded[0].get("finish_reason")
    complete = bool(reason or billed_last) and reason != "error" and STREAM_ERROR not in response
    return {**response, "object": "chat.completion", "choices": folded}, complete


def has_output_fields(message: Object) -> bool:
    """Whether it is a reply as it came, which `echo` has yet to make fit for sending."""
    calls = objects(message.get("tool_calls"))
    return not message.keys().isdisjoint(_NOT_ECHOED) or any(
        "parsed_arguments" in obj(c.get("function")) for c in calls
    )


def echo(message: Object, response_id: str = "") -> Object:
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
            named = (e for e in self._message["tool_calls"] if obj(e.get("function") or e.get("custom")).get("name"))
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
