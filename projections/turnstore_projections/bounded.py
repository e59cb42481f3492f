"""The one bounded cache."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Generic, TypeVar

K = TypeVar("K")
V = TypeVar("V")


class BoundedCache(Generic[K, V]):
    """Values whose weights add up to at most `limit`. The least recently used go first.

    The value that was put last stays even if it is over the limit alone. There is no lock: a shared cache needs one.
    """

    def __init__(self, limit: int) -> None:
        self.limit, self.weight = limit, 0
        self._entries: OrderedDict[K, tuple[V, int]] = OrderedDict()

    def get(self, key: K) -> V | None:
        """The value, which now counts as the latest used."""
        if (entry := self._entries.get(key)) is None:
            return None
        self._entries.move_to_end(key)
        return entry[0]

    def peek(self, key: K) -> V | None:
        """The value, which keeps its place in the order."""
        entry = self._entries.get(key)
        return entry[0] if entry else None

    def put(self, key: K, value: V, weight: int = 1) -> None:
        """Adds a value, or notes its new weight."""
        self.pop(key)
        self._entries[key] = value, weight
        self.weight += weight
        while self.weight > self.limit and len(self._entries) > 1:
            self.weight -= self._entries.popitem(last=False)[1][1]

    def pop(self, key: K) -> V | None:
        if (entry := self._entries.pop(key, None)) is None:
            return None
        self.weight -= entry[1]
        return entry[0]

    def values(self) -> list[V]:
        return [value for value, _ in self._entries.values()]

    def __iter__(self) -> Iterator[K]:
        return iter(self._entries)

    def __contains__(self, key: object) -> bool:
        return key in self._entries

    def __len__(self) -> int:
        return len(self._entries)
