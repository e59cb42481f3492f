"""A branch's events, transcript and requests, whole or a page at a time. A page costs the same on any branch."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Generic, NamedTuple, TypeVar

from turnstore_projections.format import events as ev
from turnstore_projections.history.message import Event, Message
from turnstore_projections.history.rewinds import standing, undone_by
from turnstore_projections.validation import check_count

from ..log.branches import BranchTip
from .reader import Reader

T = TypeVar("T")
C = TypeVar("C")
E = TypeVar("E", bound=ev.LogEvent)


class Page(list[T], Generic[T, C]):
    """A list. Pass its `cursor` to the same call for the next page; it is None on the last."""

    def __init__(self, items: Iterable[T] = (), cursor: C | None = None) -> None:
        super().__init__(items)
        self.cursor = cursor


class Span(NamedTuple):
    """Which page to read: what lies past the point `cursor`, going backwards if `reverse`."""

    limit: int | None
    cursor: int | str | None  # as text where it has been through a URL
    reverse: bool

    def scan(self, reader: Reader, ranges: list[tuple[int, int]]) -> Iterator[ev.LogEvent]:
        window = 4096 if self.limit is None else min(4096, 3 * check_count(self.limit, "limit", 1) + 8)
        for first, last in reversed(ranges) if self.reverse else ranges:
            if self.cursor is not None:
                digits = isinstance(self.cursor, str) and self.cursor.isdecimal() and len(self.cursor) < 19
                cursor = check_count(int(self.cursor) if digits else self.cursor, "cursor")
                first, last = (first, min(last, cursor - 1)) if self.reverse else (max(first, cursor + 1), last)
            yield from reader.scan(first, last, reverse=self.reverse, window=window)

    def take(self, events: Iterator[E]) -> tuple[list[E], int | None]:
        if self.limit is None:
            return list(events), None
        taken = list(islice(events, check_count(self.limit, "limit", 1) + 1))
        return taken[: self.limit], taken[self.limit - 1].point if len(taken) > self.limit else None


class Changes(NamedTuple):
    mark: BranchTip  # pass it to the next call
    events: list[ev.LogEvent]
    afresh: bool  # these are all the events, from the first: forget any earlier ones


def changes(reader: Reader, mark: BranchTip | None) -> Changes:
    tip = reader.tip
    if mark == tip:
        return Changes(tip, [], False)
    if mark and mark.epoch == tip.epoch and mark.head < tip.head:
        run = reader.read(mark.head + 1, tip.head)
        if run.previous == mark.hash:
            return Changes(tip, run.events, False)
    return Changes(tip, reader.read(1, tip.head).events, True)


def whole(reader: Reader, inherited: bool) -> list[tuple[int, int]]:
    return [(1 if inherited else reader.ref.forked_at + 1, reader.tip.head)]


def events(reader: Reader, span: Span, inherited: bool) -> Page[Event, int]:
    taken, cursor = span.take(span.scan(reader, whole(reader, inherited)))
    return Page(map(Event.of, taken), cursor)


def transcript(reader: Reader, span: Span) -> Page[Message, int]:
    events = span.scan(reader, standing_ranges(reader))
    message = (event for event in events if isinstance(event, ev.MessageAdded) and event.kind != "observed")
    taken, cursor = span.take(message)
    return Page(map(Message, taken), cursor)


def standing_ranges(reader: Reader) -> list[tuple[int, int]]:
    """The ranges of points that no rewind has undone."""
    return standing(undone_by(reader.sparse("rewind")), reader.tip.head)
