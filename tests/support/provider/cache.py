"""A prompt cache, as far as usage figures show one. Entries last until `clear()`."""

from typing import NamedTuple

from .exchange import need
from .signatures import canonical

LOOKBACK = 20
MARKERS = 4


class Block(NamedTuple):
    value: object
    ttl: str | None = None  # set where the block carries a marker
    joined: bool = False  # shares one lookback position with the block before it
    billed: bool = True  # False for settings, which spoil the cache without being tokens


class Usage(NamedTuple):
    total: int  # all input, cached or not
    read: int = 0
    written: int = 0
    ttl: str = "5m"

    @property
    def uncached(self):
        return self.total - self.read - self.written


def tokens(size):
    return (size + 3) // 4


def check_markers(ttls):
    need(len(ttls) <= MARKERS, f"a maximum of {MARKERS} cache markers may be provided; found {len(ttls)}")
    need(set(ttls) <= {"5m", "1h"}, "a cache marker's ttl must be 5m or 1h")
    need(ttls == sorted(ttls), "a cache marker with ttl 1h must not come after one with ttl 5m")


class Cache:
    def __init__(self, minimum=0):
        self.minimum = minimum
        self._entries = set()

    def clear(self):
        self._entries.clear()

    def implicit(self, scope, blocks):
        """Every prefix is kept, and the longest known one is read."""
        prefixes = _prefixes(scope, blocks)
        read = next((size for key, size in reversed(prefixes) if key in self._entries), 0)
        self._entries.update(key for key, size in prefixes if size >= self.minimum)
        return Usage(prefixes[-1][1], read)

    def marked(self, scope, blocks, lookback=LOOKBACK):
        """Only a marked prefix is kept, and only a marker a short way after it finds it."""
        prefixes = _prefixes(scope, blocks)
        marks = [at for at, block in enumerate(blocks) if block.ttl and prefixes[at][1] >= self.minimum]
        if not marks:
            return Usage(prefixes[-1][1])
        read = max(self._look_back(blocks, prefixes, mark, lookback) for mark in marks)
        self._entries.update(prefixes[mark][0] for mark in marks)
        return Usage(prefixes[-1][1], read, prefixes[marks[-1]][1] - read, blocks[marks[-1]].ttl)

    def _look_back(self, blocks, prefixes, at, lookback):
        positions = 0
        while at >= 0 and positions < lookback:
            key, size = prefixes[at]
            if key in self._entries:
                return size
            positions += not blocks[at].joined
            at -= 1
        return 0


def _prefixes(scope, blocks):
    """A key and a token count for the prompt up to each block. Key order counts, as it does in a rendered prompt."""
    key, size, found = hash(scope), 0, []
    for block in blocks:
        rendered = canonical(block.value, sort=False)
        key = hash((key, rendered))
        size += len(rendered) * block.billed
        found.append((key, tokens(size)))
    return found
