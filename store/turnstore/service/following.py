"""A branch's events as server-sent events. A follower holds a thread only while it looks at the log."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Annotated, TypeVar

from fastapi import Header, Query
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from turnstore_projections.jsonio import dumps_unlimited

from .. import Branch, TurnstoreError
from ..serialise import shape
from .replies import described
from .routing import BranchId, Reads, Tenant, router

PAUSE, QUIET = 0.2, 15  # seconds between looks, and between signs of life
PAGE, PAGE_BYTES = 100, 512 * 1024  # A follower that reads nothing holds one page in the server's memory.
_CHUNK = 256 * 1024

C = TypeVar("C", int, str)
Look = Callable[[C], tuple[C, bytes, bool]]  # From a place it gives the next, the frames between, and if more wait.
Seconds = Annotated[float, Query(ge=0, le=3600, description="When to end, for the client to reconnect.")]

routes = router(Reads, "reading")


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


_AN_EVENT = {"type": "object", "properties": {name: {"type": "string"} for name in ("id", "event", "data")}}
GIVES_EVENTS: dict[int | str, dict[str, object]] = {200: {"content": {EventStream.media_type: {"schema": _AN_EVENT}}}}


@routes.get("/branch/follow", response_class=EventStream, responses=GIVES_EVENTS)
def follow(
    store: Tenant,
    branch: BranchId,
    after: Annotated[int | None, Query(ge=0, description="The point to start after. Default: the head.")] = None,
    seconds: Seconds = 300,
    last_event_id: Annotated[int | None, Header(ge=0, description="Wins over `after`.")] = None,
) -> EventStream:
    """Each event as it is written: its `id` is its point, and its name its topic. An `error` ends the stream."""
    opened = store.branch(branch)
    start = next((point for point in (last_event_id, after) if point is not None), opened.head)
    return event_stream(partial(_frames, opened), start, seconds)


def event_stream(look: Look[C], start: C, seconds: float) -> EventStream:
    return EventStream(_stream(look, start, time.monotonic() + seconds), headers={"X-Accel-Buffering": "no"})


async def _stream(look: Look[C], place: C, deadline: float) -> AsyncIterator[bytes]:
    yield f"retry: 1000\nid: {place}\n\n".encode()  # A client that hears nothing still resumes from here.
    spoke = time.monotonic()
    while True:
        try:
            place, frames, behind = await run_in_threadpool(look, place)
        except TurnstoreError as error:
            yield b"event: error\ndata: %s\n\n" % described(error)[1]
            return
        if frames or time.monotonic() - spoke > QUIET:
            frames = frames or b":\n\n"
            for start in range(0, len(frames), _CHUNK):  # The server copies all that it is given and cannot yet send.
                yield frames[start : start + _CHUNK]
            spoke = time.monotonic()
        if not behind:
            if time.monotonic() >= deadline:
                return
            await asyncio.sleep(PAUSE)


def _frames(branch: Branch, after: int) -> tuple[int, bytes, bool]:
    """The last point of the next page, its frames, and whether more events are waiting."""
    events = branch.events(limit=PAGE, cursor=after, inherited=True, max_bytes=PAGE_BYTES)
    count = sum(event.topic == "message" for event in events)
    page = branch.transcript(limit=count, cursor=after, max_bytes=PAGE_BYTES) if count else ()
    messages = {message.point: message for message in page}
    frames = (
        b"id: %d\nevent: %s\ndata: %s\n\n"
        % (
            event.point,
            event.topic.encode(),
            dumps_unlimited({**shape(event), "message": shape(messages.get(event.point))}),
        )
        for event in events
    )
    return events[-1].point if events else after, b"".join(frames), events.cursor is not None
