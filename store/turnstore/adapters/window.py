"""The list of messages that a framework sees, which it may trim and rewrite while the log only grows.

It is `Branch.messages()` less those hidden, with edits standing in for others. Both are state on the branch, so they
follow forks and rewinds. An edit quotes messages: any redaction destroys it, and what it stood for comes back.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from turnstore_projections.commands.inputs import Annotated
from turnstore_projections.errors import Conflict
from turnstore_projections.format.events import QUOTING, MessageAdded
from turnstore_projections.history.message import items_in
from turnstore_projections.jsonio import Json, Object, dumps
from turnstore_projections.ledger.breaks import REWRITE
from turnstore_projections.payloads.renditions import Variant, render
from turnstore_projections.wires import wire_named
from turnstore_projections.wires.neutral import ToolCallRef

from ..branch import Branch
from .backend import Hold

Ranges = list[list[int]]  # of points, inclusive


class View(NamedTuple):
    entries: list[
        MessageAdded
    ]  # each has `data` in the window's wire, and `attachment`; those of one edit share a point
    stored: list[MessageAdded]  # the messages that they come from
    hidden: Ranges
    covers: dict[int, Ranges]  # what the edit at each point stands for
    state: dict[str, Json]


class Change(NamedTuple):
    """The entries at `points` give way to `messages`, each holding a list of items. With none they are hidden."""

    points: Sequence[int]
    messages: Sequence[Annotated] = ()


class Window:
    def __init__(self, branch: Branch, wire: str) -> None:
        self.branch, self.wire = branch, wire
        self._hidden, self._edit = f"window/{wire}", f"{REWRITE}{wire}/"

    def read(self, at: int | None = None) -> View:
        stored = [message.event for message in self.branch.messages(at)]
        state = self.branch.states(at=at)
        hidden = state.get(self._hidden, [])
        edits = {int(name[len(self._edit) :]): edit for name, edit in state.items() if name.startswith(self._edit)}
        entries, wire = stored, self.wire
        if edits:  # one whose first message has since been compacted or excluded stands for nothing
            edits = {added.point: edits[added.point] for added in stored if added.point in edits}
        if any(added.erased or added.wire != wire for added in stored):
            entries = list(self._rendered(stored))
        if hidden or edits:
            entries = list(_arranged(entries, hidden, edits))
        return View(entries, stored, hidden, {point: edit["covers"] for point, edit in edits.items()}, state)

    def rewrite(self, seen: View, changes: Sequence[Change], state: Mapping[str, Json] | None = None) -> None:
        """Stores changes to a view, with other `state`. Nothing that quotes is stored if a redaction came since."""
        erased = {message.point for message in seen.stored if message.erased}
        while True:
            head = self.branch.head
            view = self.read(head)
            values = {**self._state_after(view, changes), **(state or {})}
            if any(message.erased and message.point not in erased for message in view.stored):
                values = {name: value for name, value in values.items() if not name.startswith(QUOTING)}
            try:
                self.branch.append(state=values, expect=head)
            except Conflict:
                continue
            return

    def append(
        self, hold: Hold, messages: Sequence[Annotated | Object], state: Mapping[str, Json]
    ) -> list[MessageAdded]:
        """Adds messages. The log gives a call one result, so one that comes late or again enters as an edit."""
        added = [message.event for message in hold.append(messages, state)]
        for orphan in (stored for stored in added if stored.kind == "orphan"):
            view = self.read()
            if change := self._placed(orphan, view):
                self.rewrite(view, [change])
        return added

    def _placed(self, result: MessageAdded, view: View) -> Change | None:
        """It follows a call that has lost its result, or stands for the notice that the outcome is unknown."""
        wanted = self._ids(result)[1]
        if wanted <= self._unanswered(view):
            last = [message.point for message in view.entries if message.point < result.point][-1]
            return Change(
                [last], [*(annotated(message) for message in view.entries if message.point == last), annotated(result)]
            )
        notices = (message for message in view.entries if message.kind == "notice" and message.point not in view.covers)
        closed = {id: message.point for message in notices for id in self._ids(message)[1] & wanted}
        return Change(sorted(closed.values()), [annotated(result)]) if closed.keys() == wanted else None

    def _ids(self, stored: MessageAdded) -> tuple[set[str], set[str]]:
        """Of its calls, and of its results."""
        wire = wire_named(self.wire)
        facts = [wire.inspect(message) for message in wire.group(items_in(stored.data))]
        return {call.id for fact in facts for call in fact.calls}, {id for fact in facts for id, _ in fact.results}

    def _unanswered(self, view: View) -> set[str]:
        waiting: set[str] = set()
        for calls, results in map(self._ids, view.entries):
            waiting = (waiting | calls) - results
        return waiting

    def _rendered(self, stored: list[MessageAdded]) -> Iterator[MessageAdded]:
        """A redacted message as its placeholder, and another wire's in this one's form."""
        calls: list[list[str]] = []
        for message in stored:
            calls = message.calls or calls
            if message.erased or message.wire != self.wire:
                answered = [ToolCallRef(*calls[index]) for index in message.answers or ()]
                data, _ = render(message, Variant(self.wire, blank=message.erased), answered)
                message = message._replace(data=data, attachment=b"")
            if message.data:
                yield message

    def _state_after(self, view: View, changes: Sequence[Change]) -> dict[str, Json]:
        points = sorted(stored.point for stored in view.stored)
        hidden, state = _within(view.hidden, points), dict[str, Json]()
        for change in changes:
            covered = set(change.points)
            for point in covered & view.covers.keys():
                covered |= _within(view.covers[point], points)
                state[f"{self._edit}{point}"] = None
            if change.messages:
                messages = [{"items": message.message, "extra": message.extra} for message in change.messages]
                state[f"{self._edit}{change.points[0]}"] = {"covers": _ranges(covered, points), "messages": messages}
            else:
                hidden |= covered
                state[self._hidden] = _ranges(hidden, points)
        return state


def annotated(message: MessageAdded) -> Annotated:
    """An entry as a `Change` takes it."""
    return Annotated(items_in(message.data), extra=next(iter(items_in(message.attachment)), None))


def _arranged(entries: list[MessageAdded], hidden: Ranges, edits: dict[int, Object]) -> Iterator[MessageAdded]:
    points = sorted([message.point for message in entries])
    gone = _within([*hidden, *(span for edit in edits.values() for span in edit["covers"])], points) - edits.keys()

    def closes_removed_call(index: int) -> bool:
        maker = next(entries[earlier] for earlier in range(index, -1, -1) if entries[earlier].calls)
        id = (maker.calls or [])[(entries[index].answers or [])[0]][0]
        return maker.point in gone or (maker.point in edits and dumps(id) not in dumps(edits[maker.point]))

    for index, message in [pair for pair in enumerate(entries) if pair[1].point not in gone]:
        if message.point in edits:
            for new in edits[message.point]["messages"]:
                yield message._replace(data=dumps(new["items"])[1:-1], attachment=dumps(new["extra"] or {}))
        elif not (message.kind == "notice" and message.answers and closes_removed_call(index)):
            yield message


def _within(ranges: Ranges, points: list[int]) -> set[int]:
    return {p for first, last in ranges for p in points[bisect_left(points, first) : bisect_right(points, last)]}


def _ranges(chosen: set[int], points: list[int]) -> Ranges:
    """Runs of neighbours among the messages' points, so that a long run costs no more than a short one."""
    runs = (list(run) for inside, run in groupby(points, chosen.__contains__) if inside)
    return [[run[0], run[-1]] for run in runs]
