"""What a redaction or a deletion spares of the events that it destroys. It is kept in the erasure's own record."""

from collections.abc import Iterable
from typing import Any

from ..jsonio import Object
from . import events as ev
from .spending import tokens_of

TOPICS = {
    ev.TOPICS[kind] for kind in (ev.MessageAdded, ev.RequestIssued, ev.RequestEnded, ev.ProfileStored, ev.StateSet)
}


def spared_of(event: ev.LogEvent, action: str) -> Object:
    """The fields that outlast the event: what the bill needs, and the name of a state that is to read as removed."""
    if event.erased:
        return {}
    if isinstance(event, ev.MessageAdded | ev.RequestEnded) and event.usage:
        return {"usage": tokens_of(event)}
    if isinstance(event, ev.RequestIssued):  # The path tells which platform billed it.
        extra = {name: value for name, value in (event.extra or {}).items() if name in ("labels", "path")}
        return {"extra": extra} if extra else {}
    if isinstance(event, ev.ProfileStored):
        return {"digest": f"+{event.provider}", "name": event.name, "wire": event.wire, "model": event.model}
    if isinstance(event, ev.StateSet) and action == "redact" and not event.name.startswith(ev.QUOTING):
        return {"name": event.name}
    return {}


def spared_in(records: Iterable[ev.LogEvent]) -> dict[tuple[str, int], Object]:
    """What the erasures among these events spared, by branch and point."""
    erasures = (record for record in records if type(record) is ev.ContentErased)
    return {(record.branch, point): fields for record in erasures for point, fields in record.spared or ()}


def with_spared(event: Any, spared: dict[tuple[str, int], Object]) -> ev.LogEvent:
    fields = spared.get((event.branch, event.point)) if event.erased else None
    restored: ev.LogEvent = event._replace(**fields) if fields else event
    return restored
