"""Checks a conversation's snapshots against its log. They are derived, but requests are built from them."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal

from turnstore_projections.audit.snapshots import is_faithful
from turnstore_projections.errors import CorruptLog, InvalidInput
from turnstore_projections.format import events as ev
from turnstore_projections.format.conversation import BranchRecord
from turnstore_projections.history import snapshots
from turnstore_projections.history.fold import History
from turnstore_projections.history.rewinds import surviving, undone_by
from turnstore_projections.history.views import HistoryViews

from ..engine.loading import restored
from ..engine.reader import Reader, StaleRead
from ..log import snapshots as saved
from ..log.branches import BranchRef, BranchTip, Log
from ..log.conversations import PAGE, StoredConversation

_UNSOUND = (StaleRead, CorruptLog, InvalidInput, LookupError, TypeError, ValueError, AttributeError, OverflowError)
_TABLES: tuple[Literal["milestones", "snapshots"], ...] = ("milestones", "snapshots")  # The earlier points come first.
_FOLDED_TOGETHER = 64  # events


class SnapshotCheck:
    """Loads each snapshot as a reader does, and compares the result with a fold of the log.

    Show the root's events to `watch` as they are verified. That folds its snapshot's history with no second reading.
    """

    def __init__(self, log: Log, conversation: StoredConversation) -> None:
        self.log, self.conversation = log, conversation
        self.records = {conversation.members[record.id].stream: record for record in conversation.records}
        self.latest: _Fold | None = None
        with suppress(*_UNSOUND):  # damage to the log is the verifier's to report
            if conversation.root.snapshot_at and not (conversation.codec.locked or conversation.root.milestones):
                self.latest = _Fold(self._reader(self.records[0]), conversation.root.snapshot_at)
        self.watch = self.latest.take if self.latest else None

    def problems(self) -> Iterator[tuple[str, int, str]]:
        for table in () if self.conversation.codec.locked else _TABLES:
            for stream, point, epoch, stored in self.conversation.saved(table):
                if (record := self.records.get(stream)) is None:
                    continue  # Its fork was made after this audit began, or there is none to read it.
                blob, sound = saved.opened(self.log, self.conversation.key, stored), False
                if epoch == self.conversation.root.epoch and isinstance(point, int) and isinstance(blob, bytes):
                    with suppress(*_UNSOUND):  # No reader uses a snapshot in another release's layout.
                        reader = self._reader(record, point)
                        sound = not snapshots.is_current(blob) or self._is_true(reader, point, blob, table)
                if not sound:
                    at = point if isinstance(point, int) else record.head
                    yield record.id, at, "A snapshot is not what the log gives. Run `turnstore rebuild`."

    def _reader(self, record: BranchRecord, reaching: int = 0) -> Reader:
        conversation = self.conversation
        parent = conversation.members[record.parent].stream if record.parent else None
        stream = conversation.members[record.id].stream
        ref = BranchRef.of(
            conversation.tenant,
            record.id,
            conversation.id,
            conversation.key,
            stream,
            parent,
            record.forked_at,
            record.life,
        )
        # A snapshot may have been saved since this audit began.
        tip = self.log.tip(ref) if reaching > record.head else None
        return Reader(self.log, ref, tip or BranchTip(record.head, record.hash, conversation.root.epoch, "live"))

    def _is_true(self, reader: Reader, point: int, blob: bytes, table: str) -> bool:
        ref, lender = reader.ref, None
        if table == "milestones":
            found = saved.milestone(self.log, ref.conversation, ref.stream, range(point, point + 1), reader.tip.epoch)
            blob, lender = found or (b"", b"")
        loaded = restored(reader, blob, lender)
        if loaded is None or loaded.history.point != point or loaded.hash != reader.read(point, point).hash:
            return False
        true = self._fold(reader, point)
        return is_faithful(loaded.history, loaded.views, true.history, true.views, reader.event)

    def _fold(self, reader: Reader, point: int) -> "_Fold":
        """Carries on from the last snapshot's fold where that lies on the way, as in a long line of forks."""
        last = self.latest
        if last and last.history.point == point and last.history.branch == reader.ref.id:
            return last
        fold = self.latest = _Fold(reader, point)
        if last and 0 < last.history.point == last.through < point:
            on_the_way = reader.event(last.through).branch == last.history.branch
            if on_the_way and all(undone.stop <= last.through for undone in fold.undone):
                fold.history, fold.views, fold.point = last.history, last.views, last.through
        for event in reader.scan(fold.point + 1, point, window=PAGE):
            fold.take(event)
        return fold


class _Fold:
    """A branch's history through a point, a few events at a time, so that only what the model sees is held."""

    def __init__(self, reader: Reader, through: int) -> None:
        self.undone = undone_by([event for event in reader.sparse("rewind") if event.point <= through])
        self.reader, self.history, self.through, self.point = reader, History(), through, 0
        self.views = HistoryViews()
        self._pending: list[ev.LogEvent] = []

    def take(self, event: ev.LogEvent) -> None:
        if event.point - 1 == self.point < self.through:
            self.point = event.point
            self._pending.append(event)
            if self.point == self.through or len(self._pending) == _FOLDED_TOGETHER:
                events, self._pending = self._pending, []
                self.history.fold(surviving(self.reader.with_spared(events), self.undone))
