"""What the catalogue knows of a conversation. Tallies add up in any order, so branches can be taken in in any."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import orjson

from ..format import events as ev
from ..format.ranges import merged, ranges_of
from ..history.activity import billed, is_activity
from ..history.message import Message
from ..history.preview import preview_of
from ..jsonio import loads

_QUARTER = 15 * 60 * 10**6  # In microseconds. A day starts on a quarter of an hour in every time zone.
_NEVER = -(2**62)  # A helper counts as last spoken on at this time, so that any other branch comes first.


class BranchStretch(NamedTuple):
    """Consecutive events of one branch's own."""

    conversation: str
    branch: str
    forked_at: int
    live: bool
    helper: bool
    first: bool  # no earlier stretch of this branch has been counted
    events: Sequence[ev.LogEvent]
    damage: str | None


class Tally(NamedTuple):
    """The counts and facts that a conversation's listing shows."""

    id: str
    created: int = 0
    times: Sequence[int] = ()  # of the first and the last activity
    branches: int = 0
    messages: int = 0
    requests: int = 0
    usage: Sequence[int] = (0, 0, 0, 0)
    agents: Sequence[str] = ()
    models: Sequence[str] = ()
    opening: Sequence[Any] = ()  # where the first thing that a user said lies, then its text
    active: Sequence[Any] = ()  # when a live branch last had a message, how early it forked, and its id
    damage: str | None = None
    revised: int = 0  # the point of the root's latest update
    busy: Sequence[Sequence[int]] = ()  # the quarters of an hour that had any activity, as ranges
    owner: str | None = None
    metadata: bytes = b""

    @classmethod
    def of(cls, stretch: BranchStretch) -> "Tally":
        events, live = stretch.events, stretch.live
        times = [event.time for event in events if is_activity(event)]
        spoken = max((event.time for event in events if type(event) is ev.MessageAdded), default=0)
        kept = [event for event in events if not event.erased]
        stored = [event for event in kept if type(event) is ev.MessageAdded]
        profiles = [event for event in kept if type(event) is ev.ProfileStored]
        asked = (message for message in stored if message.role == "user" and message.kind == "message")
        openings = (
            [stretch.forked_at, m.point, stretch.branch, text] for m in asked if (text := preview_of(Message(m).text))
        )
        tally = cls(
            id=stretch.conversation,
            times=[min(times), max(times)] if times else (),
            branches=int(live and stretch.first),
            messages=sum(map(ev.in_transcript, stored)),
            requests=sum(type(event) is ev.RequestIssued for event in events),
            usage=_summed([usage for usage in map(billed, events) if usage]),
            agents=sorted(
                {profile.name for profile in profiles} | {message.agent for message in stored if message.agent}
            ),
            models=sorted({profile.model for profile in profiles}),
            opening=() if stretch.helper else next(openings, ()),
            active=[_NEVER if stretch.helper else spoken, -stretch.forked_at, stretch.branch] if live else (),
            damage=stretch.damage,
            busy=ranges_of(sorted({time // _QUARTER for time in times})),
        )
        if events and type(first := events[0]) is ev.ConversationCreated:
            tally = tally._replace(created=first.time, owner=first.owner, metadata=first.metadata)
        if not stretch.forked_at and (updates := [event for event in kept if type(event) is ev.MetadataUpdated]):
            tally = tally._replace(revised=updates[-1].point, metadata=updates[-1].metadata)
        return tally

    @classmethod
    def of_unreadable(cls, conversation: str, branch: object) -> "Tally":
        """Of a branch whose own record is damaged. Adding it again changes nothing."""
        return cls(
            conversation, active=[_NEVER - 1, 0, conversation], damage=f"The record of branch {branch!r} is damaged."
        )

    def plus(self, other: "Tally") -> "Tally":
        times = [*self.times, *other.times]
        described = max(self, other, key=lambda tally: (tally.revised, tally.metadata))
        return Tally(
            id=self.id,
            created=self.created or other.created,
            times=[min(times), max(times)] if times else (),
            branches=self.branches + other.branches,
            messages=self.messages + other.messages,
            requests=self.requests + other.requests,
            usage=_summed([self.usage, other.usage]),
            agents=sorted({*self.agents, *other.agents}),
            models=sorted({*self.models, *other.models}),
            opening=min(filter(None, (self.opening, other.opening)), key=list, default=()),
            active=max(self.active, other.active, key=list),
            damage=self.damage or other.damage,
            busy=merged(sorted([*self.busy, *other.busy], key=list)),
            owner=self.owner or other.owner,
            revised=described.revised,
            metadata=described.metadata,
        )

    @property
    def updated(self) -> int:
        return self.times[1] if self.times else self.created

    @property
    def preview(self) -> str:
        return self.opening[-1] if self.opening else ""

    @property
    def title(self) -> str:
        title = loads(self.metadata).get("title") if self.metadata else None
        return title if title and isinstance(title, str) else self.preview

    def was_active(self, since: int, until: int) -> bool:
        """Exactly so at its first and last activity, and to a quarter of an hour between them."""
        if not (self.times and self.times[0] < until and since <= self.times[1] and since < until):
            return False
        return any(first * _QUARTER < until and since < (last + 1) * _QUARTER for first, last in self.busy)

    def pack(self, *, for_first_release: bool = False) -> tuple[str, bytes, bytes]:
        """The first release takes a row with more fields than it knows for damage."""
        end = self._fields.index("revised" if for_first_release else "owner")
        return self.owner or "", orjson.dumps(self[:end]), self.metadata

    @classmethod
    def unpack(cls, owner: str, packed: bytes, metadata: bytes) -> "Tally":
        tally = cls(*orjson.loads(packed))
        # The first release kept no quarters, so all of them count from its first activity to its last.
        busy = tally.busy or ([[time // _QUARTER for time in tally.times]] if tally.times else ())
        return tally._replace(busy=busy, owner=owner or None, metadata=metadata)


def _summed(usages: Sequence[Sequence[int]]) -> list[int]:
    return [min(sum(counts), 2**62) for counts in zip((0, 0, 0, 0), *usages, strict=True)]
