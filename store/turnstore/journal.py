"""Reads and writes against a branch's current state. A cached state is proved current on each use."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from eventsourcing.persistence import StoredEvent

from turnstore_projections import chain, events as ev
from turnstore_projections.draft import Draft
from turnstore_projections.edits import no_such_point
from turnstore_projections.errors import Conflict, CorruptLog, StoreUnavailable, TurnstoreError

from .cache import Cache, Slot
from .folded import Folded, load
from .log.branches import Log, Ref, Tip
from .reader import Overtaken, Reader

T = TypeVar("T")


def now() -> int:
    return time.time_ns() // 1000


def sealed(ref: Ref, events: list[ev.Event], link: bytes) -> list[StoredEvent]:
    """The events as rows, chained on from the hash `link`."""
    rows, salts = [], os.urandom(chain.SALT_SIZE * len(events))
    for index, event in enumerate(events):
        topic, state = chain.encode(event, link, salts[index * chain.SALT_SIZE : (index + 1) * chain.SALT_SIZE])
        rows.append(StoredEvent(ref.uuid, event.point, topic, state))
        link = state[: chain.HASH_SIZE]
    return rows


def _take_in(folded: Folded, events: list[ev.Event], rows: list[StoredEvent]) -> None:
    folded.take_in(events, rows[-1].state[: chain.HASH_SIZE], sum([len(row.state) for row in rows]))


class Journal:
    def __init__(self, log: Log, cache_bytes: int, timeout: float) -> None:
        self.log, self.cache, self.timeout = log, Cache(cache_bytes), timeout

    def scan(self, ref: Ref, use: Callable[[Reader], T]) -> T:
        """Runs `use` on the branch's stored events, again if an erasure overtakes it."""
        while True:
            with suppress(Overtaken):
                return use(Reader(self.log, ref))

    def read(self, ref: Ref, use: Callable[[Folded], T], at: int | None = None) -> T:
        """Runs `use` on the state at a point, or at the head. It must keep no part of that state."""
        slot = self.cache.slot(ref)
        with slot.lock:
            try:
                while True:
                    with suppress(Overtaken):
                        return use(self._state(slot, at))
                    slot.folded = None
            finally:
                self.cache.weigh(slot)

    def write(self, ref: Ref, decide: Callable[[Draft], T], *, durable: bool = True, holder: bool = False) -> T:
        """Stores the events that `decide` drafts. It runs again whenever the state that it saw proves stale."""
        slot = self.cache.slot(ref)
        with slot.lock:
            try:
                return self._write(slot, decide, durable, holder)
            finally:
                self.cache.weigh(slot)

    def _write(self, slot: Slot, decide: Callable[[Draft], T], durable: bool, holder: bool) -> T:
        proved, deadline = False, None  # a cached state needs no query first: the insert proves it
        while True:
            try:
                if proved or slot.folded is None:
                    self._state(slot, None)
                    proved = True
                folded = slot.folded
                assert folded is not None
                draft = Draft(folded.history, folded.views, slot.ref.id, now())
                result = decide(draft)
                if self._commit(slot, folded, draft.events, durable, holder) if draft.events else proved:
                    return result
            except Overtaken:
                slot.folded = None
            except (StoreUnavailable, CorruptLog):
                raise
            except TurnstoreError:
                if proved or slot.folded is None or self._is_current(slot.ref, slot.folded):
                    raise
            proved, deadline = True, deadline or time.monotonic() + self.timeout
            if time.monotonic() > deadline:
                raise Conflict(f"Other writes to branch {slot.ref.id!r} kept coming first.", "Try again.")

    def _commit(self, slot: Slot, folded: Folded, events: list[ev.Event], durable: bool, holder: bool) -> bool:
        rows = sealed(slot.ref, events, folded.hash)
        if not self.log.append(slot.ref, rows, folded.hash, folded.epoch, durable, holder):
            return False
        # The write has succeeded. If the fold does not, the next use loads the branch afresh.
        slot.folded, slot.written = None, True
        if not any(type(event) is ev.Rewound for event in events):
            with suppress(Overtaken, TurnstoreError):
                _take_in(folded, events, rows)
                slot.folded = folded
                if folded.snapshot_due():
                    self._save_snapshot(slot.ref, folded)
        return True

    def _is_current(self, ref: Ref, folded: Folded) -> bool:
        tip = self.log.tip(ref)
        return tip is not None and (tip.hash, tip.epoch) == (folded.hash, folded.epoch)

    def _state(self, slot: Slot, at: int | None) -> Folded:
        cached, slot.folded = slot.folded, None  # left empty if loading fails half-way, or the branch is gone
        try:
            reader = Reader(self.log, slot.ref)
        except StoreUnavailable:
            slot.folded = cached
            raise
        head = reader.tip.head
        if at is None or at == head:
            slot.folded = load(reader, head, cached or self._inherited(slot.ref))
            return slot.folded
        slot.folded = cached
        if at > head:
            raise no_such_point(slot.ref.id, at, head)
        return load(reader, at)

    def _inherited(self, ref: Ref) -> Folded | None:
        """A copy of the parent's cached state, if that has not moved past the fork."""
        if ref.parent is None or (parent := self.cache.parent_of(ref)) is None:
            return None
        with parent.lock:
            return parent.folded.copy() if parent.folded and parent.folded.history.point <= ref.forked_at else None

    def create(self, ref: Ref, decide: Callable[[Draft], None]) -> bool:
        """Starts a conversation. False if its id is taken."""
        folded = Folded(0)
        decide(draft := Draft(folded.history, folded.views, ref.id, now()))
        rows = sealed(ref, draft.events, chain.GENESIS)
        if not self.log.start(ref, rows, chain.GENESIS, 0):
            return False
        _take_in(folded, draft.events, rows)
        slot = self.cache.slot(ref)
        with slot.lock:
            slot.folded = slot.folded or folded
            self.cache.weigh(slot)
        return True

    def fork(self, ref: Ref, at: int | None, id: str, decide: Callable[[Draft], None]) -> Ref:
        """Starts a fork, as a child of whichever branch wrote the point."""

        def attempt(folded: Folded) -> Ref | None:
            history = folded.history
            decide(draft := Draft(history, folded.views, id, now()))
            found = None if history.branch == ref.id else self.log.find(ref.tenant, history.branch)
            parent = found[0] if found else ref
            child = parent.new_fork(id, history.point)
            if not self.log.start(child, sealed(child, draft.events, folded.hash), folded.hash, folded.epoch):
                return None
            if at is None and folded.snapshot_due(sooner=2):  # or each of its forks would soon save its own
                self._save_snapshot(parent, folded)
            return child

        deadline = time.monotonic() + self.timeout
        while (child := self.read(ref, attempt, at)) is None:
            if self.log.find(ref.tenant, id):
                raise Conflict(f"The id {id!r} is taken.", "Choose another, or open that branch.")
            if time.monotonic() > deadline:
                raise Conflict(f"Branch {ref.id!r} kept changing under the fork.", "Try again.")
        return child

    def _save_snapshot(self, ref: Ref, folded: Folded) -> None:
        folded.lag = 0
        with suppress(Overtaken, TurnstoreError):  # a snapshot is only a shortcut, so its failure fails no write
            self.log.save_snapshot(ref, folded.history.point, folded.epoch, folded.snapshot())
            folded.shed(Reader(self.log, ref, Tip(folded.history.point, folded.hash, folded.epoch, "live")))

    def close(self) -> None:
        for slot in self.cache.slots():
            with slot.lock:
                if slot.written and slot.folded and slot.folded.snapshot_due(sooner=8):
                    self._save_snapshot(slot.ref, slot.folded)
        self.cache.clear()
        self.log.database.close()
