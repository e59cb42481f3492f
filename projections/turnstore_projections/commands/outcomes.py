"""The rules for what comes of a request. Its outcome is written once, and never holds content that was erased."""

from itertools import takewhile
from typing import Literal, NamedTuple, cast

from ..errors import Conflict, Interrupted
from ..format import events as ev
from ..format.events import MessageAdded, ProfileStored
from ..history.fold import TurnState
from ..history.message import text_of
from ..wires import wire_named
from ..wires.base import items_in
from ..wires.neutral import Text
from .continuations import token_in, with_earlier_pieces
from .draft import Draft
from .inputs import written
from .replies import AdmittedResponse


class AwaitedRequest(NamedTuple):
    """A request whose response is yet to be stored."""

    point: int
    profile: ProfileStored


def end_request(
    draft: Draft,
    point: int,
    outcome: Literal["failed", "cut", "late"],
    *,
    error: str | None = None,
    usage: list[int] | None = None,
    response: bytes = b"",
) -> ev.RequestEnded:
    """Logs how a request ended without a reply. Every failure, and every cut or late response, is stored here."""
    for event in draft.past.events_from(point + 1):
        if isinstance(event, MessageAdded | ev.RequestEnded) and event.request == point:
            raise Conflict(f"The request at point {point} has its outcome already.", "Ask for the next request.")
    if draft.past.event(point).erased:  # A redaction came while it was in flight, and these may quote what it held.
        error, response = None, b""
    return draft.add(ev.RequestEnded, request=point, outcome=outcome, error=error, usage=usage, response=response)


def check_issued_to(draft: Draft, request: ev.RequestIssued, hold: str) -> None:
    """Only a holder of the turn that made a request may say what came of it."""

    def in_turn(event: ev.LogEvent) -> bool:
        return event.point == request.turn or not isinstance(event, ev.TurnStarted)

    events = takewhile(in_turn, draft.past.events_from(request.turn)) if request.turn else ()
    if not any(isinstance(event, ev.TurnStarted | ev.TurnResumed) and event.hold == hold for event in events):
        raise Interrupted(
            f"This token never held the turn that made the request at point {request.point}.",
            "Pass the token of that turn.",
        )


def record_reply(draft: Draft, turn: TurnState, request: AwaitedRequest, response: AdmittedResponse) -> MessageAdded:
    """A turn awaits a request only until it has an outcome, so this needs no look at the log."""
    if turn.request != request.point:
        raise Conflict(
            "The turn has moved on since the request that this answers, so the response is only logged.",
            "Make one model call at a time in a turn. For several at once, fork.",
        )
    reply = with_earlier_pieces(draft, *request, response)
    if is_summary_alone(reply.traits, reply.stop_reason) and (last := draft.history.last_said) and last.answers:
        reply = reply._replace(traits=reply.traits & ~ev.FINAL)  # The model has yet to act on those results.
    return draft.say(reply, request.profile, turn.id, request=request.point)


def is_summary_alone(traits: int, stop_reason: str | None) -> bool:
    """Whether a reply stopped after the provider's summary, with no answer."""
    return bool(traits & ev.COMPACTION) and stop_reason == "compaction"


def record_unfinished(
    draft: Draft,
    request: AwaitedRequest,
    response: AdmittedResponse,
    outcome: Literal["cut", "late"],
    *,
    is_next: bool | None = None,
) -> MessageAdded:
    """Logs a cut or late response. Its text enters the history only if nothing has come after the request.

    `is_next` says so for a request that no turn made. Where the text does not enter, the message returned is not
    stored, and has the point of the log entry. That is also so of a piece that the next request will resume.
    """
    turn = draft.history.turn
    awaited = turn is not None and turn.request == request.point
    reply = with_earlier_pieces(draft, *request, response)
    logged = end_request(draft, request.point, outcome, usage=reply.usage, response=response.raw)
    wire = wire_named(reply.wire)
    text = text_of(wire.read(items_in(reply.data))) if reply.data and logged.response else ""
    partial = written(wire, "assistant", [Text(text)])._replace(usage=reply.usage) if text.strip() else None
    resumable = token_in(wire, logged) is not None
    if partial and not resumable and (awaited if is_next is None else is_next):
        return draft.say(partial, request.profile, cast(TurnState, turn).id if awaited else 0, "partial", request.point)
    return MessageAdded(
        point=logged.point,
        branch=logged.branch,
        erased=False,
        time=logged.time,
        wire=reply.wire,
        role="assistant",
        kind="partial",
        traits=0,
        turn=0,
        request=request.point,
        through=0,
        calls=None,
        answers=None,
        agent=request.profile.name,
        data=partial.data if partial and resumable else b"",
    )
