"""The rules of retry keys: a call that repeats a key gets what the first call did, or else a `Conflict`.

A repeat is compared with the stored events. No digest of them is kept, since one could confirm a guess after erasure.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice, takewhile

from ..errors import Conflict
from ..format import events as ev
from ..format.events import LogEvent, MessageAdded
from ..wires import wire_named
from .draft import Draft
from .inputs import IncomingMessage, Input, admit


def repeated_turn(draft: Draft, key: str, inputs: Sequence[Input]) -> ev.TurnStarted:
    """The start of the turn that used this key. A repeat may leave out the input."""
    point = draft.history.keys[key][0]
    events = draft.past.events_from(point)
    started = next(events)
    if not isinstance(started, ev.TurnStarted) or (inputs and not _same(_messages(events, started.inputs), inputs)):
        raise _used(point, "content")
    return started


def repeated_append(
    draft: Draft, key: str, inputs: Sequence[Input], state: Mapping[str, bytes], rewind: int | None
) -> list[MessageAdded]:
    """The messages that the first append under this key stored."""
    point = draft.history.keys[key][0]
    events = draft.past.events_from(point)
    used = next(events)
    if not isinstance(used, ev.RetryKeyUsed) or not _same(stored := _messages(events, used.inputs), inputs):
        raise _used(point, "content")
    # The events of one write share its time, and its state comes last.
    values = list(takewhile(lambda event: isinstance(event, ev.StateSet) and event.time == used.time, events))
    if len(values) != len(state) or not all(_is_set(event, state) for event in values):
        raise _used(point, "state")
    if _rewind_before(draft, used) != rewind:
        raise _used(point, "arguments")
    return stored


def _messages(events: Iterator[LogEvent], count: int) -> list[MessageAdded]:
    """The caller's own, without what the store put among them."""
    messages = (event for event in events if isinstance(event, MessageAdded) and not event.traits & ev.DELIVERED)
    return list(islice((message for message in messages if message.kind not in ("notice", "context")), count))


def _same(stored: list[MessageAdded], inputs: Sequence[Input]) -> bool:
    if not stored:
        return all(isinstance(value, list | tuple) and not value for value in inputs)
    given = admit(wire_named(stored[0].wire), inputs)
    return len(given) == len(stored) and all(map(_is_stored_as, given, stored))


def _is_stored_as(given: IncomingMessage, stored: MessageAdded) -> bool:
    # A repair also stores a result with no call as an orphan.
    same_place = given.aside == (stored.kind == "orphan") or bool(given.facts.results and not given.aside)
    return same_place and (stored.erased or (stored.data, stored.attachment) == (given.data, given.attachment))


def _is_set(event: LogEvent, state: Mapping[str, bytes]) -> bool:
    return event.erased or (isinstance(event, ev.StateSet) and state.get(event.name) == event.value)


def _rewind_before(draft: Draft, used: ev.RetryKeyUsed) -> int | None:
    """The point that the same write rewound to. Only a profile, the queue and closed calls can lie between."""
    for point in range(used.point - 1, 0, -1):
        event = draft.past.event(point)
        if isinstance(event, ev.BranchRewound) and event.time == used.time:
            return event.to
        is_stores_own = isinstance(event, MessageAdded) and event.kind in ("notice", "queued")
        if not (is_stores_own or isinstance(event, ev.ProfileStored | ev.ProfileAdopted)):
            break
    return None


def _used(point: int, what: str) -> Conflict:
    return Conflict(f"This key was used at point {point}, with other {what}.", f"Use a new key for new {what}.")
