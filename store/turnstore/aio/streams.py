"""A stream for `async for`. What is recorded, and when, is decided by the same `Reading` as for a sync stream."""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Self

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Object
from turnstore_projections.message import Message

from ..clients.routes.base import AsyncRoute
from ..clients.streams import Arrival, Reading, checked, pump
from ..requests import Request
from ..turn import Turn
from .workers import Workers, call_soon

_pumps: set["asyncio.Task[None]"] = set()  # the loop holds its tasks only weakly


class AsyncStream:
    """As `Stream`. Its request is recorded and sent when it is first awaited, entered or iterated."""

    def __init__(self, turn: Turn, client: Any, options: Mapping[str, Any], workers: Workers) -> None:
        self._begin, self._workers = partial(Reading, turn, client, options, awaited=True), workers
        self._arrivals: asyncio.Queue[Arrival] = asyncio.Queue()
        self._reading: Reading | None = None

    @property
    def reply(self) -> Message:
        """The recorded reply, once the stream has ended. It is `partial` if that was early."""
        if self._reading is None:
            raise InvalidInput("This stream has not begun.", "Read it with `async for`.")
        return self._reading.reply

    @property
    def text(self) -> AsyncIterator[str]:
        """Only the visible text, piece by piece. On a turn that was done already, the recorded text."""
        return self._text()

    async def close(self) -> None:
        if self._reading and not self._reading.ended:
            await self._workers.finish(self._reading.close)
            self._reading.check()

    aclose = close

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> Self:
        await self._started()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with suppress(*[Exception] if kind else []):  # the block's own error matters more
            await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Object:
        reading = self._reading or await self._started()
        try:
            while not reading.ended:
                if not reading.patience:
                    await self._workers.run(reading.watch)
                    continue
                try:
                    arrival = await self._arrival(reading.patience)
                except TimeoutError:
                    continue
                if isinstance(arrival, dict):
                    return reading.take(arrival)
                await self._workers.finish(partial(reading.end, arrival))
        except asyncio.CancelledError:
            await self._workers.finish(reading.close)
            raise
        reading.check()
        raise StopAsyncIteration

    def __del__(self) -> None:
        if self._reading and not self._reading.ended:
            call_soon(self._loop, self._workers.start, self._reading.close)

    async def _arrival(self, patience: float) -> Arrival:
        if not self._arrivals.empty():
            return self._arrivals.get_nowait()
        async with asyncio.timeout(patience):
            return await self._arrivals.get()

    async def _text(self) -> AsyncIterator[str]:
        reading = await self._started()
        if reading.call is None and reading.reply.text:
            yield reading.reply.text
        async for event in self:
            if text := reading.text_of(event):
                yield text

    async def _started(self) -> Reading:
        if self._reading:
            return self._reading
        loop = self._loop = asyncio.get_running_loop()
        reading = self._reading = await self._workers.run(self._begin, Reading.close)
        if (call := reading.call) is None:
            return reading
        if isinstance(call.route, AsyncRoute) and call.route.asynchronous:
            task = loop.create_task(_pump(call.route, call.request, self._arrivals.put_nowait))
            _pumps.add(task)
            task.add_done_callback(_pumps.discard)
            reading.hang_up = partial(call_soon, loop, task.cancel)
            if call.route.line.hung_up:  # another task closed the turn meanwhile
                task.cancel()
        else:
            pump(call.route, call.request, partial(call_soon, loop, self._arrivals.put_nowait))
        return reading


async def _pump(route: AsyncRoute, request: Request, deliver: Callable[[Arrival], None]) -> None:
    try:
        async with aclosing(route.events_async(request)) as events:
            async for event in events:
                deliver(checked(event))
    except Exception as error:
        deliver(error)
    except asyncio.CancelledError:  # if it was not we who hung up, the reader must not wait for ever
        deliver(None)
        raise
    else:
        deliver(None)
