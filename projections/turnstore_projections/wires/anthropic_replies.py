"""Anthropic's responses and streams."""

from collections.abc import Iterable

from ..jsonio import Object
from .base import Items, Reply
from .deltas import STREAM_ERROR, Joiner, in_order, overlay
from .fitting import parse_arguments
from .json_access import count, is_objects, obj, objects, require, require_response, string, type_of, without
from .reply_ids import make_ids_distinct
from .usage import anthropic_usage

NAME = "anthropic"

# After any other stop reason, the SDK's own tool runner does not run a reply's calls either.
_STOPS_WITH_CALLS = (None, "tool_use", "end_turn", "pause_turn", "compaction")
_FRAGMENTS = "partial_json"  # This stays on a call whose input was cut short, which must be neither run nor sent back.
_DECLINED = ("thinking", "redacted_thinking", "connector_text", "tool_use")
_NOT_ECHOED = {"text": ("parsed_output",), "thinking": ("estimated_tokens",)}


def reply(response: Object) -> Reply:
    require_response(response, NAME, "content")
    require(is_objects(response["content"]), NAME, "a response's content must be a list of blocks")
    stop_reason = string(response.get("stop_reason")) or None
    runs_calls = stop_reason in _STOPS_WITH_CALLS
    blocks = [_echo(block) for block in _without_declined(response["content"]) if _is_usable(block, runs_calls)]
    # Only a summary that was asked for is signed, and no answer follows it.
    paused = stop_reason == "pause_turn" or (stop_reason == "compaction" and not any(map(_is_signed_summary, blocks)))
    calls = [block for block in blocks if block.get("type") == "tool_use"]
    make_ids_distinct(calls, "id", response.get("id"))
    goes_on = paused or bool(calls)
    container = string(obj(response.get("container")).get("id"))
    return Reply(
        [{"role": "assistant", "content": blocks if goes_on else _without_unanswered(blocks)}],
        anthropic_usage(response.get("usage")),
        stop_reason,
        paused,
        next_fields={"container": container} if container and goes_on else None,
    )


def _echo(block: Object) -> Object:
    """A copy of a reply's block, without the fields that are refused when it comes back."""
    block = without(block, _NOT_ECHOED.get(type_of(block), ()))
    if block.get("type") == "text" and block.get("citations"):
        block["citations"] = [without(citation, ("file_id",)) for citation in objects(block["citations"])]
    return block


def fold(events: Iterable[Object]) -> tuple[Object, bool]:
    message: Object = {}
    blocks: dict[int, Object] = {}
    left_out: Items = []
    joiner, stopped = Joiner(), False
    for event in map(obj, events):
        kind, index = event.get("type"), count(event.get("index"))
        if kind == "content_block_delta" and index in blocks:
            _add_delta(blocks[index], obj(event.get("delta")), joiner)
        elif kind == "content_block_stop" and event.get("incomplete") and index in blocks:
            left_out.append(blocks.pop(index))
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
    if left_out:
        message["incomplete_content"] = left_out
    # Some clients hang up once they have the stop reason, which follows the last block.
    return message, (stopped or bool(message.get("stop_reason"))) and STREAM_ERROR not in message


def _add_delta(block: Object, delta: Object, joiner: Joiner) -> None:
    if delta.get("type") == "citations_delta":
        joiner.add(block, "citations", [delta.get("citation")])
        return
    for key, fragment in delta.items():
        if key not in ("type", "estimated_tokens"):  # The estimate is a progress hint, and no part of the block.
            joiner.add(block, key, fragment)


def _with_input(block: Object) -> Object:
    if _FRAGMENTS not in block:
        return block
    arguments = parse_arguments(block[_FRAGMENTS]) if block[_FRAGMENTS] else block.get("input", {})
    return without(block, (_FRAGMENTS,)) | {"input": arguments} if isinstance(arguments, dict) else block


def _is_usable(block: Object, runs_calls: bool) -> bool:
    if block.get("type") != "tool_use":
        return _FRAGMENTS not in block
    well_formed = string(block.get("name")) and isinstance(block.get("input"), dict)
    return runs_calls and bool(well_formed) and _FRAGMENTS not in block


def _is_signed_summary(block: Object) -> bool:
    return block.get("type") == "compaction" and bool(block.get("signature"))


def _unanswered(blocks: Items) -> Items:
    """The calls of the provider's own tools that have no result among these blocks."""
    answered = {string(block.get("tool_use_id")) for block in blocks}
    return [b for b in blocks if type_of(b).endswith("_tool_use") and string(b.get("id")) not in answered]


def _without_unanswered(blocks: Items) -> Items:
    """The provider refuses a call of its own tools that no result ever follows."""
    dropped = set(map(id, _unanswered(blocks)))
    return [block for block in blocks if id(block) not in dropped]


def _without_declined(blocks: Items) -> Items:
    """Before the last fallback, the thinking and unanswered calls are those of a model that declined."""
    last = max((index for index, block in enumerate(blocks) if block.get("type") == "fallback"), default=0)
    if not last:
        return blocks
    dropped = set(map(id, _unanswered(blocks)))
    return [b for b in blocks[:last] if type_of(b) not in _DECLINED and id(b) not in dropped] + blocks[last:]
