"""Taking a branch: for a new turn, a repeated key or a suspended turn; and appending under a key."""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from turnstore_projections.commands import turns
from turnstore_projections.commands.draft import Draft
from turnstore_projections.commands.inputs import Input, admit
from turnstore_projections.errors import Conflict
from turnstore_projections.format import events as ev
from turnstore_projections.history.fold import History, TurnState
from turnstore_projections.wires import wire_named

from .reader import Reader


class EnteredTurn(NamedTuple):
    """A turn as it stood when it was entered."""

    id: int
    profile: ev.ProfileStored
    held_at: int  # the event that gave this holder the branch; 0 where the turn had already finished
    reply: ev.MessageAdded | None = None
    request: tuple[int, ev.ProfileStored] | None = None  # the one that awaits its response


def earlier_use(
    reader: Reader, point: int, expected: type[ev.TurnStarted | ev.RetryKeyUsed], inputs: Sequence[Input]
) -> tuple[ev.LogEvent, list[ev.MessageAdded]]:
    """The event that first used a key, and its messages, if this call repeats it.

    No digest of the content is kept to compare with, since one could confirm a guess after erasure.
    """
    events = reader.scan(point, reader.tip.head)
    first = next(events, None)
    if isinstance(first, expected):
        message = (event for event in events if isinstance(event, ev.MessageAdded) and event.kind != "notice")
        stored = list(islice(message, first.inputs))
        given = admit(wire_named(stored[0].wire), inputs) if stored else inputs
        same = len(given) == len(stored) and all(
            old.erased or old.data == getattr(new, "data", None) for old, new in zip(stored, given, strict=True)
        )
        if same or (not inputs and expected is ev.TurnStarted):
            return first, stored
    raise Conflict(f"This key was used at point {point}, with other content.", "Use a new key for new content.")


def taken_up(draft: Draft, turn: TurnState) -> EnteredTurn:
    """An existing turn, which the draft's last event takes up again."""
    return as_it_stands(draft.history, turn, draft.events[-1].point)._replace(request=None)


def as_it_stands(history: History, turn: TurnState, held_at: int) -> EnteredTurn:
    reply = None
    for point in reversed(history.entries):
        message = history.message(point)
        if point < turn.id or (message.request and message.turn == turn.id):
            reply = message if point > turn.id and (turn.reply or not message.traits & ev.FINAL) else None
            break
    request = (turn.request, history.profile(turn.sent_under)) if turn.request else None
    return EnteredTurn(turn.id, history.profile(turn.profile), held_at, reply, request)


def repeat(
    draft: Draft,
    reader: Reader,
    key: str,
    inputs: Sequence[Input],
    hold: str,
    actor: str | None,
    *,
    interrupt: bool,
    dead: str | None,
) -> EnteredTurn:
    """A finished turn gives its reply; an unfinished one is taken up again, unless it waits for `resume`."""
    history = draft.history
    point, reply = history.keys[key]
    started, _ = earlier_use(reader, point, ev.TurnStarted, inputs)
    assert isinstance(started, ev.TurnStarted)
    if reply:
        message = reader.event(reply)
        assert isinstance(message, ev.MessageAdded)
        return EnteredTurn(point, history.profile(started.profile), 0, message)
    turn = turns.unfinished(history, point)
    turns.make_way(draft, interrupt=interrupt, dead=dead)
    draft.add(ev.TurnResumed, hold=hold, actor=actor)
    return taken_up(draft, turn)
