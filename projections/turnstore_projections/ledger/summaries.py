"""Lines added up, by their kind and by their owner."""

from collections.abc import Iterable, Mapping, Sequence
from operator import add
from typing import Any, NamedTuple

from .lines import Line
from .report import Counts


class Occurrence(NamedTuple):
    """A request, and the one that shows what it changed. Each is a conversation, a stream and a point."""

    time: int
    request: Sequence[int]
    compared_with: Sequence[int]


class KindTotal(NamedTuple):
    kind: str
    counts: Sequence[float]
    first: Sequence[Any]  # an `Occurrence`
    last: int


# By the digest of an owner, or "" for none: a conversation from which to learn the name, and the owner's counts.
OwnerTotals = dict[str, tuple[int, Sequence[float]]]


def by_kind(lines: Mapping[int, Sequence[Line]]) -> list[KindTotal]:
    groups: dict[str, list[tuple[int, int, Line]]] = {}
    for conversation, own in lines.items():
        for line in own:
            groups.setdefault(line.kind, []).append((line.time, conversation, line))
    totals = []
    for kind, group in groups.items():
        time, conversation, first = min(group, key=lambda member: member[:2])
        counts = Counts.summed([line.counts for _, _, line in group])
        occurrence = Occurrence(time, (conversation, *first.place), first.compared_with)
        totals.append(KindTotal(kind, counts, occurrence, max(member[0] for member in group)))
    return totals


def add_to_owners(totals: OwnerTotals, more: Iterable[tuple[str, tuple[int, Sequence[float]]]]) -> None:
    """The sums are running ones, because a large report that kept every addend would be slowed by the collector."""
    for owner, (conversation, counts) in more:
        so_far = totals.get(owner)
        totals[owner] = conversation, tuple(map(add, so_far[1], counts) if so_far else counts)
