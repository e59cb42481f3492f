"""Tells a side call, such as one for a title, from the conversation whose id it shares."""

import re
from contextlib import suppress

from ..errors import InvalidInput
from ..history.message import text_of
from ..history.preview import preview_of
from ..jsonio import loads
from ..wires import wire_named
from ..wires.base import RequestHead
from ..wires.json_access import obj
from .record import RecordingPlan

_ASKS_FOR_A_TITLE = re.compile(
    r"\b(generat|writ|creat|giv|suggest|produc|extract|provid)\w*\b[^.]{0,80}\btitles?\b|\btitle generator\b", re.I
)
_OF_A_CONVERSATION = re.compile(r"\b(conversation|chat|session|thread)s?\b", re.I)
_READ = 2000  # characters of a prompt, in which it says what it wants
_ALIKE = 40  # Two prompts that share this many characters at either end are taken for versions of one.


def is_known_side_call(plan: RecordingPlan, named_by_header: bool) -> bool:
    """Whether a request is a side call by its own words, whatever it shares with the branch, which may be empty.

    A program that names its conversations in code may well write titles as its main work, so more is asked of it.
    """
    head, history, count = plan.described.head, plan.history, len(plan.alignment.pieces)
    if head.tools or not count or not plan.owns_messages:
        return False
    if not history.entries and count > 2:  # It was taken for a side call at first, but has gone on.
        return False
    system, last = _system(head)[:_READ], plan.alignment.reading(count - 1)
    asked = text_of(last.parts)[:_READ] if last.role == "user" else ""
    is_probe = head.params.get("max_tokens") == 1 and not system and count == 1  # It tries a key or a quota.
    by_system = _asks_for_a_title(system) and (named_by_header or _OF_A_CONVERSATION.search(f"{system} {asked}"))
    if not (is_probe or by_system or (_asks_for_a_title(asked) and _OF_A_CONVERSATION.search(asked))):
        return False
    return not history.entries or is_another_agents(plan)  # A user may ask the usual agent for a title, too.


def _asks_for_a_title(text: str) -> bool:
    return "title" in text.lower() and bool(_ASKS_FOR_A_TITLE.search(text))


def is_another_agents(plan: RecordingPlan) -> bool:
    """Whether a request comes from another agent than the branch's, and so is a side call if it shares no message.

    The same agent starts afresh when its first message is edited or its whole history is summarised.
    """
    head, theirs = plan.described.head, _standing_head(plan)
    one, other = _system(head), _system(theirs)
    same_prompt = one[:_ALIKE] == other[:_ALIKE] or one[-_ALIKE:] == other[-_ALIKE:]
    return not gains_tools(plan) and (not same_prompt or len(head.tools) != len(theirs.tools))


def gains_tools(plan: RecordingPlan) -> bool:
    """A request with tools is no side call to one that had none, which more likely was the side call itself."""
    return bool(plan.described.head.tools) and not _standing_head(plan).tools


def first_typed(plan: RecordingPlan) -> str:
    readings = map(plan.alignment.reading, range(len(plan.alignment.pieces)))
    return next(filter(None, (preview_of(text_of(read.parts)) for read in readings if read.role == "user")), "")


def _system(head: RequestHead) -> str:
    """The prompt's words, without the JSON around them, which any two prompts would share."""
    return " ".join(_texts(head.system))


def _texts(value: object) -> list[str]:
    if isinstance(value, dict):
        value = [value.get(key) for key in ("text", "content", "parts")]
    if isinstance(value, list | tuple):
        return [text for item in value for text in _texts(item)]
    return [value] if isinstance(value, str) else []


def _standing_head(plan: RecordingPlan) -> RequestHead:
    profile = plan.history.profile(plan.history.standing)
    with suppress(InvalidInput, ValueError):
        return wire_named(profile.wire).split(obj(loads(profile.empty_body)))[0]
    return RequestHead(profile.model, None, (), {})
