"""Cuts any program's request body into a head, messages and a tail. What the previous body held is not parsed again."""

import json
import re
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, groupby
from typing import NamedTuple

from ..errors import InvalidInput
from ..format.events import Item
from ..jsonio import Json
from ..wires.base import Wire, items_in
from ..wires.openai_common import SYSTEM_ROLES

MARKERS_LIFTED = 8  # A program that has more cache markers than this is not moving them.

_BLANK = re.compile(r"[ \t\r\n]*")
_OPENING = re.compile(r"(?:\xef\xbb\xbf)?[ \t\r\n]*\{")
_KEY = re.compile(r'[ \t\r\n]*("(?:[^"\\]|\\.)*")[ \t\r\n]*:[ \t\r\n]*')
_FIELD = rb'"(?:cache_control|prompt_cache_breakpoint)"\s*:\s*\{[^{}]*\}'
_BLOCK = rb'\{\s*"cachePoint"\s*:\s*\{[^{}]*\}\s*\}'
_MARKER = re.compile(rb",\s*(?:%b|%b)|%b\s*,\s*" % (_FIELD, _BLOCK, _FIELD))
_scan = json.JSONDecoder().raw_decode


class BodyPiece(NamedTuple):
    """One message of a body: all that lies between two of the history's commas."""

    size: int  # This is its length in the body, with the comma that follows.
    data: bytes  # Its cache markers are taken out, since they move from one request to the next.
    marks: tuple[tuple[int, str], ...] = ()  # These are the markers, each with its offset in `data`.
    item: Item | None = None  # This says where `data` is stored, once that is known.
    source: int = 0  # The piece is a spelling of the message at this point.


class SplitBody(NamedTuple):
    """A request's `raw` bytes, cut into its history's pieces and the bytes before and after them."""

    raw: bytes
    head: bytes
    pieces: list[BodyPiece]
    tail: bytes
    listed: bool = True  # This is False unless the pieces are the elements of an array.


def split(wire: Wire, raw: bytes, previous: SplitBody | None) -> SplitBody:
    """Cuts a body into pieces. One that is not JSON becomes a single piece.

    A piece that `previous` also has, in the same order, keeps the note of where it is stored.
    """
    try:
        return _Splitter(wire, raw, previous).body()
    except (ValueError, IndexError, RecursionError):
        return SplitBody(raw, b"", [BodyPiece(len(raw) + 1, raw)], b"", listed=False)


