"""Turns the feed's runs of integers into entries, by looking up in the log what they point to."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from turnstore_projections.errors import CorruptLog, Erased
from turnstore_projections.format import events as ev
from turnstore_projections.history.message import Event, Message

from ..engine.reader import Reader, bytes_size
from ..log import feed
from ..log.branches import Log
from ..log.feed import BranchOutline, Run

TOMBSTONE, DAMAGE = "tombstone", "damage"
TOPICS = frozenset({*ev.TOPICS.values(), TOMBSTONE, DAMAGE})

_WINDOW, _WINDOW_BYTES = 64, 1_000_000  # No more is read from a branch at once, unless one event is larger.


@dataclass(slots=True)
class FeedEntry:
    """One event of one of a tenant's branches or, with the topic "tombstone", the end of a whole conversation."""

    position: int
    cursor: str  # Pass it as `after` to go on from this entry.
    key: str  # It stands for the conversation, and is all that a tombstone says of it.
    topic: str
    conversation: str | None = None
    branch: str | None = None
    point: int | None = None
    destroyed: list[list[int]] = field(default_factory=list)  # An "erasure" gives inclusive ranges of the points.
    damage: str | None = None  # With the topic "damage", it says why the event could not be read.
    # Only `content=True` fills in the rest.
    owner: str | None = None
    event: Event | None = None
    message: Message | None = None


class Place(NamedTuple):
    """What a cursor says: a feed, a position in it, and the nonce of that position's run, or else 0."""

    feed: int
    position: int
    nonce: int

    @property
    def cursor(self) -> str:
        return f"{self.position}-{self.feed:08x}{self.nonce:08x}"


class Selection(NamedTuple):
    """Which entries a reader wants, where None is all of them, and whether it wants their content."""

    topics: Collection[str] | None = None
    content: bool = False

    def wants(self, topic: str) -> bool:
        """Damage may hide an event of any topic."""
        return self.topics is None or topic in self.topics or topic == DAMAGE


def entries_in(
    log: Log, tenant: str, feed_id: int, runs: Sequence[Run], selection: Selection
) -> Iterator[tuple[FeedEntry, int]]:
    """Each wanted entry, with the size of its content. Raises StaleRead if an erasure overtakes it."""
    last_points = {(run.conversation, run.stream): run.last for run in runs}
    branches: dict[tuple[int, int], _BranchLookup | None] = {}
    for run in runs:
        key, stream = f"{run.conversation:016x}", (run.conversation, run.stream)
        if stream not in branches and not run.is_tombstone:
            outline = feed.outline(log.database, tenant, run, run.first, last_points[stream])
            branches[stream] = outline and _BranchLookup(log, outline, selection.content)
        branch = branches.get(stream)
        if _ends_conversation(run, branch) and selection.wants(TOMBSTONE):
            yield FeedEntry(run.position, Place(feed_id, run.position, run.nonce).cursor, key, TOMBSTONE), 0
        if branch is None or branch.outline.tip.status == "erased":
            continue  # An erased conversation shows nothing but its tombstone, which may be yet to come.
        for point in range(run.first, run.last + 1):
            if selection.wants(topic := branch.topic_at(point)):
                position, ref = run.position_of(point), branch.outline.ref
                cursor = Place(feed_id, position, run.nonce).cursor
                entry = FeedEntry(position, cursor, key, topic, ref.root, ref.id, point)
                with suppress(Erased):  # Its key has been destroyed.
                    yield entry, branch.fill_in(entry, point)


def _ends_conversation(run: Run, branch: "_BranchLookup | None") -> bool:
    """What the first release erased keeps its rows, and has no tombstone. Its root's last event stands for one."""
    if branch and branch.outline.tip.status == "erased":
        return run.stream == 0 and run.last == branch.outline.tip.head
    return run.is_tombstone


class _BranchLookup:
    """Reads what the entries of one branch need, a window at a time."""

    def __init__(self, log: Log, outline: BranchOutline, content: bool) -> None:
        self.outline, self._content = outline, content
        self._reader = Reader(log, outline.ref, outline.tip)
        self._window: Iterator[ev.LogEvent] = iter(())
        self._window_ends = 0
        self._first: ev.LogEvent | None = None

    def topic_at(self, point: int) -> str:
        row = self.outline.rows.get(point)
        return row[0] if row and row[0] in TOPICS else DAMAGE

    def fill_in(self, entry: FeedEntry, point: int) -> int:
        """Returns the size of the content. One damaged event must not stop the followers of a whole tenant."""
        if not self._content and entry.topic not in ("erasure", DAMAGE):
            return 0
        try:
            event = self._event(point) if self._content else self._reader.event(point)
            entry.owner = self._owner(event) if self._content else None
        except CorruptLog as error:
            entry.topic, entry.damage = DAMAGE, error.cause
            return 0
        if isinstance(event, ev.ContentErased):
            entry.destroyed = event.destroyed
        if not self._content:
            return 0
        entry.event = Event.of(event)
        entry.message = Message(event) if isinstance(event, ev.MessageAdded) else None
        return bytes_size(event)

    def _owner(self, at_hand: ev.LogEvent) -> str | None:
        self._first = self._first or (at_hand if at_hand.point == 1 else self._reader.event(1))
        return self._first.owner if isinstance(self._first, ev.ConversationCreated) else None

    def _event(self, point: int) -> ev.LogEvent:
        """The points that it is asked for must ascend."""
        if point > self._window_ends:
            self._window_ends = self._end_of_window(point)
            self._window = self._reader.one_by_one(point, self._window_ends, reverse=False)
        with suppress(CorruptLog):  # The damage may lie elsewhere in the window, whose rest is then read singly.
            for event in self._window:
                if event.point == point:
                    return event
        return self._reader.event(point)

    def _end_of_window(self, first: int) -> int:
        last, size = first, 0
        while last - first + 1 < _WINDOW and (row := self.outline.rows.get(last + 1)):
            if (size := size + row[1]) > _WINDOW_BYTES:
                break
            last += 1
        return last
