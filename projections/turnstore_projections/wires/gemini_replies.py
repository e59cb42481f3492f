"""Gemini's responses and streams."""

from collections.abc import Iterable

from ..jsonio import Object
from .base import Reply
from .deltas import STREAM_ERROR, Joiner, in_order, overlay
from .gemini_fields import NAME, camel, field
from .json_access import count, is_objects, obj, objects, present, require, require_response, string, without
from .neutral import Usage


def reply(response: Object) -> Reply:
    response = camel(response) if isinstance(response, dict) else response
    require_response(response, NAME, "candidates", "promptFeedback", "usageMetadata")
    require(is_objects(response.get("candidates") or []), NAME, "candidates must be a list of objects")
    candidate = camel(next(iter(response.get("candidates") or ()), {}))
    content = obj(candidate.get("content"))
    require(is_objects(content.get("parts") or []), NAME, "a candidate's parts must be a list of objects")
    parts = [part for part in content.get("parts") or () if not _is_media_step(part)]
    stop_reason = candidate.get("finishReason") or field(obj(response.get("promptFeedback")), "blockReason")
    usage = _usage(camel(obj(response.get("usageMetadata"))))
    return Reply([{**content, "role": "model", "parts": parts}], usage, string(stop_reason) or None)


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
    response |= {"candidates": in_order(candidates)} | present({"usageMetadata": usage})
    ended = candidates.get(0, {}).get("finishReason") or field(obj(response.get("promptFeedback")), "blockReason")
    return response, bool(ended) and STREAM_ERROR not in response


def stream_text(event: Object) -> str:
    content = next((obj(c.get("content")) for c in objects(event.get("candidates")) if not c.get("index")), {})
    return "".join(string(part.get("text")) for part in objects(content.get("parts")) if not part.get("thought"))


def _is_media_step(part: Object) -> bool:
    """The steps in which the model looked through a video are refused when they come back."""
    part = camel(part)
    step = part.get("toolCall") or part.get("toolResponse")
    if step is None:
        return part.keys() == {"thoughtSignature"}
    step = camel(obj(step))
    return step.get("toolType") == "MEDIA_PROCESSING" or not any(map(step.get, ("toolType", "args", "response")))


def _usage(usage: Object) -> Usage | None:
    if not usage:
        return None
    cached = count(usage.get("cachedContentTokenCount"))
    prompt = count(usage.get("promptTokenCount")) + count(usage.get("toolUsePromptTokenCount"))
    output = count(usage.get("candidatesTokenCount")) + count(usage.get("thoughtsTokenCount"))
    return Usage(max(prompt - cached, 0), cached, 0, output)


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
