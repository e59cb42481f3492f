"""Drives a `ToolLoop` from asyncio. A plain turn takes two trips to the store's threads, one for each commit."""

import asyncio
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import NamedTuple, cast

from turnstore_projections.history.message import Message
from turnstore_projections.wires.neutral import ToolCall

from ..clients.loop import ToolLoop, told_of
from ..turn import Turn, steps_of
from .sending import Begun, begin, called, complete, never_sent, send
from .workers import Workers


class StartedLoop(NamedTuple):
    turn: Turn
    steps: Iterator[list[ToolCall]]
    call: Begun | None  # the first step, where that is a model call


def start(turn: Turn, loop: ToolLoop, workers: Workers) -> StartedLoop:
    """All that comes before the first wait, for the thread that has entered the turn."""
    try:
        if turn.done:
            turn.close()
        steps = steps_of(turn, loop)
        if calls := next(steps, None):
            return StartedLoop(turn, chain([calls], steps), None)
        return StartedLoop(turn, steps, begin(turn, loop.client, loop.options, workers))
    except BaseException:
        turn.close(failed=True)
        raise


def abandon(started: StartedLoop) -> None:
    never_sent(started.call)
    started.turn.close(failed=True)


async def finish(started: StartedLoop, loop: ToolLoop, workers: Workers) -> Message:
    turn = started.turn
    try:
        if started.call:
            await complete(started.call, workers)
        for calls in started.steps:
            if calls:
                await _run_tools(loop, turn, calls, workers)
            else:
                await send(turn, loop.client, loop.options, workers)
    except BaseException:
        await workers.finish(partial(turn.close, failed=True))
        raise
    return cast(Message, turn.reply)


async def _run_tools(loop: ToolLoop, turn: Turn, calls: list[ToolCall], workers: Workers) -> None:
    waiting = iter(calls)

    async def answer_each() -> None:
        for call in waiting:
            await workers.finish(partial(turn.tool_result, call.id, *await _result_of(loop, call)))

    try:
        async with asyncio.TaskGroup() as tasks:
            for _ in calls[: loop.max_parallel]:
                tasks.create_task(answer_each())
    except ExceptionGroup as group:
        raise group.exceptions[0] from None


async def _result_of(loop: ToolLoop, call: ToolCall) -> tuple[object, bool]:
    try:
        return (await called(loop.run_tool, call), False) if loop.run_tool else loop.result_of(call)
    except Exception as error:
        return told_of(error, call)
