"""The rules of a turn's context: inputs that its own requests hold, and no later turn's.

Context leaves the history when its turn has its final reply, or ends without one. A reminder is context in a
provider's own form, which stays in place and is hidden by the next user message. That keeps the cache and bound
reasoning whole. Only a system message becomes one, because the form has a system prompt's authority, which retrieved
text must never gain unasked.
"""

from collections.abc import Mapping
from typing import cast

from ..format import events as ev
from ..history.fold import TurnState
from ..wires import wire_named
from ..wires.neutral import Text
from ..wires.providers import provider_of
from .draft import Draft
from .inputs import IncomingMessage, Input, admit, check_plain, restated, written


def add_context(draft: Draft, profile: ev.ProfileStored, turn: int, context: Input | None) -> None:
    if not context:
        return
    given = context if isinstance(context, list | tuple) else [context]
    # A search may find an empty passage, which must not cost the user their turn.
    values = [value for value in given if not (isinstance(value, str) and not value.strip())]
    instructions = [text for value in values if (text := _instruction(value))]
    messages = admit(wire_named(profile.wire), [value for value in values if not _instruction(value)])
    messages += [_as_instruction(profile, text) for text in instructions]
    check_plain(messages, "context")
    for message in messages:
        draft.say(message, profile, turn, "context")


def _instruction(value: object) -> str:
    """The text of a plain system message, which context takes in the same form on every wire."""
    is_plain = isinstance(value, Mapping) and value.keys() == {"role", "content"} and value["role"] == "system"
    text = cast(Mapping[str, object], value)["content"] if is_plain else None
    return text if isinstance(text, str) and not text.isspace() else ""


def _as_instruction(profile: ev.ProfileStored, text: str) -> IncomingMessage:
    wire = wire_named(profile.wire)
    if not wire.takes_reminders(provider_of(profile), profile.model):
        return written(wire, "system", [Text(text)])
    [reminder] = admit(wire, [wire.reminder(text)])
    return reminder._replace(traits=reminder.traits | ev.REMINDER)


def state_again(draft: Draft, profile: ev.ProfileStored, turn: TurnState) -> None:
    """Brings back the context that the next request would lack.

    Tool results are a user message too, so they hide the turn's reminders. And all context leaves with a final reply.
    """
    history = draft.history
    hidden = bool(history.entries) and history.message(history.entries[-1]).role in ("user", "tool")
    for point in (*turn.set_aside, *(turn.reminders if hidden else ())):
        message = cast(ev.MessageAdded, history.stored.get(point) or draft.past.event(point))
        if not message.erased:
            draft.say(restated(message), profile, turn.id, "context")
