"""The one way in: several changes to a branch, stored together or not at all."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar, cast

from ..errors import Conflict
from ..format import events as ev
from ..format.events import ProfileStored
from ..history.changes import Change, changes_in
from ..history.fold import TurnState
from ..history.message import Message
from ..history.views import HistoryViews
from ..jsonio import Json, loads
from ..payloads.entries import BranchState, branch_state
from ..validation import check_count
from ..wires import wire_named
from . import edits, keys, replacing, turns
from .draft import Draft
from .inputs import Annotated, Input, admit

T = TypeVar("T")


class Transaction:
    """What `Branch.transact` and `Turn.transact` give to their function. Each step sees the steps before it.

    Outside a turn, appending and rewinding wait for the branch. The other steps work beside a running turn.
    """

    def __init__(self, draft: Draft, profile: ProfileStored | None, turn: TurnState | None = None) -> None:
        """`profile` is the turn's, or else the one that is to become the standing one."""
        self._whole = self._draft = draft
        self._found = draft.history
        self._profile, self._turn = profile, turn
        self._has_branch = turn is not None
        self._edited = False

    @property
    def head(self) -> int:
        """The latest point, counting the steps so far."""
        return self._draft.next_point - 1

    def read(self, wire: str | None = None) -> BranchState:
        return branch_state(self._current().history, wire)

    def changes(self) -> list[Change]:
        """The steps so far, as `Branch.changes` will give them."""
        return changes_in(self._whole.events + (self._draft.events if self._draft is not self._whole else []))

    def state(self, name: str) -> Json:
        history = self._current().history
        return loads(cast(ev.StateSet, history.stored[history.state[name]]).value) if name in history.state else None

    def append(self, *messages: Input, repair: bool = False) -> list[Message]:
        """Adds messages at the end of the history. `repair` is as for `Branch.append`."""
        return self._append(messages, repair, None)

    def set_state(self, values: Mapping[str, Json] | None) -> None:
        edits.set_state(self._draft, edits.pack_state(values))

    def compact(self, summary: str | Annotated, through: int | None = None, *, as_of: int | None = None) -> Message:
        return Message(edits.compact(self._editing(), summary, through, as_of))

    def exclude(self, point: int) -> None:
        edits.exclude(self._editing(), check_count(point, "point"))

    def replace(
        self, points: Sequence[int], messages: Sequence[Input] = (), *, after: int = 0, as_of: int | None = None
    ) -> list[Message]:
        """Stores a framework's rewrite of neighbouring messages, as a compaction, edits or exclusions.

        With no `points` the messages are inserted after the one at `after`, by default at the start. `as_of` is the
        head at which the originals were read: it is a `Conflict` if a redaction or a rewind has reached them since.
        """
        points = [check_count(point, "point") for point in points]
        if as_of is not None and messages:
            replacing.check_unchanged(self._found, points, check_count(as_of, "point"))
        draft = self._editing()
        profile = draft.store(self._profile) if self._profile else draft.history.active
        admitted = [one for message in messages for one in admit(wire_named(profile.wire), [message])]
        replacement = replacing.Replacement(draft, profile, self._turn.id if self._turn else 0)
        return list(map(Message, replacement.write(points, admitted, after)))

    def rewind(self, to: int) -> None:
        """Returns to the history at a point. That undoes a turn too, so a turn's holder goes on in a new one."""
        edits.check_point(to)
        self._take_branch()
        if to > self._found.point:
            raise edits.no_such_point(self._draft.branch, to, self._found.point)
        if self._turn:
            turns.leave(self._draft, self._turn, "closed")
        edits.rewind(self._current(), to)
        if self._turn:
            started = turns.start(self._draft, self._turn.hold, self._writing_profile(), (), None, None)
            self._turn = TurnState(started.id, self._turn.hold, started.profile.point, None)

    def close_turn(self) -> bool:
        """As its last step, closes the turn that this is part of, and says so. A turn with calls open stays open."""
        if self._turn is None or self._draft.open:
            return False
        turns.leave(self._draft, self._turn, "closed")
        return True

    def _append(self, inputs: Sequence[Input], repair: bool, key: str | None) -> list[Message]:
        if not inputs and key is None:
            return []
        if self._edited:
            self._current()
        self._take_branch()
        profile = self._writing_profile()
        messages = admit(wire_named(profile.wire), inputs)
        if key is not None:
            self._draft.add(ev.RetryKeyUsed, key=key, inputs=len(messages))
        added = edits.append(self._draft, profile, messages, self._turn.id if self._turn else 0, repair)
        return list(map(Message, added))

    def _take_branch(self) -> None:
        if not self._has_branch:
            turns.make_way(self._draft)
            self._has_branch = True

    def _writing_profile(self) -> ProfileStored:
        return self._draft.store(self._profile) if self._turn and self._profile else self._draft.stand(self._profile)

    def _editing(self) -> Draft:
        draft, self._edited = self._current(), True
        return draft

    def _current(self) -> Draft:
        """A draft whose history has taken in the steps so far. That takes a copy, which mere appends never need."""
        draft, self._edited = self._draft, False
        if draft.events:
            history = draft.history.copy() if draft.history is self._found else draft.history
            history.fold(draft.events)
            self._hand_over()
            self._draft = Draft(history, HistoryViews(), draft.past, draft.branch, draft.time, draft.life)
            self._draft.abandoned_hold = draft.abandoned_hold
        return self._draft

    def _hand_over(self) -> None:
        if self._draft is not self._whole:
            self._whole.events += self._draft.events


def transact(
    draft: Draft,
    work: Callable[[Transaction], T],
    expect: int | None,
    profile: ProfileStored | None,
    turn: TurnState | None = None,
) -> T:
    if expect is not None and check_count(expect, "expected head") != draft.history.point:
        raise Conflict(f"Branch {draft.branch!r} is at point {draft.history.point}, not {expect}.", "Read it again.")
    result = work(transaction := Transaction(draft, profile, turn))
    transaction._hand_over()
    return result


def append_once(
    draft: Draft,
    profile: ProfileStored | None,
    inputs: Sequence[Input],
    *,
    key: str | None,
    state: Mapping[str, Json] | None,
    expect: int | None,
    to: int | None,
    repair: bool,
) -> list[Message]:
    """The whole of `Branch.append`: one transaction, which a repeated `key` does not run again."""
    if key is not None and key in draft.history.keys:
        return list(map(Message, keys.repeated_append(draft, key, inputs, edits.pack_state(state), to)))

    def work(transaction: Transaction) -> list[Message]:
        if to:
            transaction.rewind(to)
        added = transaction._append(inputs, repair, key)
        transaction.set_state(state)
        return added

    return transact(draft, work, expect, profile)
