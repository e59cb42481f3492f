"""Lines added up, by their kind and by their owner."""

from collections.abc import Iterable, Mapping, Sequence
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


class OwnerTotal(NamedTuple):
    owner: str  # a digest, or "" for none
    conversation: int  # any one of that owner's, from which to learn the name
    counts: Sequence[float]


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


def by_owner(totals: Iterable[Sequence[Any]]) -> list[OwnerTotal]:
    """Adds up the `OwnerTotal`s of each owner."""
    groups: dict[str, list[Sequence[float]]] = {}
    conversations: dict[str, int] = {}
    for owner, conversation, counts in totals:
        groups.setdefault(owner, []).append(counts)
        conversations[owner] = conversation
    return [OwnerTotal(owner, conversations[owner], Counts.summed(group)) for owner, group in groups.items()]
