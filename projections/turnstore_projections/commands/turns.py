"""The rules of a turn: who holds the branch, and what each step may write."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, cast

from ..errors import BranchBusy, Conflict, Interrupted, InvalidInput
from ..format import events as ev
from ..format.events import MessageAdded, ProfileStored
from ..history.fold import History, TurnState
from ..wires import wire_named
from ..wires.neutral import Text
from . import keys
from .context import add_context
from .draft import Draft, is_paused
from .inputs import Input, admit, check_not_blank, written
from .outcomes import AwaitedRequest, is_summary_alone
from .queue import deliver

CARRY_ON = "Your reply was cut off. Continue from where it stopped."


class EnteredTurn(NamedTuple):
    """A turn as it stood when it was entered."""

    id: int
    profile: ProfileStored
    held_at: int  # This holder had the branch at this point. It is 0 where the turn was already over.
    reply: MessageAdded | None = None
    request: AwaitedRequest | None = None


def make_way(draft: Draft, *, interrupt: bool = False) -> None:
    """Ends the turn that holds the branch, if asked to or if its holder is gone. Otherwise the branch is busy."""
    turn = draft.history.turn
    if turn is None or not turn.holds_branch:
        return
    if not interrupt and turn.status == "suspended":
        raise BranchBusy(f"Branch {draft.branch!r} has a suspended turn.", "Resume it, or interrupt it.")
    if not interrupt and turn.hold != draft.abandoned_hold:
        raise BranchBusy(
            f"Another turn is running on branch {draft.branch!r}.",
            "Try again when it ends, take over with `interrupt`, or fork. Close every turn, as `with` does.",
        )
    leave(draft, turn, "interrupted" if interrupt else "abandoned")


def start(
    draft: Draft,
    hold: str,
    profile: ProfileStored,
    inputs: Sequence[Input],
    key: str | None,
    actor: str | None,
    context: Input | None = None,
) -> EnteredTurn:
    """Queued input comes first, unless calls are open. The context comes last, but before a reply that is begun."""
    messages = admit(wire_named(profile.wire), inputs)
    if sent := [message for message in messages if not message.aside]:
        check_not_blank(sent[-1], "input")
        if not sent[0].facts.results:
            draft.close_calls(profile)
    started = draft.add(ev.TurnStarted, hold=hold, profile=profile.point, key=key, actor=actor, inputs=len(messages))
    if draft.history.queue and not draft.open:
        deliver(draft, profile, started.point)
    begun = messages.pop() if context and messages and messages[-1].facts.role == "assistant" else None
    for message in messages:
        draft.say(message, profile, started.point)
    add_context(draft, profile, started.point, context)
    if begun:
        draft.say(begun, profile, started.point)
    return EnteredTurn(started.point, profile, started.point)


def repeat(
    draft: Draft,
    hold: str,
    key: str,
    inputs: Sequence[Input],
    actor: str | None,
    context: Input | None,
    *,
    interrupt: bool,
) -> EnteredTurn:
    """A finished turn gives its reply. An unfinished one is taken up again, unless it waits for `resume`.

    Its context left when it was left, so it takes the one that is given now.
    """
    history = draft.history
    started = keys.repeated_turn(draft, key, inputs)
    if reply := history.keys[key][1]:
        return EnteredTurn(
            started.point, history.profile(started.profile), 0, cast(MessageAdded, draft.past.event(reply))
        )
    turn = history.turn
    last = history.message(history.entries[-1]) if history.entries else None
    overtaken = last and last.point > started.point and last.turn != started.point and not last.through
    if turn is None or turn.id != started.point or overtaken:
        raise Conflict("The turn with this key was never finished, and the branch has moved on.", "Use a new key.")
    make_way(draft, interrupt=interrupt)
    entered = _take_up(draft, turn, hold, actor)
    add_context(draft, entered.profile, turn.id, context)
    return entered


def resume(draft: Draft, hold: str, actor: str | None) -> EnteredTurn:
    turn = draft.history.turn
    if turn is None or turn.status != "suspended":
        raise Conflict(f"Branch {draft.branch!r} has no suspended turn.", "Another caller may have resumed it already.")
    return _take_up(draft, turn, hold, actor)


def recover(draft: Draft, hold: str, actor: str | None) -> EnteredTurn:
    """The turn is never left, so its calls stay open. A suspended one waits for a person, and is not for recovery."""
    turn = draft.history.turn
    if turn is None or turn.status != "open":
        raise Conflict(f"Branch {draft.branch!r} has no abandoned turn.", "Another caller may have ended it already.")
    if turn.hold != draft.abandoned_hold:
        raise BranchBusy(
            f"The turn on branch {draft.branch!r} has a holder whose lease has not run out.",
            'Try again if its status turns to "abandoned".',
        )
    return _take_up(draft, turn, hold, actor)


def _take_up(draft: Draft, turn: TurnState, hold: str, actor: str | None) -> EnteredTurn:
    resumed = draft.add(ev.TurnResumed, hold=hold, actor=actor)
    return as_it_stands(draft.history, turn)._replace(held_at=resumed.point, request=None)


def as_it_stands(history: History, turn: TurnState) -> EnteredTurn:
    reply = None
    for point in reversed(history.entries):
        message = history.message(point)
        if point < turn.id or (message.request and message.turn == turn.id):
            reply = message if point > turn.id and (turn.reply or not message.traits & ev.FINAL) else None
            break
    request = AwaitedRequest(turn.request, history.profile(turn.sent_under)) if turn.request else None
    return EnteredTurn(turn.id, history.profile(turn.profile), history.point, reply, request)


def carry_on(draft: Draft, profile: ProfileStored, turn: int) -> None:
    """Readies the history for a request. Providers refuse one that ends in the model's words, as after a cut reply."""
    draft.leave_running(profile, turn)
    entries = draft.history.entries
    if entries and draft.history.message(entries[-1]).kind == "partial":
        draft.say(written(wire_named(profile.wire), "user", [Text(CARRY_ON)]), profile, turn, "notice")


def is_held(history: History, hold: str) -> bool:
    return history.turn is not None and history.turn.hold == hold and history.turn.status == "open"


def held(draft: Draft, hold: str) -> TurnState:
    if draft.history.turn is None or not is_held(draft.history, hold):
        raise Interrupted(f"This turn no longer holds branch {draft.branch!r}.", "Start a new turn to carry on.")
    return draft.history.turn


def check_answerable(history: History, turn: TurnState, options: Mapping[str, Any]) -> None:
    """The model speaks after itself only to summarise, to go on from a summary or a pause, or to finish a reply that
    this turn's caller began."""
    last = history.message(history.entries[-1]) if history.entries else None
    if last is None or last.role != "assistant" or last.calls or options.get("compaction"):
        return
    goes_on = is_paused(last) or (is_summary_alone(last.traits, last.stop_reason) and last.turn != turn.id)
    if not goes_on and (last.request or last.turn != turn.id):
        raise InvalidInput(
            "The history ends with the model's reply, so there is nothing to answer.",
            "Give the turn an input, or regenerate with fork(at=question.point).turn().",
        )


def leave(draft: Draft, turn: TurnState, status: Literal["closed", "failed", "interrupted", "abandoned"]) -> None:
    if draft.open:
        draft.close_calls(draft.history.profile(turn.profile), turn.id)
    draft.add(ev.TurnLeft, status=status)
