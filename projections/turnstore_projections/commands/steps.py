"""One step of a turn: all that must enter the history before its next request, and then that request."""

from collections.abc import Mapping
from typing import Any, NamedTuple, cast

from ..format import events as ev
from ..format.recipes import Payload
from ..history.fold import TurnState
from ..payloads.render import current_view
from ..payloads.upgrades import fitted
from ..wires import wire_named
from . import turns
from .context import state_again
from .continuations import resumption
from .draft import Draft
from .queue import deliver
from .requests import issue


class IssuedRequest(NamedTuple):
    event: ev.RequestIssued
    profile: ev.ProfileStored
    payload: Payload


def next_request(
    draft: Draft, profile: ev.ProfileStored, options: Mapping[str, Any], path: str | None
) -> IssuedRequest:
    """The draft may be the one that starts the turn, so that its input and its first request share a commit."""
    draft.advance()
    turn = cast(TurnState, draft.history.turn)
    turns.carry_on(draft, profile, turn.id)
    draft.advance()
    history = draft.history
    if history.queue and _user_may_speak(draft, profile):
        deliver(draft, profile, turn.id)
        draft.advance()
    if (turn.reminders or turn.set_aside) and _user_may_speak(draft, profile):
        state_again(draft, profile, turn)
        draft.advance()
    turns.check_answerable(history, turn, options)
    return IssuedRequest(*issue(draft, turn.id, profile, options, path))


def _user_may_speak(draft: Draft, profile: ev.ProfileStored) -> bool:
    """Nothing may interrupt a reply that is paused, begun or coming in pieces, nor a provider's own running tool."""
    last = draft.history.last_said
    if draft.open or (last and last.role == "assistant" and not last.traits & ev.FINAL):
        return False
    return not (
        resumption(draft, wire_named(profile.wire)) or current_view(draft.views, draft.history, fitted(profile)).hosted
    )
