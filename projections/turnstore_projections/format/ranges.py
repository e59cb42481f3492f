"""Sets of points as inclusive ranges, the form in which events and backends' state store them."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter

Ranges = list[list[int]]  # each is a first and a last point


def ranges_of(points: Iterable[int]) -> Ranges:
    """Ascending points as ranges."""
    return merged([point, point] for point in points)


def merged(ranges: Iterable[Sequence[int]]) -> Ranges:
    """Ranges in ascending order, with those that touch or overlap made one."""
    joined: Ranges = []
    for first, last in ranges:
        if joined and first <= joined[-1][1] + 1:
            joined[-1][1] = max(joined[-1][1], last)
        else:
            joined.append([first, last])
    return joined


def points_in(ranges: Iterable[Sequence[int]]) -> Iterator[int]:
    return (point for first, last in ranges for point in range(first, last + 1))


def covers(ranges: Sequence[Sequence[int]], point: int) -> bool:
    """Whether the point lies in one of these ranges, which must ascend and not overlap."""
    after = bisect_right(ranges, point, key=itemgetter(0))
    return after > 0 and point <= ranges[after - 1][1]
