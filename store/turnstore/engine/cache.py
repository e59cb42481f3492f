"""The folded branches that a process keeps, bounded by bytes. Nothing here is trusted until the log confirms it."""

from collections import OrderedDict
from threading import Lock, RLock

from ..log.branches import BranchRef
from ..process_fork import ForkAware
from .loading import LoadedBranch

_EMPTY_SLOT = 1000  # bytes


class CacheSlot:
    """One branch's place in the cache. Hold its lock to read or change `loaded`."""

    __slots__ = ("loaded", "lock", "ref", "weight", "written")

    def __init__(self, ref: BranchRef) -> None:
        self.ref = ref
        self.lock = RLock()
        self.loaded: LoadedBranch | None = None
        self.weight = 0
        self.written = False


class BranchCache(ForkAware):
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.clear()
        self.watch_forks()

    def clear(self) -> None:
        self._lock = Lock()
        self._slots: OrderedDict[tuple[int, int | None], CacheSlot] = OrderedDict()
        self.weight = 0

    after_fork_in_child = clear  # a thread that did not come along may have held any of the locks

    def slot(self, ref: BranchRef) -> CacheSlot:
        key = (ref.conversation, ref.stream)
        with self._lock:
            if (slot := self._slots.get(key)) is None:
                slot = self._slots[key] = CacheSlot(ref)
            else:
                self._slots.move_to_end(key)
            return slot

    def parent_of(self, ref: BranchRef) -> CacheSlot | None:
        return self._slots.get((ref.conversation, ref.parent))

    def slots(self) -> list[CacheSlot]:
        with self._lock:
            return list(self._slots.values())

    def weigh(self, slot: CacheSlot) -> None:
        """Call after each use. The least recently used go first, but a slot too heavy to fit at all goes alone."""
        weight = slot.loaded.weight if slot.loaded else _EMPTY_SLOT
        key = (slot.ref.conversation, slot.ref.stream)
        with self._lock:
            if self._slots.get(key) is not slot:
                return
            self.weight += weight - slot.weight
            slot.weight = weight
            if weight > self.limit:
                self.weight -= self._slots.pop(key).weight
            while self.weight > self.limit:
                self.weight -= self._slots.popitem(last=False)[1].weight

    def forget(self, conversation: int) -> None:
        with self._lock:
            for key in [key for key in self._slots if key[0] == conversation]:
                self.weight -= self._slots.pop(key).weight
