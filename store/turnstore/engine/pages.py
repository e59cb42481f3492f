"""A branch's events, transcript and requests, whole or a page at a time. A page costs the same on any branch."""

import math
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import accumulate
from typing import Generic, NamedTuple, TypeVar

from turnstore_projections.errors import InvalidInput
from turnstore_projections.format import events as ev
from turnstore_projections.history.changes import Change, changes_in
from turnstore_projections.history.message import Event, Message
from turnstore_projections.history.rewinds import standing, surviving, undone_by
from turnstore_projections.validation import check_count

from ..log.branches import BranchTip
from .reader import Reader, bytes_size

T = TypeVar("T")
C = TypeVar("C")
E = TypeVar("E", bound=ev.LogEvent)

_WINDOW = 4096  # events

_MARK = re.compile(r"([0-9]{1,18})\.([0-9]{1,18})\.([0-9a-f]{64})")  # It holds a head, an epoch and a hash.


class Page(list[T], Generic[T, C]):
    """A list. Pass its `cursor` to the same call for the next page; it is None on the last."""

    def __init__(self, items: Iterable[T] = (), cursor: C | None = None) -> None:
        super().__init__(items)
        self.cursor = cursor


class Span(NamedTuple):
    """Which page to read: what lies past the point `cursor`, going backwards if `reverse`."""

    limit: int | None
    cursor: int | str | None  # It is text where it has been through a URL.
    reverse: bool
    max_bytes: int | None = None  # The page ends with the item that takes it to this size.

    def scan(self, reader: Reader, ranges: list[tuple[int, int]]) -> Iterator[ev.LogEvent]:
        window = _WINDOW if self.limit is None else min(_WINDOW, 3 * check_count(self.limit, "limit", 1) + 8)
        for first, last in reversed(ranges) if self.reverse else ranges:
            if self.cursor is not None:
                digits = isinstance(self.cursor, str) and self.cursor.isdecimal() and len(self.cursor) < 19
                cursor = check_count(int(self.cursor) if digits else self.cursor, "cursor")
                first, last = (first, min(last, cursor - 1)) if self.reverse else (max(first, cursor + 1), last)
            if self.max_bytes is None:
                yield from reader.scan(first, last, reverse=self.reverse, window=window)
                continue
            for start, stop in self._stretches(reader, first, last, window, self.max_bytes):
                yield from reader.one_by_one(start, stop, reverse=self.reverse)

    def _stretches(self, reader: Reader, first: int, last: int, window: int, room: int) -> Iterator[tuple[int, int]]:
        """Cuts a range so that no one query takes much more than `room` bytes of rows."""
        points = range(last, first - 1, -1) if self.reverse else range(first, last + 1)
        while ahead := points[:window]:
            sizes = reader.log.sizes(reader.ref, min(ahead), max(ahead))
            totals = list(accumulate(sizes.get(point) or 0 for point in ahead))
            ahead = ahead[: bisect_left(totals, room) + 1]
            yield min(ahead), max(ahead)
            points = points[len(ahead) :]

    def take(self, events: Iterator[E]) -> tuple[list[E], int | None]:
        """The page's events, and its cursor."""
        if self.limit is None and self.max_bytes is None:
            return list(events), None
        limit = math.inf if self.limit is None else check_count(self.limit, "limit", 1)
        room = math.inf if self.max_bytes is None else check_count(self.max_bytes, "`max_bytes`", 1)
        taken: list[E] = []
        for event in events:
            if len(taken) == limit or room <= 0:
                return taken, taken[-1].point
            taken.append(event)
            room -= bytes_size(event)
        return taken, None


class Changes(NamedTuple):
    """Pass `mark`, which is text, to the next call. With `afresh`, the `events` start again from the very first."""

    mark: str
    events: list[Change]
    afresh: bool

    @property
    def head(self) -> int:
        """The point that these changes reach."""
        return int(self.mark.partition(".")[0])


def mark_at(tip: BranchTip) -> str:
    return f"{tip.head}.{tip.epoch}.{tip.hash.hex()}"


def mark_after(mark: str, tip: BranchTip) -> str | None:
    """The mark for a later tip, or None if an erasure has come since `mark`, so that its holder must start afresh."""
    return mark_at(tip) if int(mark.split(".")[1]) == tip.epoch else None


def changes(reader: Reader, mark: str | None) -> Changes:
    tip = reader.tip
    latest = mark_at(tip)
    if mark == latest:
        return Changes(latest, [], False)
    if mark is not None:
        if not isinstance(mark, str) or not (parts := _MARK.fullmatch(mark)):
            raise InvalidInput(f"The mark is {mark!r:.80}.", "Pass the `mark` that an earlier call gave, or None.")
        if int(parts[2]) == tip.epoch and int(parts[1]) < tip.head:
            since = reader.read(int(parts[1]) + 1, tip.head)
            if since.previous.hex() == parts[3]:
                return Changes(latest, changes_in(since.events), False)
    return Changes(latest, changes_in(reader.read(1, tip.head).events), True)


def whole(reader: Reader, inherited: bool) -> list[tuple[int, int]]:
    return [(1 if inherited else reader.ref.forked_at + 1, reader.tip.head)]


def events(reader: Reader, span: Span, inherited: bool) -> Page[Event, int]:
    taken, cursor = span.take(span.scan(reader, whole(reader, inherited)))
    return Page(map(Event.of, taken), cursor)


def transcript(reader: Reader, span: Span) -> Page[Message, int]:
    events = span.scan(reader, standing_ranges(reader))
    messages = (event for event in events if isinstance(event, ev.MessageAdded) and ev.in_transcript(event))
    taken, cursor = span.take(messages)
    return Page(map(Message, taken), cursor)


def standing_ranges(reader: Reader) -> list[tuple[int, int]]:
    """The ranges of points that no rewind has undone."""
    return standing(undone_points(reader), reader.tip.head)


def undone_points(reader: Reader) -> list[range]:
    """The points that rewinds have undone. Each range stops at its rewind's own point."""
    return undone_by(reader.sparse("rewind"))


def excluded_points(reader: Reader) -> set[int]:
    """The messages that `exclude` keeps out of requests, less those that a rewind has brought back."""
    exclusions = reader.sparse("exclusion")
    standing_ones = surviving(exclusions, undone_points(reader) if exclusions else ())
    return {event.message for event in standing_ones if isinstance(event, ev.MessageExcluded)}
