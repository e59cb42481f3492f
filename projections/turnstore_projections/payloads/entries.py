"""A branch as a backend reads it: the history in one wire's form, with the state beside it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, cast

from ..format.events import MessageAdded, StateSet
from ..history.background import is_late_result, leaves_running
from ..history.fold import History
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

    @cached_property
    def state(self) -> dict[str, Json]:
        return {name: loads(value) for name, value in self.stored_state.items()}


def branch_state(history: History, wire: str | None) -> BranchState:
    """With no `wire`, each entry is as it is stored."""
    entries, turn = seen_by(history, history.active), history.turn
    if history.context or history.reminded:  # A framework would keep it, and send it in later turns.
        entries = [entry for entry in entries if entry.kind != "context"]
    if wire and any(e.erased or e.wire != wire or (e.role == "tool" and not e.answers) for e in entries):
        entries = list(_rendered(entries, wire))
    return BranchState(
        head=history.point,
        status="idle" if not (turn and turn.holds_branch) else "running" if turn.status == "open" else "suspended",
        entries=entries,
        revision=history.edits[-1].point if history.edits else 0,
        stored_state={name: cast(StateSet, history.stored[point]).value for name, point in history.state.items()},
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
