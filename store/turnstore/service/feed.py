"""The tenant's feed, a page at a time or as server-sent events."""

from typing import Annotated

from fastapi import Header, Query, Response
from pydantic import Field, create_model

from turnstore_projections.jsonio import dumps_unlimited

from .. import FeedEntry
from ..serialise import shape
from .following import GIVES_EVENTS, PAGE, PAGE_BYTES, EventStream, Seconds, event_stream
from .models import model_of
from .replies import reply
from .routing import Limit, Reads, Tenant, gives, router

routes = router(Reads, "reading")

After = Annotated[str | None, Query(description="A cursor, or `now`. Default: the start.", examples=["now"])]
Topics = Annotated[list[str] | None, Query(description="Only entries with these topics.", examples=[["message"]])]
Content = Annotated[bool, Query(description="Also give each entry's `owner`, `event` and `message`.")]

FeedPageModel = create_model(
    "FeedPage",
    items=(model_of(list[FeedEntry]), ...),
    cursor=(str, Field(description="Pass it as `after`, now or later.")),
    more=(bool, Field(description="False once the caller has caught up.")),
)


@routes.get("/changes", responses=gives(FeedPageModel))
def changes(
    store: Tenant, after: After = None, limit: Limit = 100, topic: Topics = None, content: Content = False
) -> Response:
    """A page of the tenant's feed: every event of every branch, in one order."""
    page = store.changes(after=after, limit=limit, topics=topic, content=content)
    return reply({"items": page, "cursor": page.cursor, "more": page.more})


@routes.get("/changes/follow", response_class=EventStream, responses=GIVES_EVENTS)
def follow_changes(
    store: Tenant,
    after: After = None,
    topic: Topics = None,
    content: Content = False,
    seconds: Seconds = 300,
    last_event_id: Annotated[str | None, Header(description="Wins over `after`.")] = None,
) -> EventStream:
    """Each entry of the tenant's feed: its `id` is its cursor, and its name its topic. An `error` ends the stream."""
    start = last_event_id or after
    first = store.changes(after=start, limit=1, topics=topic)  # A bad cursor is refused before the stream starts.

    def look(cursor: str) -> tuple[str, bytes, bool]:
        page = store.changes(after=cursor or None, limit=PAGE, topics=topic, content=content, max_bytes=PAGE_BYTES)
        frames = (
            b"id: %s\nevent: %s\ndata: %s\n\n"
            % (entry.cursor.encode(), entry.topic.encode(), dumps_unlimited(shape(entry)))
            for entry in page
        )
        return page.cursor, b"".join(frames), page.more

    return event_stream(look, (start or "").strip() if first else first.cursor, seconds)
