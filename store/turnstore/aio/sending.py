"""`AsyncTurn.send`. The store's work runs in its threads, and an async client's call on the event loop."""

import asyncio
from collections.abc import AsyncIterable, Callable, Mapping
from functools import partial
from inspect import isawaitable
from typing import Any

from turnstore_projections.history.message import Message

from ..clients.call import ModelCall, final_reply, must_stream
from ..clients.decoding import gathered
from ..clients.sdks.base import AsyncSdkTransport
from ..clients.sdks.function import FunctionTransport, is_async
from ..turn import Turn
from .streams import AsyncStream
from .workers import Workers, in_own_thread

Begun = Message | ModelCall | AsyncStream


async def send(turn: Turn, client: Any, options: Mapping[str, Any], workers: Workers) -> Message:
    return await complete(await workers.run(partial(begin, turn, client, options, workers), never_sent), workers)


def begin(turn: Turn, client: Any, options: Mapping[str, Any], workers: Workers) -> Begun:
    """All that comes before the call, for one of the store's threads."""
    if reply := final_reply(turn):
        return reply
    if must_stream(turn, client, options):
        return AsyncStream(turn, client, {**options, "stream": True}, workers)
    return ModelCall(turn, client, options, stream=False, awaited=True)


async def complete(begun: Begun, workers: Workers) -> Message:
    if isinstance(begun, ModelCall):
        return await _answer(begun, workers)
    if isinstance(begun, AsyncStream):
        async with begun as stream:
            async for _ in stream:
                pass
        return stream.reply
    return begun


async def _answer(call: ModelCall, workers: Workers) -> Message:
    try:
        with call.span.current():
            if isinstance(call.transport, AsyncSdkTransport) and call.transport.asynchronous:
                body = await call.transport.send_async(call.request)
            elif isinstance(call.transport, FunctionTransport):
                body = gathered(await read_whole(await called(call.transport.client, call.request)))
            else:
                body = await in_own_thread(partial(call.transport.send, call.request))
    except (Exception, asyncio.CancelledError) as error:
        await workers.finish(partial(call.fail, error))
        raise
    return await workers.finish(partial(call.answer, body))


async def called(function: Callable[[Any], Any], argument: Any) -> Any:
    """A plain function may block, so it gets a thread. What it returns may yet need awaiting, as a lambda's does."""
    result = function(argument) if is_async(function) else await in_own_thread(partial(function, argument))
    return await result if isawaitable(result) else result


async def read_whole(response: Any) -> Any:
    return [piece async for piece in response] if isinstance(response, AsyncIterable) else response


def never_sent(begun: object) -> None:
    if isinstance(begun, ModelCall):
        begun.fail(asyncio.CancelledError())
