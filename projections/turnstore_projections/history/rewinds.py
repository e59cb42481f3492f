"""Which points of a branch its rewinds have undone. Every reader of a branch asks here."""

from collections.abc import Iterable, Iterator, Sequence

from ..format.events import BranchRewound, ContentErased, LogEvent


def undone_by(events: Sequence[LogEvent]) -> list[range]:
    """The points that the rewinds among these events undo, in order. A rewind that is itself undone counts for none."""
    undone: list[range] = []
    for event in reversed(events):
        if type(event) is BranchRewound and (not undone or event.point < undone[-1].start):
            undone.append(range(event.to + 1, event.point))
    return undone[::-1]


def standing(undone: Sequence[range], head: int) -> list[tuple[int, int]]:
    """The points from 1 through `head` that are not undone, as inclusive ranges."""
    starts = [1, *(points.stop for points in undone)]
    return list(zip(starts, [*(points.start - 1 for points in undone), head], strict=True))


def surviving(events: Iterable[LogEvent], undone: Sequence[range]) -> Iterator[LogEvent]:
    """The events that a fold takes in. No rewind undoes an erasure, so its record always survives."""
    ahead = list(reversed(undone))
    for event in events:
        while ahead and event.point >= ahead[-1].stop:
            ahead.pop()
        if not ahead or event.point not in ahead[-1] or type(event) is ContentErased:
            yield event
