"""A stream for `async for`. The same `StreamRecorder` as for a sync stream decides what is recorded, and when."""

import asyncio
from collections.abc import AsyncIterator, Callable, Generator, Mapping
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, Self

from turnstore_projections.errors import InvalidInput
from turnstore_projections.history.message import Message
from turnstore_projections.jsonio import Object

from ..clients.sdks.base import AsyncSdkTransport
from ..clients.streams import Arrival, StreamRecorder, checked, pump
from ..engine.requests import Request
from ..turn import Turn
from .workers import Workers, call_soon

_pumps: set["asyncio.Task[None]"] = set()  # the loop holds its tasks only weakly


class AsyncStream:
    """As `Stream`. Its request is recorded and sent when it is first awaited, entered or iterated."""

    def __init__(self, turn: Turn, client: Any, options: Mapping[str, Any], workers: Workers) -> None:
        self._begin, self._workers = partial(StreamRecorder, turn, client, options, awaited=True), workers
        self._arrivals: asyncio.Queue[Arrival] = asyncio.Queue()
        self._recorder: StreamRecorder | None = None

    @property
    def reply(self) -> Message:
        """The recorded reply, once the stream has ended. It is `partial` if that was early."""
        if self._recorder is None:
            raise InvalidInput("This stream has not begun.", "Read it with `async for`.")
        return self._recorder.reply

    @property
    def text(self) -> AsyncIterator[str]:
        """Only the visible text, piece by piece. On a turn that was done already, the recorded text."""
        return self._text()

    async def close(self) -> None:
        if self._recorder and not self._recorder.ended:
            await self._workers.finish(self._recorder.close)
            self._recorder.check()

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
        recorder = self._recorder or await self._started()
        try:
            while not recorder.ended:
                if not recorder.patience:
                    await self._workers.run(recorder.watch)
                    continue
                try:
                    arrival = await self._arrival(recorder.patience)
                except TimeoutError:
                    continue
                if isinstance(arrival, dict):
                    return recorder.take(arrival)
                await self._workers.finish(partial(recorder.end, arrival))
        except asyncio.CancelledError:
            await self._workers.finish(recorder.close)
            raise
        recorder.check()
        raise StopAsyncIteration

    def __del__(self) -> None:
        if self._recorder and not self._recorder.ended:
            call_soon(self._loop, self._workers.start, self._recorder.close)

    async def _arrival(self, patience: float) -> Arrival:
        if not self._arrivals.empty():
            return self._arrivals.get_nowait()
        async with asyncio.timeout(patience):
            return await self._arrivals.get()

    async def _text(self) -> AsyncIterator[str]:
        recorder = await self._started()
        if recorder.call is None and recorder.reply.text:
            yield recorder.reply.text
        async for event in self:
            if text := recorder.text_of(event):
                yield text

    async def _started(self) -> StreamRecorder:
        if self._recorder:
            return self._recorder
        loop = self._loop = asyncio.get_running_loop()
        recorder = self._recorder = await self._workers.run(self._begin, StreamRecorder.close)
        if (call := recorder.call) is None:
            return recorder
        with call.span.current():
            if isinstance(call.transport, AsyncSdkTransport) and call.transport.asynchronous:
                task = loop.create_task(_pump(call.transport, call.request, self._arrivals.put_nowait))
                _pumps.add(task)
                task.add_done_callback(_pumps.discard)
                recorder.hang_up = partial(call_soon, loop, task.cancel)
                if call.transport.connection.hung_up:  # another task closed the turn meanwhile
                    task.cancel()
            else:
                pump(call.transport, call.request, partial(call_soon, loop, self._arrivals.put_nowait))
        return recorder


async def _pump(transport: AsyncSdkTransport, request: Request, deliver: Callable[[Arrival], None]) -> None:
    try:
        async with aclosing(transport.events_async(request)) as events:
            async for event in events:
                deliver(checked(event))
    except Exception as error:
        deliver(error)
    except asyncio.CancelledError:  # if it was not we who hung up, the reader must not wait for ever
        deliver(None)
        raise
    else:
        deliver(None)
