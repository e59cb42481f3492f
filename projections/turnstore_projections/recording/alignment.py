"""Finds a body's pieces among a branch's messages, and so what the program has kept, edited, dropped and added."""

from bisect import bisect_left
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from ..commands.edits import FIRST_POINT
from ..commands.reconcile import align, shared_length
from ..history.fold import History
from ..history.message import parts_of
from ..jsonio import dumps
from ..wires.base import Wire
from .bodies import SplitBody
from .similarity import Likeness, ParsedMessage, is_edit, likeness, read

_EDITS_TRIED = 4  # Each piece is held against only so many messages, which keeps a rewritten history linear.


class Divergence(NamedTuple):
    """Between two shared messages, the body has the pieces at the positions `added`, and lacks the points `dropped`."""

    added: list[int]
    dropped: list[int]


class Alignment:
    """How a body's pieces line up with a history's messages.

    Each of `pieces` names the message that it spells, if any. The last of `gaps` follows all that the two share.
    """

    def __init__(
        self, wire: Wire, body: SplitBody, history: History, have: list[int], known: dict[int, Likeness]
    ) -> None:
        """`have` lists the points of the messages to look among.

        `known` keeps their likenesses from one request to the next.
        """
        self.wire, self.history, self.have, self.known = wire, history, have, known
        self.pieces, self.listed = body.pieces[:], body.listed
        self.edited: set[int] = set()
        self._readings: dict[int, ParsedMessage] = {}
        *inner, last = self._match()
        self.gaps = [part for gap in inner for part in self._pair_edits(gap)]
        # A changed last message is another question, unless the reply to it has been kept too.
        replied = last.dropped and any(self.reading(index).role == "assistant" for index in last.added)
        self.gaps += self._pair_edits(last) if replied else [last]

    def reading(self, index: int) -> ParsedMessage:
        if index not in self._readings:
            self._readings[index] = read(self.wire, self.pieces[index].data, self.listed)
        return self._readings[index]

    @property
    def shared(self) -> int:
        return len(self.have) - sum(len(gap.dropped) for gap in self.gaps)

    @property
    def fork_point(self) -> int | None:
        """The point at which the body leaves the history. It is None unless a user or a tool spoke after that."""
        dropped = self.gaps[-1].dropped
        messages = map(self.history.message, dropped)
        if not any(m.role != "assistant" and m.kind == "message" and not m.erased for m in messages):
            return None
        return dropped[0] - 1 if self.shared else FIRST_POINT

    def _match(self) -> list[Divergence]:
        pieces, have = self.pieces, self.have
        start = shared_length([piece.source for piece in pieces], have)
        positions = {point: at for at, point in enumerate(have[start:], start)}
        # A piece that is stored, but outside the history, is neither shared nor new.
        rest = [i for i in range(start, len(pieces)) if not pieces[i].source or pieces[i].source in positions]

        def place(position: int, cursor: int) -> int | None:
            index = rest[position - start]
            at = positions.get(pieces[index].source)
            if at is None or at < cursor:
                at = self._find(index, cursor)
                pieces[index] = pieces[index]._replace(item=None, source=0 if at is None else have[at])
            # A last piece that matches only a later message is a new message in the same words, such as "yes".
            if at is not None and index == len(pieces) - 1 and 0 < cursor < at:
                at, pieces[index] = None, pieces[index]._replace(item=None, source=0)
            return at

        return [
            Divergence([rest[position - start] for position in added], have[dropped.start : dropped.stop])
            for dropped, added in align(len(have), start + len(rest), place, start)
        ]

    def _find(self, index: int, cursor: int) -> int | None:
        """Returns the position of the first message from `cursor` on that says what the piece says."""
        if cursor == len(self.have):
            return None
        if self.history.message(self.have[cursor]).data == self.pieces[index].data:
            return cursor
        reading = self.reading(index)
        wanted = likeness(reading.role, reading.parts)
        if len(self.have) - cursor <= _EDITS_TRIED or wanted == self._likeness(self.have[cursor]):
            found = (at for at in range(cursor, len(self.have)) if self._likeness(self.have[at]) == wanted)
        else:
            alike = self._by_likeness.get(wanted, [])
            found = (alike[at] for at in range(bisect_left(alike, cursor), len(alike)))
        # Some programs give calls new ids. Yet a loop that polls repeats all but its ids, so they come first.
        at = next(found, None)
        return cursor if at is None and self._is_renamed(index, wanted, self._likeness(self.have[cursor])) else at

    def _is_renamed(self, index: int, piece: Likeness, message: Likeness) -> bool:
        if piece.content != message.content:
            return False
        return not any(id in later.data for id in map(dumps, message.ids) for later in self.pieces[index + 1 :])

    @cached_property
    def _by_likeness(self) -> dict[Likeness, list[int]]:
        positions: dict[Likeness, list[int]] = {}
        for at, point in enumerate(self.have):
            positions.setdefault(self._likeness(point), []).append(at)
        return positions

    def _likeness(self, point: int) -> Likeness:
        if point not in self.known:
            message = self.history.message(point)  # It is read without its calls, to get the wire's own ids.
            self.known[point] = (
                Likeness(b"", ()) if message.erased else likeness(message.role, parts_of(message._replace(calls=None)))
            )
        return self.known[point]

    def _pair_edits(self, gap: Divergence) -> list[Divergence]:
        """Splits a gap at each piece that is an edit of one of the messages that it drops."""
        gaps: list[Divergence] = []
        added: list[int] = []
        cursor = 0
        for index in gap.added:
            at = self._original(index, gap.dropped, cursor)
            if at is None:
                added.append(index)
                continue
            self.pieces[index] = self.pieces[index]._replace(source=gap.dropped[at])
            self.edited.add(index)
            gaps.append(Divergence(added, gap.dropped[cursor:at]))
            added, cursor = [], at + 1
        return [*gaps, Divergence(added, gap.dropped[cursor:])]

    def _original(self, index: int, dropped: list[int], cursor: int) -> int | None:
        for at in islice(range(cursor, len(dropped)), _EDITS_TRIED):
            message, reading = self.history.message(dropped[at]), self.reading(index)
            candidate = message.role == reading.role and not message.erased and not message.through
            # A program may answer a call that the store left out of the reply. Then its own copy must take that place.
            gains_calls = reading.message.facts.calls and not message.calls
            if candidate and not gains_calls and is_edit(parts_of(message), reading.parts):
                return at
        return None
