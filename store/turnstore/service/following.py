"""A branch's events as server-sent events. A follower holds a thread only while it looks at the log."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import Header, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from .. import Branch, TurnstoreError
from ..serialise import shape
from .replies import described, encoded
from .routing import BranchId, Reads, Tenant, router

PAUSE, QUIET = 0.2, 15  # seconds between looks, and between signs of life
PAGE = 100

routes = router(Reads, "reading")


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


@routes.get("/branch/follow", response_class=EventStream)
def follow(
    store: Tenant,
    branch: BranchId,
    after: Annotated[int | None, Query(ge=0, description="The point to start after. Default: the head.")] = None,
    seconds: Annotated[float, Query(ge=0, le=3600, description="When to end, for the client to reconnect.")] = 300,
    last_event_id: Annotated[int | None, Header(ge=0, description="Wins over `after`.")] = None,
) -> EventStream:
    """Each event as it is written: its `id` is its point, and its name its topic. An `error` ends the stream."""
    opened = store.branch(branch)
    start = next((point for point in (last_event_id, after) if point is not None), opened.head)
    return EventStream(_stream(opened, start, time.monotonic() + seconds), headers={"X-Accel-Buffering": "no"})


async def _stream(branch: Branch, point: int, deadline: float) -> AsyncIterator[bytes]:
    yield b"retry: 1000\nid: %d\n\n" % point  # so that a client that hears nothing still resumes from here
    spoke = time.monotonic()
    while True:
        try:
            point, frames = await run_in_threadpool(_frames, branch, point)
        except TurnstoreError as error:
            yield b"event: error\ndata: %s\n\n" % described(error)[1]
            return
        if frames or time.monotonic() - spoke > QUIET:
            yield b"".join(frames) or b":\n\n"
            spoke = time.monotonic()
        if len(frames) < PAGE:
            if time.monotonic() >= deadline:
                return
            await asyncio.sleep(PAUSE)


def _frames(branch: Branch, after: int) -> tuple[int, list[bytes]]:
    events = branch.events(limit=PAGE, cursor=after, inherited=True)
    count = sum(event.topic == "message" for event in events)
    stored = {message.point: message for message in branch.transcript(limit=count, cursor=after)} if count else {}
    frames = [
        b"id: %d\nevent: %s\ndata: %s\n\n"
        % (event.point, event.topic.encode(), encoded({**shape(event), "message": shape(stored.get(event.point))}))
        for event in events
    ]
    return events[-1].point if events else after, frames
