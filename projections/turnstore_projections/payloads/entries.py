"""A branch as a backend reads it: the history in one wire's form, with the state beside it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, cast

from ..format.events import MessageAdded, StateSet
from ..history.fold import History
from ..jsonio import Json, loads
from ..wires.neutral import ToolCallRef
from .render import seen_by
from .renditions import Variant, render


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
    if wire and any(entry.erased or entry.wire != wire for entry in entries):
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
    for entry in entries:
        calls = entry.calls or calls
        if entry.erased or entry.wire != wire:
            answered = [ToolCallRef(*calls[index]) for index in entry.answers or ()]
            data, _ = render(entry, Variant(wire, blank=entry.erased), answered)
            entry = entry._replace(data=data, attachment=b"")
        if entry.data:
            yield entry
