"""What counts as activity in a conversation, and as spending. Lists, ledgers and erasure all ask here."""

from collections.abc import Iterable

from ..format import events as ev

ACTIVE_TOPICS = (ev.TOPICS[ev.MessageAdded], ev.TOPICS[ev.TurnStarted])


def last_activity(created: int, active_times: Iterable[int]) -> int:
    """The time of the latest message or turn on any branch, or with none of the conversation's creation."""
    return max(active_times, default=created)


def billed(event: ev.LogEvent) -> list[int] | None:
    """The tokens that an event adds to the bill. A partial reply only repeats those of the response it was cut from."""
    if type(event) is ev.MessageAdded:
        return None if event.kind == "partial" and event.request else event.usage
    return event.usage if type(event) is ev.RequestEnded else None
