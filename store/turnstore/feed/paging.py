"""Pages of the feed, and the cursors between them."""

import math
import re
from collections.abc import Iterable
from contextlib import suppress

from turnstore_projections.errors import Conflict, InvalidInput
from turnstore_projections.validation import check_count

from ..engine.context import Context
from ..engine.pages import Page
from ..engine.reader import StaleRead
from ..log import feed
from ..log.feed import Run
from .entries import TOPICS, FeedEntry, Place, Selection, entries_in
from .numbering import begin, number_in_steps

NOW = "now"

_CURSOR = re.compile(r"([0-9]{1,18})-([0-9a-f]{8})([0-9a-f]{8})")
_MOST_AT_ONCE = 1000  # positions
_AFRESH = "Empty what the follower has built, and follow again from the start."


class FeedPage(Page[FeedEntry, str]):
    """A list of entries, which always has a `cursor` to go on from. If it was full, there may be `more` at once."""

    cursor: str

    def __init__(self, entries: Iterable[FeedEntry], cursor: str, *, more: bool) -> None:
        super().__init__(entries, cursor)
        self.more = more


def changes(
    context: Context,
    tenant: str,
    after: str | None,
    limit: int,
    topics: Iterable[str] | None,
    content: bool,
    max_bytes: int,
) -> FeedPage:
    check_count(limit, "limit", 1)
    check_count(max_bytes, "`max_bytes`", 1)
    selection, place = Selection(_checked_topics(topics), bool(content)), _parsed(after)
    context.keyring.check_unlocked()
    if place is not None:
        _check_place(context, tenant, place)
    elif after == NOW:
        return FeedPage([], _end_of_feed(context, tenant).cursor, more=False)
    else:
        place = Place(begin(context.database, tenant).id, 0, 0)
    return read_page(context, tenant, place, selection, limit, max_bytes)


def _checked_topics(topics: Iterable[str] | None) -> frozenset[str] | None:
    if topics is None:
        return None
    named = [topics] if isinstance(topics, str) or not isinstance(topics, Iterable) else list(topics)
    remedy = f"Name some of {', '.join(sorted(TOPICS))}, or leave `topics` out."
    if not named:
        raise InvalidInput("`topics` is empty.", remedy)
    for topic in named:
        if not isinstance(topic, str) or topic not in TOPICS:
            raise InvalidInput(f"There is no topic {topic!r:.60}.", remedy)
    return frozenset(named)


def _parsed(cursor: str | None) -> Place | None:
    if cursor is None or cursor == NOW:
        return None
    if not isinstance(cursor, str) or not (parts := _CURSOR.fullmatch(cursor.strip())):
        raise InvalidInput(
            f"{cursor!r:.60} is not a cursor of the feed.", f"Pass the `cursor` of a page or an entry, or {NOW!r}."
        )
    return Place(int(parts[2], 16), int(parts[1]), int(parts[3], 16))


def _check_place(context: Context, tenant: str, place: Place) -> None:
    """A cursor that is taken on trust in the wrong feed would skip entries without a word."""
    found = feed.find(context.database.query, tenant)
    if found is None or found.id != place.feed:
        raise Conflict(
            "The cursor is from another feed: another tenant's, another database's, or one that has been reset.",
            f"Check the tenant and the database. If they are right: {_AFRESH}",
        )
    check_position(found.position, place.position)
    for run in feed.runs(context.database, tenant, place.position, 1) if place.nonce else ():
        if run.point_at(place.position) >= run.first and run.nonce != place.nonce:
            raise _gone_back()


def check_position(end: int, position: int) -> None:
    if position > end:
        raise _gone_back()


def _gone_back() -> Conflict:
    return Conflict(
        "The follower has seen entries that this feed does not have, as happens when a backup is restored.", _AFRESH
    )


def _end_of_feed(context: Context, tenant: str) -> Place:
    found = begin(context.database, tenant)
    for _ in number_in_steps(context, tenant):
        pass
    position = (feed.find(context.database.query, tenant) or found).position
    runs = feed.runs(context.database, tenant, position, 1)
    return Place(found.id, position, runs[0].nonce if runs and runs[0].position == position else 0)


def read_page(
    context: Context, tenant: str, place: Place, selection: Selection, limit: int, max_bytes: float = math.inf
) -> FeedPage:
    """Reads what has been numbered, and numbers more only while the page has room."""
    entries: list[FeedEntry] = []
    numbering, all_numbered, size = number_in_steps(context, tenant), False, 0
    while True:
        room = _MOST_AT_ONCE if selection.topics else min(limit - len(entries), _MOST_AT_ONCE)
        runs, at_end = _next_runs(context, tenant, place.position, room)
        with suppress(StaleRead):  # The same runs are read again, less those entries that the page already has.
            for entry, held in entries_in(context.log, tenant, place.feed, runs, selection):
                entries.append(entry)
                place, size = Place(place.feed, entry.position, 0), size + held
                if len(entries) == limit or size >= max_bytes:
                    return FeedPage(entries, entry.cursor, more=True)
            if runs:
                place = Place(place.feed, runs[-1].position, runs[-1].nonce)
            if at_end and all_numbered:
                return FeedPage(entries, place.cursor, more=False)
            if at_end:
                all_numbered = next(numbering, "ended") == "ended"


def _next_runs(context: Context, tenant: str, after: int, room: int) -> tuple[list[Run], bool]:
    """The runs after a position, cut to so many positions, and whether they are all that there is."""
    runs = []
    for run in feed.runs(context.database, tenant, after + 1, room):
        first = max(run.first, run.point_at(after + 1))
        last = min(run.last, first + room - 1)
        runs.append(run._replace(position=run.position_of(last), first=first, last=last))
        if (room := room - (last - first + 1)) == 0:
            break
    return runs, room > 0
