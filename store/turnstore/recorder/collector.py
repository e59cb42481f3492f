"""The garbage collector closes a stream that a program dropped at any moment, even while this thread holds the
store's locks. A write that it causes must therefore be made on another thread."""

import gc
from _thread import allocate_lock, start_new_thread
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

_PATIENCE = 1  # seconds for which a collection waits for such a write

# The callback keeps the collector's latest phase last. It must not be written in Python: a signal that came during a
# collection would be handled inside it, and the program's KeyboardInterrupt thrown away.
_phases: Any = OrderedDict.fromkeys(("start", "stop"))
_note_phase = _phases.move_to_end
_COLLECTING = OrderedDict.fromkeys(("stop", "start"))


def watch_collections() -> None:
    """Adds the callback, which is the whole process's. Only a recording client needs it."""
    if _note_phase not in gc.callbacks:
        gc.callbacks.append(_note_phase)


def outside_collection(write: Callable[[], None]) -> None:
    """Runs the write here, or during a collection on a thread of its own."""
    if _phases != _COLLECTING:
        write()
        return
    pending = allocate_lock()
    pending.acquire()

    def write_and_release() -> None:
        try:
            write()
        finally:
            pending.release()

    start_new_thread(write_and_release, ())  # `Thread.start` takes locks too
    pending.acquire(timeout=_PATIENCE)
