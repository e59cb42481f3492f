"""The Responses API's responses and streams."""

from collections.abc import Iterable

from ..errors import InvalidInput
from ..jsonio import Object
from .base import Items, Reply
from .deltas import STREAM_ERROR, Joiner, in_order
from .json_access import count, is_objects, obj, objects, require, require_response, string, type_of, without
from .openai_responses_calls import NAME
from .usage import usage_of

_UNFINISHED = ("queued", "in_progress")
_ENDS = ("response.completed", "response.incomplete")


def reply(response: Object) -> Reply:
    require_response(response, NAME, "output")
    require(is_objects(response["output"]), NAME, "a response's output must be a list of items")
    status = string(response.get("status"))
    if status in _UNFINISHED:
        raise InvalidInput(f"The response is still {status}.", "Retrieve it when it has finished, and record that.")
    items = [echo(item) for item in response["output"]] or [{"role": "assistant", "content": ""}]
    stop_reason = string(obj(response.get("incomplete_details")).get("reason")) or status or None
    return Reply(items, usage_of(response.get("usage"), "input_tokens", "output_tokens"), stop_reason)


def fold(events: Iterable[Object]) -> tuple[Object, bool]:
    response: Object = {}
    stream, ended, error = _Output(), False, None
    for event in map(obj, events):
        if isinstance(event.get("response"), dict):
            response = event["response"]
            ended = event.get("type") in _ENDS
            error = response.get("error") or error
        elif event.get("type") == "error" or ("type" not in event and event.get("error")):
            error = event.get("error") or event
        else:
            stream.add(event)
    # Some servers leave the output out of the last event.
    response = {**response, "output": objects(response.get("output")) or stream.finish()}
    if error:
        response |= {"error": None, STREAM_ERROR: error}
    if response.get("status") in (None, *_UNFINISHED):
        response["status"] = "completed" if ended and not error else "incomplete"
    return response, ended and not error


def stream_text(event: Object) -> str:
    visible = event.get("type") in ("response.output_text.delta", "response.refusal.delta")
    return string(event.get("delta")) if visible else ""


def has_output_fields(item: Object) -> bool:
    return echo(item) != item


def echo(item: Object) -> Object:
    item = without(item, ("status",) if item.get("type") == "reasoning" else ("created_by", "parsed_arguments"))
    for key in ("content", "output"):
        if is_objects(item.get(key)):
            item[key] = [without(part, ("created_by", "parsed")) for part in item[key]]
    return item


class _Output:
    """The output items of a stream, for when no last event gives them."""

    def __init__(self) -> None:
        self._joiner = Joiner()
        self._done: dict[int, Object] = {}
        self._open: dict[int, Object] = {}
        self._parts: dict[int, dict[int, Object]] = {}

    def add(self, event: Object) -> None:
        kind, index = type_of(event), count(event.get("output_index"))
        if kind == "response.output_item.done":
            self._done[index] = obj(event.get("item"))
        elif kind == "response.output_item.added":
            self._open[index] = obj(event.get("item"))
        elif kind in ("response.output_text.delta", "response.refusal.delta"):
            refusal = kind == "response.refusal.delta"
            blank: Object = {"type": "refusal"} if refusal else {"type": "output_text", "text": "", "annotations": []}
            part = self._parts.setdefault(index, {}).setdefault(count(event.get("content_index")), blank)
            self._joiner.add(part, "refusal" if refusal else "text", string(event.get("delta")))

    def finish(self) -> Items:
        """Of an unfinished item only the text is of use: half a call cannot be run, nor half the reasoning read."""
        self._joiner.finish()
        cut = {
            index: {
                **self._open.get(index, {}),
                "type": "message",
                "role": "assistant",
                "status": "incomplete",
                "content": in_order(parts),
            }
            for index, parts in self._parts.items()
        }
        return in_order(cut | self._done)
