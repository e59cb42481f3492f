"""Checks a conversation's snapshots against its log. They are derived, but requests are built from them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields

from turnstore_projections.errors import CorruptLog
from turnstore_projections.format import events as ev
from turnstore_projections.format.conversation import BranchRecord
from turnstore_projections.history import snapshots
from turnstore_projections.history.fold import History
from turnstore_projections.history.rewinds import undone_by
from turnstore_projections.history.views import HistoryView, HistoryViews
from turnstore_projections.payloads.render import current_view

from ..engine.reader import Reader, StaleRead
from ..log.branches import BranchRef, BranchTip, Log
from ..log.conversations import PAGE, StoredConversation

_UNSOUND = (StaleRead, CorruptLog, LookupError, TypeError, ValueError, AttributeError)


class Snapshots:
    """The root's is folded from the events that `watch` is shown, which saves reading them twice."""

    def __init__(self, log: Log, conversation: StoredConversation) -> None:
        self.log, self.conversation = log, conversation
        self.records = {conversation.members[record.id].stream: record for record in conversation.records}
        self.latest: _Fold | None = None
        with suppress(*_UNSOUND):  # damage to the log is the verifier's to report
            if conversation.root.snapshot_at:
                self.latest = _Fold(self._reader(self.records[0]), conversation.root.snapshot_at)
        self.watch = self.latest.take if self.latest else None

    def problems(self) -> Iterator[tuple[str | None, int, str]]:
        for stream, point, epoch, blob in self.conversation.snapshots():
            record, sound = self.records.get(stream), False
            if epoch == self.conversation.root.epoch:
                if record is None or point > record.head or not snapshots.is_current(blob):
                    continue  # saved since this audit began; or of another release, and never used
                with suppress(*_UNSOUND):
                    sound = self._is_true(self._reader(record), point, blob)
            if not sound:
                yield record and record.id, point, "A snapshot is not what the log gives. Run `turnstore rebuild`."

    def _reader(self, record: BranchRecord) -> Reader:
        conversation = self.conversation
        parent = conversation.members[record.parent].stream if record.parent else None
        stream = conversation.members[record.id].stream
        ref = BranchRef.of(
            conversation.tenant, record.id, conversation.id, conversation.key, stream, parent, record.forked_at
        )
        return Reader(self.log, ref, BranchTip(record.head, record.hash, conversation.root.epoch, "live"))

    def _is_true(self, reader: Reader, point: int, blob: bytes) -> bool:
        if (unpacked := snapshots.unpack(blob)) is None:
            return False
        saved, views, link = unpacked
        fold = self._fold(reader, point)
        # The round trip gives both the same types.
        true = snapshots.unpack(snapshots.pack(fold.history, HistoryViews(), reader.read(point, point).hash))
        if true is None or (_state(saved), link) != (_state(true[0]), true[2]):
            return False
        return all(_renders_as(view, fold.history) for view in views)

    def _fold(self, reader: Reader, point: int) -> "_Fold":
        """Carries on from the last snapshot's fold where that lies on the way, as in a long line of forks."""
        last = self.latest
        if last and last.point == point and last.history.branch == reader.ref.id:
            return last
        fold = self.latest = _Fold(reader, point)
        on_the_way = last and 0 < last.point < point and reader.event(last.point).branch == last.history.branch
        if last and on_the_way and all(undone.stop <= last.point for undone in fold.undone):
            fold.history, fold.point = last.history, last.point
        for event in reader.scan(fold.point + 1, point, window=PAGE):
            fold.take(event)
        return fold


class _Fold:
    """A branch's history through a point, an event at a time, so that only what the model sees is held."""

    def __init__(self, reader: Reader, through: int) -> None:
        self.undone = undone_by([event for event in reader.sparse("rewind") if event.point <= through])[::-1]
        self.history, self.through, self.point = History(), through, 0

    def take(self, event: ev.LogEvent) -> None:
        if not event.point - 1 == self.point < self.through:
            return
        self.point, undone = event.point, self.undone
        while undone and event.point >= undone[-1].stop:
            undone.pop()
        if not (undone and event.point in undone[-1]) or type(event) is ev.ContentErased:
            self.history.fold((event,))


def _state(history: History) -> list[object]:
    sent = [(key, s._replace(items=s.items[: s.length])) for key, s in history.sent.items()]
    return [sent, *(getattr(history, field.name) for field in fields(History) if field.name != "sent")]


def _renders_as(saved: HistoryView, history: History) -> bool:
    claimed, saved.digests, lane = saved.digests, {}, saved.lane
    profile = history.active._replace(
        wire=lane.wire, signer=lane.signer, toolless=lane.toolless, marker_room=lane.markers, cache_key=None
    )._replace(binding=saved.binding or "")
    views = current_view(HistoryViews([saved]), history, profile), current_view(HistoryViews(), history, profile)
    ours, true = ((v.buffer, v.items, v.omitted, v.role, v.last, v.markers, v.restarted_at) for v in views)
    return ours == true and all(views[1].digest(size) == claimed[size] for size in sorted(claimed))
