"""Checks each request's digest in time linear in the stored bytes, by carrying the hash on from its base request."""

from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import Any

from ..bounded import BoundedCache
from ..errors import CorruptLog
from ..format.events import Item, RequestIssued
from ..format.recipes import bytes_of, separator_of, source_of, walk

BYTES_KEPT = 16 * 1024 * 1024  # of the latest messages; an older one is read again if a request needs it
_ITEMS_A_RUN = 64  # the most that a request which takes only part of its base has to hash again
_MOST_ITEMS = 2**22


class HashedSegment:
    """The last few items of a history. Requests that start alike share their earlier runs."""

    __slots__ = ("before", "end", "hasher", "items", "separator", "size")

    def __init__(self, before: "HashedSegment | None", items: list[Item]) -> None:
        self.before, self.items = before, items
        self.end: int = len(items) + (before.end if before else 0)
        self.separator: bytes | None = None  # set once it is hashed
        self.hasher: Any = None  # of the whole history through this run; None where damage prevents that
        self.size = 0

    def backwards(self) -> Iterator["HashedSegment"]:
        run: HashedSegment | None = self
        while run:
            yield run
            run = run.before


class Digests:
    """Takes in events in the order of `descent`. `fetch` reads the bytes at a point again."""

    def __init__(self, fetch: Callable[[int], bytes]) -> None:
        self.fetch = fetch
        self.requests: dict[int, HashedSegment | None] = {}
        self.data = BoundedCache[int, bytes](BYTES_KEPT)

    def vacate(self, point: int) -> None:
        self.requests.pop(point, None)
        self.data.pop(point)

    def keep(self, point: int, data: bytes) -> None:
        self.data.put(point, data, len(data))

    def holds(self, request: RequestIssued) -> bool:
        """Says whether a request's recipe gives its digest. Raises CorruptLog if a part of it cannot be read."""
        run = self.requests[request.point] = self._history(request)
        if request.erased:
            return True
        if run is None:
            return (request.size, request.digest) == (0, sha256().digest())
        self._hash(run, separator_of(request))
        if run.hasher is None:
            raise CorruptLog("it holds a message that is gone")
        return (request.size, request.digest) == (run.size, run.hasher.digest())

    def _history(self, request: RequestIssued) -> HashedSegment | None:
        if request.base and (request.base >= request.point or request.base not in self.requests):
            raise CorruptLog("its base is not an earlier request")
        base, run = self.requests.get(request.base), None
        items: list[Item] = []
        inherited: list[Item] | None = None
        for index, part in enumerate(walk(request.parts)):
            if not isinstance(part, slice):
                if source_of(part) >= request.point:
                    raise CorruptLog("it names a later point")
                items.append(part)
            elif not 0 <= part.start <= part.stop <= min(base.end if base else 0, _MOST_ITEMS - len(items)):
                raise CorruptLog("it takes more than its base has")
            elif index == part.start == 0:
                run = _prefix(base, part.stop)
            elif base:
                inherited = inherited or [item for r in reversed(list(base.backwards())) for item in r.items]
                items += inherited[part]
        for start in range(0, len(items), _ITEMS_A_RUN):
            run = HashedSegment(run, items[start : start + _ITEMS_A_RUN])
        return run

    def _hash(self, last: HashedSegment, separator: bytes) -> None:
        pending = []
        for run in last.backwards():
            if run.separator == separator:
                break
            pending.append(run)
        for run in reversed(pending):
            before = run.before
            run.separator, run.hasher = separator, None
            if before and before.hasher is None:
                continue
            hasher, size = (before.hasher.copy(), before.size) if before else (sha256(), 0)
            for item in run.items:
                if data := bytes_of(item, self._data_at):
                    if size:
                        hasher.update(separator)
                        size += len(separator)
                    hasher.update(data)
                    size += len(data)
            run.hasher, run.size = hasher, size

    def _data_at(self, point: int) -> bytes:
        data = self.data.peek(point)
        return self.fetch(point) if data is None else data


def _prefix(history: HashedSegment | None, length: int) -> HashedSegment | None:
    for run in history.backwards() if history and length else ():
        if run.end == length:
            return run
        if (start := run.end - len(run.items)) < length:
            return HashedSegment(run.before, run.items[: length - start])
    return None
