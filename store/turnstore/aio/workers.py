"""Running blocking work off the event loop. A thread cannot be stopped, so cancellation is settled here."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

from ..process_fork import ForkAware

T = TypeVar("T")

_THREADS = 32
_GRACE = 1  # seconds for which a cancelled call waits for its thread, so that its effect is there when it returns


class Workers(ForkAware):
    """A store's own threads: the loop's default pool also resolves host names, and must not wait for a database."""

    def __init__(self) -> None:
        self._reset()
        self.watch_forks()

    def _reset(self) -> None:
        self._pool = ThreadPoolExecutor(_THREADS, "turnstore")

    after_fork_in_child = _reset

    def start(self, work: Callable[[], T]) -> "Future[T]":
        return self._pool.submit(copy_context().run, work)

    async def run(self, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
        """If cancelled, the work either never starts or runs to its end; then `undo` gets what nobody received."""
        job = self.start(work)
        try:
            await _ended(job)
        except asyncio.CancelledError:
            if not job.cancel():
                await _briefly(self.start(lambda: undo(job.result())) if undo else job)
            raise
        return job.result()

    async def finish(self, work: Callable[[], T]) -> T:
        """Runs work that must happen even if the caller is cancelled."""
        job = self.start(work)
        try:
            await _ended(job)
        except asyncio.CancelledError:
            await _briefly(job)
            raise
        return job.result()

    def retire(self) -> None:
        """Lets the threads go. A later call still runs, and gets the closed store's own error."""
        pool = self._pool
        self._reset()
        pool.shutdown(wait=False)


async def in_own_thread(work: Callable[[], T]) -> T:
    """For a sync client's call, which can take minutes and so must not occupy a store's thread."""
    pool = ThreadPoolExecutor(1, "turnstore-call")
    job = pool.submit(copy_context().run, work)
    pool.shutdown(wait=False)
    await _ended(job)
    return job.result()


def call_soon(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *arguments: Any) -> None:
    with suppress(RuntimeError):  # the loop has closed, so nobody is waiting
        loop.call_soon_threadsafe(callback, *arguments)


def _ended(job: "Future[Any]") -> "asyncio.Future[None]":
    """Cancelling this leaves the job alone."""
    loop = asyncio.get_running_loop()
    waiter: asyncio.Future[None] = loop.create_future()
    job.add_done_callback(lambda _: call_soon(loop, _wake, waiter))
    return waiter


def _wake(waiter: "asyncio.Future[None]") -> None:
    if not waiter.done():
        waiter.set_result(None)


async def _briefly(job: "Future[Any]") -> None:
    await asyncio.wait([_ended(job)], timeout=_GRACE)
