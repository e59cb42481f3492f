"""The folded branches that a process keeps, bounded by bytes. Nothing here is trusted until the log confirms it."""

from threading import Lock, RLock

from turnstore_projections.bounded import BoundedCache

from ..log.branches import BranchRef, Log
from ..process_fork import ForkAware
from .loading import LoadedBranch

_EMPTY_SLOT = 1000  # bytes

_Key = tuple[int, int | None]


class CacheSlot:
    """One branch's place in the cache. Hold its lock to read or change `loaded`."""

    __slots__ = ("loaded", "lock", "ref", "shared", "written")

    def __init__(self, ref: BranchRef) -> None:
        self.ref = ref
        self.lock = RLock()
        self.loaded: LoadedBranch | None = None
        self.written = False
        self.shared = False  # Another store has been seen to write to the branch.


class BranchCache(ForkAware):
    """A branch that is too large for the whole cache keeps only its fold, so that a write need not read it again.

    If even that is too large, it waits outside the bound until another such branch takes its place.
    """

    def __init__(self, log: Log, limit: int) -> None:
        self._log, self._limit = log, limit
        self.clear()
        self.watch_forks()

    def clear(self) -> None:
        self._lock = Lock()
        self._slots: BoundedCache[_Key, CacheSlot] = BoundedCache(self._limit)
        self._outsize: BoundedCache[_Key, CacheSlot] = BoundedCache(1)

    after_fork_in_child = clear  # A thread that did not come along may have held any of the locks.

    def slot(self, ref: BranchRef) -> CacheSlot:
        key = (ref.conversation, ref.stream)
        with self._lock:
            if (slot := self._slots.get(key) or self._outsize.get(key)) is None:
                self._slots.put(key, slot := CacheSlot(ref), 0)
            return slot

    def parent_of(self, ref: BranchRef) -> CacheSlot | None:
        return self._find((ref.conversation, ref.parent))

    def slots(self) -> list[CacheSlot]:
        with self._lock:
            return self._slots.values() + self._outsize.values()

    def weigh(self, slot: CacheSlot) -> None:
        """Notes what a slot holds now. Call it after each use, with the slot's lock."""
        weight = slot.loaded.weight if slot.loaded else _EMPTY_SLOT
        if slot.loaded and weight > self._limit:
            slot.loaded.slim(self._log, slot.ref, self._limit)
            weight = slot.loaded.weight
        key = (slot.ref.conversation, slot.ref.stream)
        with self._lock:
            if self._find(key) is not slot:  # It was evicted or erased while in use.
                return
            self._outsize.pop(key)
            if weight <= self._limit:
                self._slots.put(key, slot, weight)
                return
            self._slots.pop(key)
            if self._limit:
                self._outsize.put(key, slot)

    def forget(self, conversation: int) -> None:
        with self._lock:
            for slots in (self._slots, self._outsize):
                for key in [key for key in slots if key[0] == conversation]:
                    slots.pop(key)

    def _find(self, key: _Key) -> CacheSlot | None:
        return self._slots.peek(key) or self._outsize.peek(key)
