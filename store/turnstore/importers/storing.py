"""Stores one conversation of a file, in two stages, so that all of the file is checked before any of it is written."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import groupby

from .. import Annotated, Branch, Conflict, Erased, InvalidInput, NotFound, Profile, Store
from ..extend import check_name, dumps, items_in, loads, wire_named
from ..extend.importing import MAX_NAME, began_with, check_message
from .earlier import EMPTY, MARKER, EarlierImports
from .outline import Imported, Outline, Report
from .planning import PlannedMessage, PlannedRun, plan
from .records import at

SOURCE = "imported_from"  # This key of a conversation's metadata names its format.

_BATCH_MESSAGES, _BATCH_BYTES = 2000, 8 << 20
_SUFFIX = 8  # A fork's id adds this many hex digits to its conversation's.
_GONE = "messages of a conversation or branch that was erased or deleted here"


class ConversationImport:
    """The constructor checks one conversation against the wire and the store, and `write` stores it."""

    def __init__(self, store: Store, outline: Outline, owner: str | None, report: Report) -> None:
        self.store, self.outline, self.owner, self.report = store, outline, owner, report
        self.id = check_name(outline.id, "conversation id", MAX_NAME - _SUFFIX - 1)
        self.wire = wire_named(outline.profile.wire)
        self.metadata = {**outline.metadata, SOURCE: report.format}
        dumps(self.metadata, "metadata")
        self.earlier = self._earlier()
        self.present = len({self.earlier.places[e.key] for e in outline.entries if e.key in self.earlier.places})
        self.runs = plan(outline, self.earlier.places)
        self.sizes: dict[str, int] = {}  # This has each step's size, by its first key.
        self.signed: set[str] = set()
        for step in (step for run in self.runs for step in run.steps):
            self._check(step)
        self.added = self.forks = 0

    def _earlier(self) -> EarlierImports:
        earlier = EarlierImports(self.id)
        try:
            root = self.store.conversation(self.id)
        except (NotFound, Erased):
            return earlier
        if root.metadata.get(SOURCE) != self.report.format:
            raise self._taken("it was not imported from this format")
        if self.owner not in (None, root.owner):
            raise self._taken("it does not have this owner")
        earlier.read(self.store, root, self.outline.by_position)
        if self.outline.by_position:
            self._check_same(root, earlier)
        return earlier

    def _check_same(self, root: Branch, earlier: EarlierImports) -> None:
        """Refuses a file that is neither the one imported before nor that one grown. Cache markers may have moved."""
        if not began_with(self.store, root, self.outline.profile):
            raise self._taken("it has another model, system prompt, tools or settings")
        for entry in self.outline.entries:
            if (stored := earlier.data.get(entry.key)) is not None:
                with at(entry.where):
                    given = loads(dumps(entry.message, "message"))
                if [*map(self.wire.unmarked, given)] != [*map(self.wire.unmarked, items_in(stored.encode()))]:
                    raise self._taken(f"it differs from the file at {entry.where}")

    def _taken(self, why: str) -> Conflict:
        return Conflict(f"There is a conversation {self.id!r} already, and {why}.", "Import this under another id.")

    def _check(self, step: PlannedMessage) -> None:
        with at(step.entries[0].where):
            checked = check_message(self.wire, self._annotated(step))
            dumps(step.keys, "record's id")
        self.sizes[step.entries[0].key] = checked.size
        if checked.withholds_reasoning:
            self.signed.add(step.entries[0].key)

    def _annotated(self, step: PlannedMessage) -> Annotated:
        first, last = step.entries[0], step.entries[-1]
        foreign = not self.outline.prompt_known
        return Annotated(step.message, first.time, usage=step.usage, stop_reason=last.stop_reason, foreign=foreign)

    def write(self, on_stored: Callable[[int], None]) -> Imported | None:
        """Returns None if the conversation was erased or deleted. `on_stored` is told the bytes of each write."""
        profile = None if self.store.status(self.id) else self.outline.profile  # An erased id must not start afresh.
        try:
            self.store.conversation(self.id, profile, owner=self.owner, metadata=self.metadata)
        except (NotFound, Erased):
            self.report.left_out[_GONE] += len(self.sizes)
            return None
        for run in self.runs:
            profile = next((step.entries[0].profile for step in run.steps if step.entries[0].profile), None)
            branch = self._branch_for(run, profile or self.outline.profile)
            if branch is None:
                self.report.left_out[_GONE] += len(run.steps)
                continue
            for steps in self._batches(run.steps):
                profile = steps[0].entries[0].profile or profile
                self._write(self.store.branch(branch, profile), steps)
                on_stored(sum(self.sizes[step.entries[0].key] for step in steps))
        return Imported(self.id, self.added, self.forks, self.present)

    def _branch_for(self, run: PlannedRun, profile: Profile) -> str | None:
        """Returns the branch that ends where the run begins, or else a fork from there. A deleted one gives None."""
        ends, heads, place = self.earlier.ends, self.earlier.heads, self.earlier.places.get(run.after)
        if place is None:
            return None
        at_end = ends[place.branch] == place.point
        if at_end and not run.forks:
            return place.branch
        # The id follows from the entry, so a deleted fork is recognised, and one left empty by a crash is used.
        id = f"{self.id}.{sha256(dumps(run.steps[0].keys[0])).hexdigest()[:_SUFFIX]}"
        if ends.get(id) != EMPTY:
            point = heads[place.branch] if at_end else place.point
            try:
                fork = self.store.branch(place.branch).fork(point, id=id, profile=profile)
            except Conflict:
                with suppress(NotFound):
                    self.store.branch(id)
                    raise
                return None
            ends[id], heads[id] = EMPTY, fork.head
        self.forks += 1
        return id

    def _batches(self, steps: list[PlannedMessage]) -> Iterator[list[PlannedMessage]]:
        """Each batch is one transaction, of bounded size and under one profile. A summary has a batch to itself."""
        number = count = size = 0
        profile: Profile | None = None
        alone = False

        def batch_of(step: PlannedMessage) -> int:
            nonlocal number, count, size, profile, alone
            own, summary = step.entries[0].profile, isinstance(step.message, str)
            changed = own is not None and profile is not None and own is not profile
            if alone or summary or changed or count >= _BATCH_MESSAGES or size >= _BATCH_BYTES:
                number, count, size = number + 1, 0, 0
            count, size, profile, alone = count + 1, size + self.sizes[step.entries[0].key], own or profile, summary
            return number

        return (list(batch) for _, batch in groupby(steps, batch_of))

    def _write(self, branch: Branch, steps: list[PlannedMessage]) -> None:
        self.added += len(steps)
        if isinstance(steps[0].message, str) and self._compact(branch, steps[0]):
            return
        marker = {MARKER: {"messages": [step.keys for step in steps]}}
        head = self.earlier.heads[branch.id]
        stored = branch.append(*map(self._annotated, steps), state=marker, expect=head, repair=True)
        self.earlier.heads[branch.id] = stored[-1].point + 1
        for step, message in zip(steps, stored, strict=True):
            self.earlier.add(step.keys, branch.id, message.point)
        gaps = stored[-1].point - head > len(stored)  # The store may have closed calls between the messages.
        notices = sum(m.kind == "notice" for m in branch.transcript(cursor=head)) if gaps else 0
        counts = {
            "tool results with no call: stored, but never sent": sum(m.kind == "orphan" for m in stored),
            "tool results missing from the file: marked as of unknown outcome": notices,
            "signed reasoning whose prompt is unknown: stored, but never sent": sum(
                step.entries[0].key in self.signed for step in steps
            ),
        }
        self.report.left_out.update({reason: count for reason, count in counts.items() if count})

    def _compact(self, branch: Branch, step: PlannedMessage) -> bool:
        """Returns False if there is nothing to replace, as when a file opens with the summary of an earlier one."""
        heads = self.earlier.heads
        branch.append(state={MARKER: {"messages": [], "summary": step.keys[0]}}, expect=heads[branch.id])
        heads[branch.id] += 1
        try:
            summary = branch.compact(self._annotated(step), heads[branch.id])
        except InvalidInput:
            return False
        self.earlier.add(step.keys, branch.id, summary.point)
        heads[branch.id] = summary.point
        return True
