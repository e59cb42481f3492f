"""How an outside list differs from a branch's own. What makes two messages the same is for each caller to say."""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Sequence
from itertools import compress, count
from operator import ne
from typing import NamedTuple


class Gap(NamedTuple):
    """What lies between two items that the lists share: positions in the known list, and in the given one."""

    dropped: range
    added: range


def reconcile(known: Sequence[Hashable], given: Sequence[Hashable]) -> list[Gap]:
    """The gaps between two lists of keys. The last gap follows all that they share, and is the only one to be empty.

    Each given key takes the first equal one that is still ahead, so the time is linear. An item that has moved back
    therefore counts as dropped and added.
    """
    start = shared_length(known, given)
    positions: dict[Hashable, list[int]] = {}
    for position in range(start, len(known)):
        positions.setdefault(known[position], []).append(position)

    def find(index: int, cursor: int) -> int | None:
        equal = positions.get(given[index], ())
        ahead = bisect_left(equal, cursor)
        return equal[ahead] if ahead < len(equal) else None

    return align(len(known), len(given), find, start)


def align(known: int, given: int, find: Callable[[int, int], int | None], start: int = 0) -> list[Gap]:
    """As `reconcile`, for lists of these lengths whose first `start` items are known to be shared.

    `find(index, cursor)` gives the known position, from `cursor` on, of the given item at `index`, or else None.
    """
    gaps: list[Gap] = []
    cursor = first = start
    for index in range(start, given):
        if (position := find(index, cursor)) is not None:
            if position > cursor or index > first:
                gaps.append(Gap(range(cursor, position), range(first, index)))
            cursor, first = position + 1, index + 1
    return [*gaps, Gap(range(cursor, known), range(first, given))]


def shared_length(one: Sequence[object], other: Sequence[object]) -> int:
    """How many items the lists share at their start."""
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))
