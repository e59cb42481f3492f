"""`AsyncTurn.send`. The store's work runs in its threads, and an async client's call on the event loop."""

import asyncio
from collections.abc import Mapping
from functools import partial
from typing import Any

from turnstore_projections.history.message import Message

from ..clients.call import ModelCall, final_reply, must_stream
from ..clients.sdks.base import AsyncSdkTransport
from ..turn import Turn
from .streams import AsyncStream
from .workers import Workers, in_own_thread


async def send(turn: Turn, client: Any, options: Mapping[str, Any], workers: Workers) -> Message:
    def begin() -> Message | ModelCall | AsyncStream:
        if reply := final_reply(turn):
            return reply
        if must_stream(turn, client, options):
            return AsyncStream(turn, client, {**options, "stream": True}, workers)
        return ModelCall(turn, client, options, stream=False, awaited=True)

    begun = await workers.run(begin, _never_sent)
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
            else:
                body = await in_own_thread(partial(call.transport.send, call.request))
    except (Exception, asyncio.CancelledError) as error:
        await workers.finish(partial(call.fail, error))
        raise
    return await workers.finish(partial(call.answer, body))


def _never_sent(begun: object) -> None:
    if isinstance(begun, ModelCall):
        begun.fail(asyncio.CancelledError())
