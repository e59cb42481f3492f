"""The folded branches that a process keeps, bounded by bytes. Nothing here is trusted until the log confirms it."""

from collections import OrderedDict
from threading import Lock, RLock

from .folded import Folded
from .forking import ForkAware
from .log.branches import Ref

_EMPTY_SLOT = 1000  # bytes


class Slot:
    """One branch's place in the cache. Hold its lock to read or change `folded`."""

    __slots__ = ("folded", "lock", "ref", "weight", "written")

    def __init__(self, ref: Ref) -> None:
        self.ref = ref
        self.lock = RLock()
        self.folded: Folded | None = None
        self.weight = 0
        self.written = False


class Cache(ForkAware):
    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.clear()
        self.watch_forks()

    def clear(self) -> None:
        self._lock = Lock()
        self._slots: OrderedDict[tuple[int, int | None], Slot] = OrderedDict()
        self.weight = 0

    after_fork_in_child = clear  # a thread that did not come along may have held any of the locks

    def slot(self, ref: Ref) -> Slot:
        key = (ref.conversation, ref.stream)
        with self._lock:
            if (slot := self._slots.get(key)) is None:
                slot = self._slots[key] = Slot(ref)
            else:
                self._slots.move_to_end(key)
            return slot

    def parent_of(self, ref: Ref) -> Slot | None:
        return self._slots.get((ref.conversation, ref.parent))

    def slots(self) -> list[Slot]:
        with self._lock:
            return list(self._slots.values())

    def weigh(self, slot: Slot) -> None:
        """Call after each use. The least recently used go first, but a slot too heavy to fit at all goes alone."""
        weight = slot.folded.weight if slot.folded else _EMPTY_SLOT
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
