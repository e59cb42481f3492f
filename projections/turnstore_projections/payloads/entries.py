"""A branch as a backend reads it: the history in one wire's form, with the state beside it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, cast

from ..format.events import COMPACTION, MessageAdded, StateSet
from ..history.background import is_late_result, leaves_running
from ..history.fold import History
from ..history.views import HistoryView, HistoryViews
from ..jsonio import Json, loads
from ..wires.neutral import ToolCallRef
from .render import seen_by
from .renditions import Variant, for_background, render


@dataclass(frozen=True)
class BranchState:
    """A branch at the point `head`. `revision` is the last point at which its history changed other than by growing."""

    head: int
    status: Literal["idle", "running", "suspended"]
    entries: list[MessageAdded]
    revision: int
    stored_state: dict[str, bytes]
    joined: bytes = b""  # Where it was asked for, this is the data of the messages before `entries`, joined by commas.

    @cached_property
    def state(self) -> dict[str, Json]:
        return {name: loads(value) for name, value in self.stored_state.items()}


def branch_state(history: History, wire: str | None) -> BranchState:
    """With no `wire`, each entry is as it is stored."""
    entries = seen_by(history, history.active)
    if history.context:  # A framework would keep it, and send it in later turns.
        entries = [entry for entry in entries if entry.kind != "context"]
    if wire and _needs_rendering(entries, wire):
        entries = list(_rendered(entries, wire))
    return _with_entries(history, entries)


def joined_state(history: History, views: HistoryViews, wire: str) -> BranchState:
    """As `branch_state`, but it takes the earlier messages from a view, if one holds them just as they are stored.

    A snapshot keeps such a view, so a cold load then reads one row in place of a row for each message.
    """
    view = next((view for view in views if _is_verbatim(view, history, wire)), None)
    if view is None:
        return branch_state(history, wire)
    start = view.taken - 1
    while start and history.message(history.entries[start]).answers:
        start -= 1
    entries = list(map(history.message, history.visible()[start:]))
    if _needs_rendering(entries, wire) or any(entry.traits & COMPACTION for entry in entries):
        return branch_state(history, wire)
    repeated = sum(len(entry.data) + len(b",") for entry in entries[: view.taken - start] if entry.data)
    return _with_entries(history, entries, bytes(memoryview(view.buffer)[: max(len(view.buffer) - repeated, 0)]))


def _is_verbatim(view: HistoryView, history: History, wire: str) -> bool:
    """An item that is a message's own point stands for its very bytes, unless a rendition is yet to be stored."""
    if history.context or history.reminded or history.blanked or view.unstored or view.checkpoint or view.floating:
        return False
    is_current = view.lane.wire == wire and view.revision == history.revision
    return is_current and view.taken > 0 and view.items == history.entries[: view.taken]


def _needs_rendering(entries: list[MessageAdded], wire: str) -> bool:
    return any(e.erased or e.wire != wire or (e.role == "tool" and not e.answers) for e in entries)


def _with_entries(history: History, entries: list[MessageAdded], joined: bytes = b"") -> BranchState:
    turn = history.turn
    return BranchState(
        head=history.point,
        status="idle" if not (turn and turn.holds_branch) else "running" if turn.status == "open" else "suspended",
        entries=entries,
        revision=history.edits[-1].point if history.edits else 0,
        stored_state={name: cast(StateSet, history.stored[point]).value for name, point in history.state.items()},
        joined=joined,
    )


def _rendered(entries: list[MessageAdded], wire: str) -> Iterator[MessageAdded]:
    """A redacted message becomes its placeholder, and another wire's is translated. Either loses its `extra`."""
    calls: list[list[str]] = []
    for index, entry in enumerate(entries):
        calls = entry.calls or calls
        variant = Variant(wire, blank=entry.erased)
        answered = [ToolCallRef(*calls[position]) for position in entry.answers or ()]
        if is_late_result(entry) or leaves_running(entry):
            variant, late = for_background(entry, variant, reversed(entries[:index]))
            answered += late
        if variant != Variant(entry.wire):
            entry = entry._replace(data=render(entry, variant, answered)[0], attachment=b"")
        if entry.data or entry.answers:  # The notice that leaves a call running has no data in its own wire.
            yield entry
