"""A reply that comes in pieces, as Gemini's long ones do.

Each piece but the last is logged as a cut response, and holds a token. The same request with that token gets the next
piece. The history does not change until the last, and then takes them all as one reply.
"""

from collections.abc import Iterable
from contextlib import suppress
from itertools import takewhile

from ..errors import InvalidInput
from ..format import events as ev
from ..history.fold import History
from ..jsonio import Object, loads
from ..wires import wire_named
from ..wires.base import Wire
from .draft import Draft
from .inputs import IncomingMessage
from .replies import AdmittedResponse, rejoined


def token_in(wire: Wire, event: ev.LogEvent) -> Object | None:
    """The field that resumes the response in this event, if it is a piece of a reply."""
    if wire.resumption_field and isinstance(event, ev.RequestEnded) and event.outcome == "cut" and event.response:
        with suppress(InvalidInput):  # The request may have been on another wire.
            return wire.reply(loads(event.response)).next_fields
    return None


def resumption(draft: Draft, wire: Wire) -> Object:
    """The field with which the next request resumes this turn's unfinished reply. It is empty if there is none."""
    events = _since_last_change(draft, wire, draft.history.point + 1)
    return next(filter(None, (token_in(wire, event) for event in reversed(events))), {})


def pieces_before(message: ev.MessageAdded, events: Iterable[ev.LogEvent]) -> list[ev.LogEvent]:
    """The pieces that a reply may have been joined from, and the requests that hold their tokens.

    `events` are those of the reply's own branch.
    """
    wire = wire_named(message.wire)
    found: list[ev.LogEvent] = []
    for event in (
        takewhile(lambda e: e.point < message.point, events) if wire.resumption_field and message.request else ()
    ):
        if isinstance(event, ev.MessageAdded) and event.kind not in ev.OUTSIDE_HISTORY:
            found = []
        elif token_in(wire, event) or (found and isinstance(event, ev.RequestIssued)):
            found.append(event)
    return found


def with_earlier_pieces(
    draft: Draft, request: int, profile: ev.ProfileStored, response: AdmittedResponse
) -> IncomingMessage:
    """The reply, preceded by the pieces that its request resumed."""
    wire, turn, reply = wire_named(profile.wire), draft.history.turn, response.reply
    if not wire.resumption_field:
        return reply
    field = f'"{wire.resumption_field}"'.encode()
    if not (turn and turn.request == request) and field not in profile.empty_body:  # Another program sent no token.
        return reply
    latest: list[ev.RequestEnded] = []
    resumed: dict[int, list[ev.RequestEnded]] = {}
    for event in _since_last_change(draft, wire, request):
        if isinstance(event, ev.RequestIssued):
            resumed[event.point] = (
                latest if field in (event.tail or draft.history.profile(event.profile).empty_body) else []
            )
        elif isinstance(event, ev.RequestEnded) and token_in(wire, event):
            latest = [*resumed.get(event.request, ()), event]
    pieces = [loads(piece.response) for piece in resumed.get(request, ())]
    return rejoined(wire, pieces, response.raw) if pieces else reply


def _since_last_change(draft: Draft, wire: Wire, request: int) -> list[ev.LogEvent]:
    """The events after the history or the turn last changed, or none if no piece can lie before this request."""
    history = draft.history
    if not wire.resumption_field:
        return []
    last = _last_change(history)
    # The fold keeps no outcomes, so the log is read only where some point is unaccounted for.
    if all(point in history.stored for point in range(last + 1, request)):
        return []
    return list(draft.past.events_from(last + 1))


def _last_change(history: History) -> int:
    # Results stand in the order of their calls, so the latest of them need not be the last.
    results = takewhile(lambda point: history.message(point).answers, reversed(history.entries))
    edits = (edit.point for edit in history.edits[-1:])
    return max(history.turn.id if history.turn else 0, *history.entries[-1:], *results, *edits, 0)
