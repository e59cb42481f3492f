"""What happened to a branch, as typed changes: the one way out for code that keeps a projection of its own.

Turns, requests and profiles are left out, since they change neither the history nor the state. So are a turn's
context and queued input, which are no lasting part of it.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from ..format import events as ev
from ..jsonio import Json, loads
from .message import Message


@dataclass(slots=True)
class Created:
    point: int
    owner: str | None


@dataclass(slots=True)
class Forked:
    """The changes before this one are inherited from `parent`."""

    point: int
    parent: str


@dataclass(slots=True)
class Added:
    """A message joined the end of the history, unless its kind is "orphan"."""

    point: int
    message: Message


@dataclass(slots=True)
class Observed:
    """A recording client kept its own copy of a message that it saw pass. The history did not change."""

    point: int
    message: Message


@dataclass(slots=True)
class Compacted:
    """A summary replaced the history through the point `message.through`."""

    point: int
    message: Message


@dataclass(slots=True)
class Edited:
    """A message entered the history at the point `message.through`, and not at its end."""

    point: int
    message: Message


@dataclass(slots=True)
class Excluded:
    point: int
    time: int
    target: int


@dataclass(slots=True)
class Rewound:
    point: int
    time: int
    to: int


@dataclass(slots=True)
class Redacted:
    """Content was destroyed. `target` is the message's point, or None if the message itself is on another branch."""

    point: int
    target: int | None


@dataclass(slots=True)
class StateChanged:
    """`data` is the value as JSON. It is empty where the name was removed."""

    point: int
    name: str
    data: bytes

    @property
    def value(self) -> Json:
        return loads(self.data) if self.data else None


@dataclass(slots=True)
class Updated:
    """`metadata` is now the whole metadata of `branch`, which for an inherited change is an ancestor."""

    point: int
    branch: str
    metadata: Json


Change = (
    Created | Forked | Added | Observed | Compacted | Edited | Excluded | Rewound | Redacted | StateChanged | Updated
)


def changes_in(events: Iterable[ev.LogEvent]) -> list[Change]:
    return [change for change in map(_change, events) if change is not None]


def _change(event: ev.LogEvent) -> Change | None:
    if type(event) is ev.StateSet:
        return None if event.erased and not event.name else StateChanged(event.point, event.name, event.value)
    if type(event) is ev.MessageAdded:
        if event.kind in ("context", "queued"):
            return None
        if event.through:
            return (Compacted if event.kind == "summary" else Edited)(event.point, Message(event))
        return (Observed if event.kind == "observed" else Added)(event.point, Message(event))
    match event:
        case ev.ConversationCreated():
            return Created(event.point, event.owner)
        case ev.BranchForked():
            return Forked(event.point, event.parent)
        case ev.MetadataUpdated() if not event.erased:
            return Updated(event.point, event.branch, loads(event.metadata or b"{}"))
        case ev.MessageExcluded():
            return Excluded(event.point, event.time, event.message)
        case ev.BranchRewound():
            return Rewound(event.point, event.time, event.to)
        case ev.ContentErased():
            return Redacted(event.point, event.message or None)
    return None
