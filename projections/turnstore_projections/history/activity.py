"""What counts as activity in a conversation, and as spending. Lists, ledgers and erasure all ask here."""

from ..format import events as ev
from ..format.spending import tokens_of

TALK = (ev.MessageAdded, ev.TurnStarted, ev.TurnResumed, ev.TurnLeft)
TALK_TOPICS = {ev.TOPICS[kind] for kind in TALK}
ACTIVE_TOPICS = {*TALK_TOPICS, ev.TOPICS[ev.StateSet]}

BOOKKEEPING = "turnstore."  # State under a name that starts so is the store's own, such as an import's progress.


def is_activity(event: ev.LogEvent) -> bool:
    """Whether it is a message, a turn or a change of state. A conversation with none was last active when created."""
    return isinstance(event, TALK) or (type(event) is ev.StateSet and not event.name.startswith(BOOKKEEPING))


def billed(event: ev.LogEvent) -> list[int] | None:
    """The tokens that an event adds to the bill. A partial reply only repeats those of the response it was cut from."""
    if type(event) is ev.MessageAdded:
        return None if event.kind == "partial" and event.request else event.usage
    return tokens_of(event) if type(event) is ev.RequestEnded else None
