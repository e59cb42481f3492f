"""Anthropic's responses and streams."""

from collections.abc import Iterable

from ..jsonio import Object
from .base import Items, Reply
from .deltas import STREAM_ERROR, Joiner, in_order, overlay
from .fitting import parse_arguments
from .json_access import count, is_objects, obj, objects, require, require_response, string, type_of, without
from .neutral import Usage

NAME = "anthropic"

_FRAGMENTS = "partial_json"  # stays on a call whose input was cut short, which must be neither run nor sent back
_DECLINED = ("thinking", "redacted_thinking", "connector_text", "tool_use")
_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")


def reply(response: Object) -> Reply:
    require_response(response, NAME, "content")
    require(is_objects(response["content"]), NAME, "a response's content must be a list of blocks")
    blocks = [_echo(block) for block in _without_declined(response["content"]) if _FRAGMENTS not in block]
    stop_reason = string(response.get("stop_reason")) or None
    paused = stop_reason in ("pause_turn", "compaction")
    return Reply([{"role": "assistant", "content": blocks}], _usage(obj(response.get("usage"))), stop_reason, paused)


def fold(events: Iterable[Object]) -> tuple[Object, bool]:
    message: Object = {}
    blocks: dict[int, Object] = {}
    joiner, stopped = Joiner(), False
    for event in map(obj, events):
        kind, index = event.get("type"), count(event.get("index"))
        if kind == "content_block_delta" and index in blocks:
            _add_delta(blocks[index], obj(event.get("delta")), joiner)
        elif kind == "content_block_start":
            block = blocks[index] = dict(obj(event.get("content_block")))
            if block.get("type") == "fallback":
                overlay(message, {"model": obj(block.get("to")).get("model")})
        elif kind == "message_start":
            message.update(obj(event.get("message")))
            blocks.update(enumerate(map(dict, objects(message.get("content")))))
        elif kind == "message_delta":
            usage = dict(obj(message.get("usage")))
            overlay(usage, obj(event.get("usage")))
            overlay(message, {**obj(event.get("delta")), **without(event, ("type", "delta")), "usage": usage})
        elif kind == "message_stop":
            stopped = True
        elif kind == "error":
            message[STREAM_ERROR] = event.get("error")
    joiner.finish()
    message["content"] = [_with_input(block) for block in in_order(blocks)]
    return message, stopped and STREAM_ERROR not in message


def _add_delta(block: Object, delta: Object, joiner: Joiner) -> None:
    if delta.get("type") == "citations_delta":
        joiner.add(block, "citations", [delta.get("citation")])
        return
    for key, fragment in delta.items():
        if key != "type":
            joiner.add(block, key, fragment)


def _with_input(block: Object) -> Object:
    if _FRAGMENTS not in block:
        return block
    arguments = parse_arguments(block[_FRAGMENTS]) if block[_FRAGMENTS] else block.get("input", {})
    return without(block, (_FRAGMENTS,)) | {"input": arguments} if isinstance(arguments, dict) else block


def _without_declined(blocks: Items) -> Items:
    """Before the last fallback, the thinking and unanswered calls are those of a model that declined."""
    last = max((index for index, block in enumerate(blocks) if block.get("type") == "fallback"), default=0)
    if not last:
        return blocks
    answered = {string(block.get("tool_use_id")) for block in blocks}
    kept = [
        block
        for block in blocks[:last]
        if type_of(block) not in _DECLINED
        and (not type_of(block).endswith("_tool_use") or string(block.get("id")) in answered)
    ]
    return kept + blocks[last:]


def _echo(block: Object) -> Object:
    if block.get("type") != "text":
        return block
    block = without(block, ("parsed_output",))
    if block.get("citations"):
        block["citations"] = [without(citation, ("file_id",)) for citation in objects(block["citations"])]
    return block


def _usage(usage: Object) -> Usage | None:
    if not usage:
        return None
    # The totals leave out what the provider's own compaction read and wrote, though it is billed.
    passes = [usage, *(step for step in objects(usage.get("iterations")) if step.get("type") == "compaction")]
    if len(passes) == 1:
        return Usage(*[count(usage.get(key)) for key in _COUNTS])
    return Usage(*[sum(count(step.get(key)) for step in passes) for key in _COUNTS])
