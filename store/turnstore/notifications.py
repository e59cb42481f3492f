"""The feed as a `NotificationLog`, for the followers of the eventsourcing library, and the events that they get."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from uuid import NAMESPACE_URL, UUID, uuid5

from eventsourcing.application import NotificationLog, Section
from eventsourcing.persistence import Notification
from eventsourcing.utils import get_topic

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import dumps
from turnstore_projections.validation import check_count

from .engine.context import Context
from .feed.entries import TOMBSTONE, TOPICS, FeedEntry, Place, Selection
from .feed.numbering import begin
from .feed.paging import check_position, read_page

__all__ = ["ContentDestroyed", "ConversationErased", "EventAppended", "FeedEvent", "FeedLog"]

_SECTION = re.compile(r"([0-9]{1,18}),([0-9]{1,18})")


@dataclass(frozen=True)
class FeedEvent:
    """What a follower's policy is given. The originator is the branch, and its version is the point."""

    originator_id: UUID
    originator_version: int
    position: int
    key: str


@dataclass(frozen=True)
class EventAppended(FeedEvent):
    """Any event of a branch but an erasure."""

    conversation: str
    branch: str
    topic: str


@dataclass(frozen=True)
class ContentDestroyed(FeedEvent):
    """Drop what came from the branch's points in these inclusive ranges."""

    conversation: str
    branch: str
    destroyed: list[list[int]]


@dataclass(frozen=True)
class ConversationErased(FeedEvent):
    """Drop all that came from the events with this `key`."""


_KINDS: dict[str, type[FeedEvent]] = {"erasure": ContentDestroyed, TOMBSTONE: ConversationErased}
_NOTIFIED_AS = {topic: get_topic(_KINDS.get(topic, EventAppended)) for topic in TOPICS}


class FeedLog(NotificationLog):
    """Made by `Store.notification_log`. A notification's id is its entry's position."""

    def __init__(self, context: Context, tenant: str) -> None:
        self._context, self._tenant = context, tenant

    def select(
        self,
        start: int | None,
        limit: int,
        stop: int | None = None,
        topics: Sequence[str] = (),
        *,
        inclusive_of_start: bool = True,
    ) -> list[Notification]:
        first = 1 if start is None else check_count(start, "start") + (not inclusive_of_start)
        last = None if stop is None else check_count(stop, "stop")
        wanted = [topic for topic, notified in _NOTIFIED_AS.items() if notified in topics] if topics else None
        if check_count(limit, "limit") == 0 or wanted == []:
            return []
        entries = self._entries(first, limit, Selection(wanted), tracked=not inclusive_of_start)
        return [_notification(entry) for entry in entries if last is None or entry.position <= last]

    def __getitem__(self, section_id: str) -> Section:
        if not isinstance(section_id, str) or not (parts := _SECTION.fullmatch(section_id)):
            raise InvalidInput(f"{section_id!r:.60} is not a section.", "Give its first and last ids, as in '1,10'.")
        first = max(1, int(parts[1]))
        size = max(0, int(parts[2]) - first + 1)
        if not (items := self.select(first, size)):
            return Section(None, [], None)
        last = items[-1].id
        return Section(f"{items[0].id},{last}", items, f"{last + 1},{last + size}" if len(items) == size else None)

    def entry(self, position: int) -> FeedEntry | None:
        """The entry that a notification points to, with its content. None if its conversation has been erased."""
        entries = self._entries(check_count(position, "position", 1), 1, Selection(content=True))
        return entries[0] if entries and entries[0].position == position else None

    def _entries(self, first: int, limit: int, selection: Selection, tracked: bool = False) -> list[FeedEntry]:
        """If the position before `first` is one that a follower has `tracked`, the feed must have given it out."""
        self._context.keyring.check_unlocked()
        found, after = begin(self._context.database, self._tenant), max(0, first - 1)
        if tracked:
            check_position(found.position, after)
        return read_page(self._context, self._tenant, Place(found.id, after, 0), selection, limit)


def _notification(entry: FeedEntry) -> Notification:
    state: dict[str, Any] = {"position": entry.position, "key": entry.key}
    if entry.topic != TOMBSTONE:
        own = {"destroyed": entry.destroyed} if entry.topic == "erasure" else {"topic": entry.topic}
        state.update(conversation=entry.conversation, branch=entry.branch, **own)
    return Notification(
        id=entry.position,
        originator_id=_originator(entry.key, entry.branch),
        originator_version=entry.point or 0,
        topic=_NOTIFIED_AS[entry.topic],
        state=dumps(state),
    )


@lru_cache(maxsize=1)  # Neighbouring entries are mostly of one branch.
def _originator(key: str, branch: str | None) -> UUID:
    return uuid5(NAMESPACE_URL, f"{key}/{branch or ''}")
