"""The rules of queued input: it is stored at once, and a copy enters the history when that is legal."""

from collections.abc import Sequence

from ..errors import InvalidInput
from ..format import events as ev
from ..wires import wire_named
from .draft import Draft
from .inputs import Input, admit, check_plain, restated


def enqueue(draft: Draft, inputs: Sequence[Input]) -> list[ev.MessageAdded]:
    profile = draft.history.active
    if not (messages := admit(wire_named(profile.wire), inputs)):
        raise InvalidInput("There is no input to queue.", "Pass some text.")
    check_plain(messages, "input")
    return [draft.say(message, profile, kind="queued") for message in messages]


def deliver(draft: Draft, profile: ev.ProfileStored, turn: int) -> None:
    for point in draft.history.queue:
        draft.say(restated(draft.history.message(point), ev.DELIVERED), profile, turn)
