"""Lists of message numbers, stored in a size that follows what changed and not how long they are."""

from collections.abc import Iterable, Sequence
from itertools import chain, compress, count, pairwise
from operator import sub

from ...extend import SKIPPED, Json, Object

Runs = list[list[int]]  # Each run is a first number and a length.

FEW_RUNS = 6  # A list of at most this many runs is written out in its record.
_RESOLVED_KEPT = 8


def runs_of(numbers: Sequence[int]) -> Runs:
    starts = [0, *compress(count(1), map((1).__ne__, map(sub, numbers[1:], numbers))), len(numbers)]
    return [[numbers[start], stop - start] for start, stop in pairwise(starts) if start < stop]


def expand(runs: Runs) -> list[int]:
    return list(chain.from_iterable(range(first, first + length) for first, length in runs))


class Lists:
    """The lists that edits and removals have broken into many runs. Each is stored against its channel's last.

    Its runs then count along that list, and on from its end through the messages' own numbers.
    """

    def __init__(self) -> None:
        self.stored: list[tuple[int | None, Runs]] = []
        self._latest: dict[str, int] = {}
        self._resolved: dict[int, list[int]] = {}

    def take_in(self, described: Iterable[Json]) -> None:
        for channel, base, runs in described:
            self._latest[channel] = len(self.stored)
            self.stored.append((base, runs))

    def bookmark(self) -> Json:
        """How many lists there are, and each channel's latest in full."""
        return [len(self.stored), {name: [index, runs_of(self.resolve(index))] for name, index in self._latest.items()}]

    def resume(self, count: int, latest: Object) -> None:
        self.stored = [SKIPPED] * count
        for channel, (index, runs) in latest.items():
            self._latest[channel], self.stored[index] = index, (None, runs)

    def describe(self, channel: str, numbers: list[int]) -> Json:
        base = self._latest.get(channel)
        earlier = [] if base is None else self.resolve(base)
        positions = dict(zip(earlier, count()))
        return [channel, base, runs_of([positions.get(number, len(earlier) + number) for number in numbers])]

    def resolve(self, index: int) -> list[int]:
        steps: list[Runs] = []
        at: int | None = index
        while at is not None and at not in self._resolved:
            at, runs = self.stored[at]
            steps.append(runs)
        numbers = [] if at is None else self._resolved[at]
        for runs in reversed(steps):
            earlier, numbers = numbers, []
            for first, length in runs:
                numbers += earlier[first : first + length]
                numbers += range(max(first - len(earlier), 0), first + length - len(earlier))
        self._resolved[index] = numbers
        if len(self._resolved) > _RESOLVED_KEPT:
            del self._resolved[next(iter(self._resolved))]
        return numbers
