"""The rules of a turn: who holds the branch, and what each step may write."""

from collections.abc import Sequence
from typing import Literal

from ..errors import BranchBusy, Conflict, Interrupted, InvalidInput
from ..format import events as ev
from ..format.events import MessageAdded, ProfileStored
from ..history.fold import History, TurnState
from ..history.message import items_in, parts_of, text_of
from ..wires import wire_named
from ..wires.neutral import Text
from .draft import Draft, is_paused
from .inputs import IncomingMessage, written

CARRY_ON = "Your reply was cut off. Continue from where it stopped."


def make_way(draft: Draft, *, interrupt: bool = False, dead: str | None = None) -> None:
    """Ends the turn that holds the branch, if asked to or if its hold is the `dead` one. Else the branch is busy."""
    turn = draft.history.turn
    if turn is None or not turn.holds_branch:
        return
    if not interrupt and turn.status == "suspended":
        raise BranchBusy(f"Branch {draft.branch!r} has a suspended turn.", "Resume it, or interrupt it.")
    if not interrupt and turn.hold != dead:
        raise BranchBusy(
            f"Another turn is running on branch {draft.branch!r}.",
            "Try again when it ends, take over with `interrupt`, or fork. Close every turn, as `with` does.",
        )
    leave(draft, turn, "interrupted" if interrupt else "abandoned")


def start(
    draft: Draft,
    hold: str,
    profile: ProfileStored,
    inputs: Sequence[IncomingMessage],
    key: str | None,
    actor: str | None,
) -> ev.TurnStarted:
    if inputs and _is_blank(inputs[-1]):
        raise InvalidInput("The input is blank, which providers refuse.", "Pass some text, or no input at all.")
    if inputs and not inputs[0].facts.results:
        draft.close_calls(profile)
    started = draft.add(ev.TurnStarted, hold=hold, profile=profile.point, key=key, actor=actor, inputs=len(inputs))
    for message in inputs:
        draft.say(message, profile, started.point)
    return started


def _is_blank(message: IncomingMessage) -> bool:
    flawed = message.facts.flawed and message.facts.role == "user"
    return flawed and not wire_named(message.wire).tidy(items_in(message.data), reasoning=True, markers=True)


def resume(draft: Draft, hold: str, actor: str | None) -> TurnState:
    turn = draft.history.turn
    if turn is None or turn.status != "suspended":
        raise Conflict(f"Branch {draft.branch!r} has no suspended turn.", "Another caller may have resumed it already.")
    draft.add(ev.TurnResumed, hold=hold, actor=actor)
    return turn


def unfinished(history: History, started: int) -> TurnState:
    """The turn that began at this point, if nothing has followed it."""
    turn = history.turn
    last = history.message(history.entries[-1]) if history.entries else None
    overtaken = last and last.point > started and last.turn != started and not last.through
    if turn is None or turn.id != started or overtaken:
        raise Conflict("The turn with this key was never finished, and the branch has moved on.", "Use a new key.")
    return turn


def carry_on(draft: Draft, profile: ProfileStored, turn: int) -> None:
    """Follows a partial reply with a notice, since providers refuse a history that ends with the model's words."""
    entries = draft.history.entries
    if entries and draft.history.message(entries[-1]).kind == "partial":
        draft.say(written(wire_named(profile.wire), "user", [Text(CARRY_ON)]), profile, turn, "notice")


def is_held(history: History, hold: str) -> bool:
    return history.turn is not None and history.turn.hold == hold and history.turn.status == "open"


def held(draft: Draft, hold: str) -> TurnState:
    if draft.history.turn is None or not is_held(draft.history, hold):
        raise Interrupted(f"This turn no longer holds branch {draft.branch!r}.", "Start a new turn to carry on.")
    return draft.history.turn


def check_answerable(history: History, turn: TurnState) -> None:
    """The model speaks after itself only to finish a paused reply, or one that this turn's caller began."""
    last = history.message(history.entries[-1]) if history.entries else None
    if last is None or last.role != "assistant" or last.calls:
        return
    if not is_paused(last) and (last.request or last.turn != turn.id):
        raise InvalidInput(
            "The history ends with the model's reply, so there is nothing to answer.",
            "Give the turn an input, or regenerate with fork(at=question.point).turn().",
        )


def leave(draft: Draft, turn: TurnState, status: Literal["closed", "failed", "interrupted", "abandoned"]) -> None:
    if draft.open:
        draft.close_calls(draft.history.profile(turn.profile), turn.id)
    draft.add(ev.TurnLeft, status=status)


def record(draft: Draft, turn: TurnState, request: int, profile: ProfileStored, reply: IncomingMessage) -> MessageAdded:
    if turn.request != request:
        raise Conflict(
            "The turn has moved on since the request that this answers, so the response is only logged.",
            "Make one model call at a time in a turn. For several at once, fork.",
        )
    return draft.say(reply, profile, turn.id, request=request)


def record_unfinished(
    draft: Draft,
    request: int,
    profile: ProfileStored,
    reply: IncomingMessage,
    raw: bytes,
    outcome: Literal["cut", "late"],
) -> MessageAdded:
    """Logs a cut or late response. Its text enters the history only if nothing has come after the request.

    Where it does not, the message returned is not stored, and has the point of the log entry.
    """
    logged = draft.add(ev.RequestEnded, request=request, outcome=outcome, usage=reply.usage, response=raw)
    turn = draft.history.turn
    unstored = MessageAdded(*logged[:4], reply.wire, "assistant", "partial", 0, 0, request, 0, None, None, profile.name)
    text = text_of(parts_of(unstored._replace(data=reply.data)))
    if not text.strip() or turn is None or turn.request != request:
        return unstored
    partial = written(wire_named(reply.wire), "assistant", [Text(text)])._replace(usage=reply.usage)
    return draft.say(partial, profile, turn.id, "partial", request)
