"""Converse's responses and streams."""

from collections.abc import Iterable

from ..jsonio import MAX_DEPTH, Json, Object
from .base import Reply
from .deltas import STREAM_ERROR, Joiner, in_order
from .fitting import parse_arguments
from .json_access import count, is_blank, is_objects, obj, objects, require, require_response, string, without
from .reply_ids import make_ids_distinct
from .usage import converse_usage

NAME = "bedrock-converse"

_STOPS_WITH_CALLS = (None, "tool_use", "end_turn")  # Every other reason says that the output was cut or refused.
_FRAGMENTS = "partialInput"  # This stays on a call whose input was cut short, which must be neither run nor sent back.


def reply(response: Object) -> Reply:
    require_response(response, NAME, "output")
    blocks = obj(obj(response["output"]).get("message")).get("content")
    require(is_objects(blocks), NAME, "the response has no message with a list of blocks")
    stop_reason = string(response.get("stopReason")) or None
    answered = {string(obj(block.get("toolResult")).get("toolUseId")) for block in objects(blocks)}
    echoed = [_echo(block) for block in objects(blocks) if _is_usable(block, stop_reason, answered)]
    make_ids_distinct([block["toolUse"] for block in echoed if "toolUse" in block], "toolUseId", None)
    return Reply([{"role": "assistant", "content": echoed}], converse_usage(response.get("usage")), stop_reason)


def fold(events: Iterable[Object]) -> tuple[Object, bool]:
    response: Object = {}
    blocks: dict[int, Object] = {}
    joiner = Joiner()
    for kind, event in ((kind, obj(event)) for wrapper in events for kind, event in obj(wrapper).items()):
        if kind in ("contentBlockStart", "contentBlockDelta"):
            block = blocks.setdefault(count(event.get("contentBlockIndex")), {})
            for key, value in obj(event.get("start")).items():
                joiner.add(block, key, dict(value) if isinstance(value, dict) else value)
            for key, value in obj(event.get("delta")).items():
                _add_delta(block, key, value, joiner)
        elif kind in ("messageStop", "metadata"):
            response |= without(event, ("p",))  # padding
        elif kind.endswith("Exception"):
            response[STREAM_ERROR] = {kind: event}
    joiner.finish()
    message = {"role": "assistant", "content": [_finished(block) for block in in_order(blocks) if block]}
    complete = "stopReason" in response and STREAM_ERROR not in response
    return {"output": {"message": message}, **without(response, ("output",))}, complete


def without_blank_keys(value: Json, depth: int = MAX_DEPTH) -> Json:
    """Models can emit them, and Bedrock refuses them when they come back."""
    if depth and isinstance(value, dict):
        return {key: without_blank_keys(item, depth - 1) for key, item in value.items() if not is_blank(key)}
    if depth and isinstance(value, list):
        return [without_blank_keys(item, depth - 1) for item in value]
    return value


def _is_usable(block: Object, stop_reason: str | None, answered: set[str]) -> bool:
    """`answered` has the ids of the calls that the provider's own tools answered within the reply."""
    if "toolUse" not in block:
        return "SDK_UNKNOWN_MEMBER" not in block  # boto3 leaves only this stub of a block that it does not know.
    use = obj(block["toolUse"])
    if not (string(use.get("toolUseId")) and string(use.get("name")) and "input" in use) or _FRAGMENTS in use:
        return False
    return stop_reason in _STOPS_WITH_CALLS or use["toolUseId"] in answered


def _echo(block: Object) -> Object:
    use = obj(block.get("toolUse"))
    return {**block, "toolUse": {**use, "input": without_blank_keys(use["input"])}} if "input" in use else block


def _add_delta(block: Object, key: str, value: Json, joiner: Joiner) -> None:
    if key == "citation":
        joiner.add(block, "citations", [value])
    elif key == "toolResult":
        joiner.add(_inner(block, key, joiner), "content", value)
    elif key == "toolUse":
        joiner.add(_inner(block, key, joiner), _FRAGMENTS, obj(value).get("input"))
    elif isinstance(value, dict):
        for field, fragment in value.items():
            joiner.add(_inner(block, key, joiner), field, fragment)
    else:
        joiner.add(block, key, value)


def _inner(block: Object, key: str, joiner: Joiner) -> Object:
    if not isinstance(block.get(key), dict):
        joiner.add(block, key, {})
    return obj(block[key])


def _finished(block: Object) -> Object:
    if "citations" in block:
        return {"citationsContent": {"content": [{"text": block.get("text", "")}], "citations": block["citations"]}}
    thought, use = obj(block.get("reasoningContent")), obj(block.get("toolUse"))
    if thought and "redactedContent" not in thought:
        return {"reasoningContent": {"reasoningText": {"text": "", **thought}}}
    arguments = parse_arguments(use.get(_FRAGMENTS))
    if use and isinstance(arguments, dict):
        return {"toolUse": {**without(use, (_FRAGMENTS,)), "input": arguments}}
    return block