class _Splitter:
    """Finds the offsets of a body's messages, which no JSON library gives."""

    def __init__(self, wire: Wire, raw: bytes, previous: SplitBody | None) -> None:
        self.wire, self.raw = wire, raw
        self.text = raw.decode("latin-1")  # Then the JSON scanner's offsets count bytes.
        self.previous = previous if previous and previous.listed else SplitBody(b"", b"", [], b"")
        self.starts = list(accumulate([piece.size for piece in self.previous.pieces], initial=len(self.previous.head)))
        self.room = MARKERS_LIFTED

    def body(self) -> SplitBody:
        raw, previous = self.raw, self.previous
        if previous.pieces and raw.startswith(memoryview(previous.raw)[: self.starts[1] - 1]):
            start = len(previous.head)
        else:
            start = self._history_start()
            if not start:
                return self._checked(SplitBody(raw, raw, [], b"", listed=False))
            if self.text[start] != "[":
                return self._checked(self._single(start))
            start = self._past_system(start + 1)
        pieces, end = self._pieces(start)
        return self._checked(SplitBody(raw, raw[:start], pieces, raw[end:]))

    def _checked(self, body: SplitBody) -> SplitBody:
        if (body.head, body.tail) != (self.previous.head, self.previous.tail) or not body.head:
            json.loads(body.head.removesuffix(b",") + body.tail)
        return body

    def _history_start(self) -> int:
        """Returns where the value of the history's key starts, or 0 if there is none."""
        if not (opening := _OPENING.match(self.text)):
            raise ValueError("not an object")
        at = opening.end()
        while key := _KEY.match(self.text, at):
            if json.loads(key[1]) == self.wire.history_key:
                return key.end()
            at = self._skip(_scan(self.text, key.end())[1]) + 1
        return 0

    def _single(self, start: int) -> SplitBody:
        """Cuts out a history that is one string or object. Its quotes or braces stay, so the rest is still JSON."""
        value, end = _scan(self.text, start)
        if not isinstance(value, str | dict):
            return SplitBody(self.raw, self.raw, [], b"", listed=False)
        data = self.raw[start + 1 : end - 1]
        return SplitBody(
            self.raw, self.raw[: start + 1], [BodyPiece(len(data) + 1, data)], self.raw[end - 1 :], listed=False
        )

    def _past_system(self, start: int) -> int:
        """Where the system prompt is a message, it belongs to the head."""
        while self.wire.takes_system_messages and self.text[self._skip(start)] == "{":
            value, end = self._element(start)
            if value.get("role") not in SYSTEM_ROLES or value.get("type", "message") != "message":
                break
            start = end + (self.text[end] == ",")
        return start

    def _pieces(self, at: int) -> tuple[list[BodyPiece], int]:
        """Returns the pieces from here on, and where the last one ends."""
        known, following = self.previous.pieces, 0
        pieces: list[BodyPiece] = []
        fresh: list[tuple[Json, bytes]] = []
        if self.text[self._skip(at)] == "]":
            return [], at
        while True:
            run = self._run(at, following)
            if not run:
                value, end = self._element(at)
                found = self._positions.get(self.raw[at:end], 0) if following < len(known) - 1 else 0
                if found > following and (run := self._run(at, found)):
                    following = found
                else:
                    fresh.append((value, self.raw[at:end]))
            if run:
                pieces += self._grouped(fresh) + known[following : following + run]
                self.room -= sum([len(piece.marks) for piece in pieces[-run:] if piece.marks])
                end = at + self.starts[following + run] - self.starts[following] - 1
                fresh, following = [], following + run
            if self.text[end] != ",":
                return pieces + self._grouped(fresh), end
            at = end + 1

    @cached_property
    def _positions(self) -> dict[bytes, int]:
        return {piece.data: index for index, piece in reversed(list(enumerate(self.previous.pieces)))}

    def _run(self, at: int, first: int) -> int:
        """Counts the previous body's pieces, from `first` on, that stand here unchanged."""
        starts, before = self.starts, memoryview(self.previous.raw)
        low, high = first, len(starts) - 1
        middle = high
        while low < high:
            since = max(starts[low] - 1, starts[first])
            if self.raw.startswith(before[since : starts[middle] - 1], at + since - starts[first]):
                low = middle
            else:
                high = middle - 1
            middle = (low + high + 1) // 2
        end = at + starts[low] - starts[first] - 1
        ends_there = low > first and (self.text[end] == "," or self.text[self._skip(end)] == "]")
        return low - first if ends_there else max(low - first - 1, 0)

    def _element(self, at: int) -> tuple[Json, int]:
        """Returns an element and its end, which takes in any blanks before a comma."""
        value, end = _scan(self.text, self._skip(at))
        after = self._skip(end)
        if self.text[after] not in ",]":
            raise ValueError("not an array")
        return value, after if self.text[after] == "," else end

    def _skip(self, at: int) -> int:
        return _BLANK.match(self.text, at).end()  # type: ignore[union-attr]

    def _grouped(self, elements: list[tuple[Json, bytes]]) -> list[BodyPiece]:
        pieces, done = [], 0
        for count in message_sizes(self.wire, [value for value, _ in elements]) if elements else ():
            pieces.append(self._piece(b",".join(raw for _, raw in elements[done : done + count])))
            done += count
        return pieces

    def _piece(self, raw: bytes) -> BodyPiece:
        found = list(_MARKER.finditer(raw)) if b"cache" in raw else []
        if not 0 < len(found) <= self.room or not _only_markers(self.wire, raw, data := _MARKER.sub(b"", raw)):
            return BodyPiece(len(raw) + 1, raw)
        self.room -= len(found)
        lifted = accumulate((len(marker[0]) for marker in found), initial=0)
        marks = tuple((marker.start() - gone, marker[0].decode()) for marker, gone in zip(found, lifted, strict=False))
        return BodyPiece(len(raw) + 1, data, marks)


def message_sizes(wire: Wire, values: list[Json]) -> list[int]:
    """Returns how many elements each message takes."""
    if all(isinstance(value, dict) for value in values):
        # google-genai's chats send a streamed reply back as one element a chunk.
        runs = [(model, list(run)) for model, run in groupby(values, lambda value: value.get("role") == "model")]
        with suppress(InvalidInput):
            return [len(group) for model, run in runs for group in ([run] if model else wire.group(run))]
    return [1] * len(values)


def _only_markers(wire: Wire, raw: bytes, bare: bytes) -> bool:
    """Whether only cache markers were taken out. A tool's arguments may use a marker's name too."""
    try:
        return [wire.unmarked(item) if isinstance(item, dict) else item for item in items_in(raw)] == items_in(bare)
    except ValueError:
        return False
