"""Gemini's responses and streams."""

from collections.abc import Iterable

from ..jsonio import Object
from .base import Reply
from .deltas import STREAM_ERROR, Joiner, in_order, overlay
from .gemini_arguments import is_in_pieces, joined_calls
from .gemini_fields import NAME, camel, field
from .json_access import count, is_objects, obj, objects, present, require, require_response, string, without
from .reply_ids import make_ids_distinct
from .usage import gemini_usage

CONTINUATION_TOKEN = "continuationToken"

# Every other reason says that the output was cut, refused or invalid.
_STOPS_WITH_CALLS = (None, "STOP", "FINISH_REASON_UNSPECIFIED")


def reply(response: Object) -> Reply:
    response = camel(response) if isinstance(response, dict) else response
    require_response(response, NAME, "candidates", "promptFeedback", "usageMetadata")
    require(is_objects(response.get("candidates") or []), NAME, "candidates must be a list of objects")
    candidate = camel(next(iter(response.get("candidates") or ()), {}))
    content = obj(candidate.get("content"))
    require(is_objects(content.get("parts") or []), NAME, "a candidate's parts must be a list of objects")
    blocked = field(obj(response.get("promptFeedback")), "blockReason")
    stop_reason = string(candidate.get("finishReason") or blocked) or None
    parts = [_echo(part) for part in content.get("parts") or () if _is_usable(part, stop_reason in _STOPS_WITH_CALLS)]
    calls = (obj(field(part, "functionCall")) for part in parts)
    make_ids_distinct([call for call in calls if call.get("id")], "id", response.get("responseId"))  # Ids are optional.
    unfinished, token = stop_reason == "CONTINUATION", string(candidate.get(CONTINUATION_TOKEN))
    return Reply(
        [{**content, "role": "model", "parts": parts}],
        gemini_usage(camel(obj(response.get("usageMetadata")))),
        stop_reason,
        unfinished=unfinished,
        next_fields={CONTINUATION_TOKEN: token} if unfinished and token else None,
    )


def fold(events: Iterable[Object]) -> tuple[Object, bool]:
    response: Object = {"candidates": []}
    candidates: dict[int, Object] = {}
    usage: Object = {}
    joiner = Joiner()
    for chunk in (camel(obj(event)) for event in events):
        overlay(response, without(chunk, ("candidates", "usageMetadata", "error")))
        overlay(usage, camel(obj(chunk.get("usageMetadata"))))
        if chunk.get("error"):
            response[STREAM_ERROR] = chunk["error"]
        for update in map(camel, objects(chunk.get("candidates"))):
            candidate = candidates.setdefault(count(update.get("index")), {"content": {}})
            overlay(candidate, without(update, ("content",)))
            _add_content(candidate["content"], obj(update.get("content")), joiner)
    joiner.finish()
    for content in (candidate["content"] for candidate in candidates.values() if "parts" in candidate["content"]):
        content["parts"] = joined_calls(content["parts"])
    response |= {"candidates": in_order(candidates)} | present({"usageMetadata": usage})
    ended = candidates.get(0, {}).get("finishReason") or field(obj(response.get("promptFeedback")), "blockReason")
    return response, bool(ended) and STREAM_ERROR not in response


def stream_text(event: Object) -> str:
    content = next((obj(c.get("content")) for c in objects(event.get("candidates")) if not c.get("index")), {})
    return "".join(string(part.get("text")) for part in objects(content.get("parts")) if not part.get("thought"))


def _echo(part: Object) -> Object:
    """A copy that is deep enough for its call to be given another id."""
    return {key: dict(value) if isinstance(value, dict) else value for key, value in part.items()}


def _is_usable(part: Object, runs_calls: bool) -> bool:
    call = field(part, "functionCall")
    if call is None:
        return field(part, "functionResponse") is None and not _is_media_step(part)  # Only the caller gives results.
    well_formed = string(obj(call).get("name")) and isinstance(call.get("args"), dict | None)
    return runs_calls and bool(well_formed) and not is_in_pieces(call)


def _is_media_step(part: Object) -> bool:
    """The steps in which the model looked through a video are refused when they come back."""
    part = camel(part)
    step = part.get("toolCall") or part.get("toolResponse")
    if step is None:
        return part.keys() == {"thoughtSignature"}
    step = camel(obj(step))
    return step.get("toolType") == "MEDIA_PROCESSING" or not any(map(step.get, ("toolType", "args", "response")))


def _add_content(content: Object, update: Object, joiner: Joiner) -> None:
    """Runs of plain text are joined. A signed part is never joined with another."""
    for key, value in update.items():
        content.setdefault(key, [] if key == "parts" else value)
    for part in objects(update.get("parts")):
        parts = content["parts"]
        if not _is_plain_text(part):
            parts.append(part)
        elif parts and _is_plain_text(parts[-1]) and bool(parts[-1].get("thought")) == bool(part.get("thought")):
            joiner.add(parts[-1], "text", part["text"])
        elif part["text"]:
            parts.append(dict(part))


def _is_plain_text(part: Object) -> bool:
    return isinstance(part.get("text"), str) and part.keys() <= {"text", "thought"}
