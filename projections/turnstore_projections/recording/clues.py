"""What a request that names no conversation says of the one that it continues.

A clue is some bytes that a reply leaves, and that the request which continues it arrives at again. Each is made from a
few messages, so it costs little however long the history is. It only proposes a branch, and the plan then judges it.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from itertools import islice, takewhile
from typing import NamedTuple

import orjson

from ..errors import InvalidInput
from ..format.events import MessageAdded
from ..history.message import parts_of, text_of
from ..jsonio import Object, dumps
from ..wires.base import Wire
from ..wires.json_access import obj, string
from ..wires.neutral import Part
from ..wires.openai_common import SYSTEM_ROLES
from .bodies import message_sizes
from .record import RecordingPlan
from .similarity import likeness, plainly, read

_SAMPLED = 3  # elements at each end of a history
_SEARCHED = 256  # elements at its end, among which its last replies are sought
_REPLIES_TRIED = 3
_TELLING_TEXT = 80  # A reply of this many characters seldom recurs in another conversation.
_TELLING_ID = 16  # Some servers number their calls, and such an id recurs.
_SYSTEM_FIELDS = ("system", "instructions", "systemInstruction", "system_instruction")


class Question(NamedTuple):
    """A history that awaits a reply, as digests of its `system` prompt, its `outline` and its `last` element."""

    system: bytes
    outline: bytes
    last: bytes
    is_opening: bool  # It holds no reply.

    @property
    def again(self) -> bytes:
        """The clue by which a retry finds it."""
        return b"again" + self.system + self.outline

    def endings(self, reply: list[Part]) -> list[bytes]:
        """The clues of a branch that ends with this history and this reply: under this system prompt, and under any."""
        ending = b"ending" + self.outline + _said(reply)
        return [self.system + ending, ending]

    def passed(self, reply: list[Part]) -> list[bytes]:
        """The clues of a branch that has this reply anywhere, whatever the program has since done to its history."""
        with_question = b"exchange" + self.last + likeness("assistant", reply).content
        return [with_question, b"reply" + _said(reply)] if _is_long(reply) or _telling_ids(reply) else [with_question]


class Trail:
    """The clues that a body holds. One that is not JSON holds none."""

    def __init__(self, wire: Wire, raw: bytes) -> None:
        self._wire, fields = wire, _fields(raw)
        history = fields.get(wire.history_key)
        history = history if isinstance(history, list) else [{"role": "user", "content": history}]
        lead = list(takewhile(lambda element: obj(element).get("role") in SYSTEM_ROLES, history))
        self._elements = history[len(lead) :]
        self._system = sha256(repr([lead, *map(fields.get, _SYSTEM_FIELDS)]).encode()).digest()
        self._digests: dict[int, bytes] = {}
        self.last_reply = next(self._replies(), None)
        self.question = self._question(len(self._elements), self.last_reply is None)
        # With either of these the provider holds the history, and the body has only what is new.
        self.previous = string(
            fields.get("previous_response_id") or obj(fields.get("thread")).get("previous_message_id")
        )
        self.hosted = string(obj(fields.get("conversation")).get("id") or fields.get("conversation"))
        self.is_kept = "thread" in fields or (wire.name == "openai-responses" and fields.get("store") is not False)

    def replies(self) -> Iterator[tuple[Question, list[Part]]]:
        """The last few replies, from the last one back, each with the history that it answered."""
        return islice(self._replies(), _REPLIES_TRIED)

    def _replies(self) -> Iterator[tuple[Question, list[Part]]]:
        stop = len(self._elements)
        while stop > max(len(self._elements) - _SEARCHED, 1):
            start = self._start_of_message(stop)
            if start and (message := read(self._wire, self._bytes(start, stop))).role == "assistant":
                yield self._question(start), message.parts
            stop = start

    def _start_of_message(self, stop: int) -> int:
        """A message may take several elements. It is whole once a wider look back shows another before it."""
        for width in (4, 32, _SEARCHED):
            sizes = message_sizes(self._wire, self._elements[max(stop - width, 0) : stop])
            if len(sizes) > 1:
                break
        return stop - sizes[-1]

    def _question(self, length: int, is_opening: bool = False) -> Question:
        sampled = [*range(min(_SAMPLED, length)), *range(max(length - _SAMPLED, 0), length)]
        digests = [self._digest(index) for index in sampled]
        outline = sha256(b"%d %b" % (length, b"".join(digests))).digest()
        return Question(self._system, outline, digests[-1] if digests else b"", is_opening)

    def _digest(self, index: int) -> bytes:
        if index not in self._digests:
            self._digests[index] = sha256(plainly(self._wire.name, self._bytes(index, index + 1))).digest()
        return self._digests[index]

    def _bytes(self, start: int, stop: int) -> bytes:
        with suppress(InvalidInput):
            return dumps(self._elements[start:stop])[1:-1]
        return b"null"


def _fields(raw: bytes) -> Object:
    with suppress(ValueError):
        return obj(orjson.loads(raw))
    # Python's own parser is slower, but also takes a BOM, and the lone surrogates that JavaScript programs send.
    with suppress(ValueError, RecursionError):
        return obj(json.loads(raw))
    return {}


def response_clue(id: str) -> bytes:
    return b"response" + id.encode(errors="replace")


def own_parts(message: MessageAdded) -> list[Part]:
    """A stored message's parts with the ids that its wire gave them, as a program would send them back."""
    return parts_of(message._replace(calls=None))


def _said(reply: list[Part]) -> bytes:
    content, ids = likeness("assistant", reply)
    return content + " ".join(ids).encode()


def _is_long(reply: list[Part]) -> bool:
    return len(text_of(reply)) >= _TELLING_TEXT


def _telling_ids(reply: list[Part]) -> list[str]:
    return [id for id in likeness("assistant", reply).ids if len(id) >= _TELLING_ID]


def follows_exactly(plan: RecordingPlan, reply: int) -> bool:
    """Whether the body has all of a history that ends with the reply at this point, and only adds to it."""
    alignment = plan.alignment
    return alignment.have[-1:] == [reply] and _has_all_before_its_end(plan) and not alignment.gaps[-1].dropped


def repeats(plan: RecordingPlan) -> bool:
    """Whether the body asks again what the history ends by asking."""
    return _has_all_before_its_end(plan) and plan.alignment.fork_point is None


def _has_all_before_its_end(plan: RecordingPlan) -> bool:
    return not plan.alignment.edited and not any(gap.added or gap.dropped for gap in plan.alignment.gaps[:-1])


def descends_from(plan: RecordingPlan, reply: int) -> bool:
    """Whether the body holds the reply at this point, and is not just another conversation that was told the same."""
    alignment = plan.alignment
    if reply not in alignment.have or not any(piece.source == reply for piece in alignment.pieces):
        return False
    parts = own_parts(plan.history.message(reply))
    if any(id.encode() in plan.body.raw for id in _telling_ids(parts)):
        return True
    if _is_long(parts) and alignment.shared - len(alignment.edited) >= 3:
        return True
    # A summary is shorter than what it replaces, and context or trimming leaves one text within the other.
    replaced = any(0 < len(gap.dropped) <= len(gap.added) for gap in alignment.gaps[:-1])
    return not replaced and all(_is_nested(plan, index) for index in alignment.edited)


def _is_nested(plan: RecordingPlan, index: int) -> bool:
    stored = plan.history.message(plan.alignment.pieces[index].source)
    one, other = text_of(parts_of(stored)).strip(), text_of(plan.alignment.reading(index).parts).strip()
    return one in other or other in one
