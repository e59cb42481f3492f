"""A request's bytes from its recipe. No wire code runs here, so no later change to a wire can alter the past."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import NamedTuple

from ..errors import CorruptLog, Erased
from ..tokens import estimate
from .events import Item, LogEvent, MessageAdded, ProfileStored, RenditionStored, RequestIssued


class Omission(NamedTuple):
    """Something in the message at `point` that a request leaves out, or carries only as a placeholder."""

    point: int
    what: str


@dataclass(frozen=True, slots=True)
class Payload:
    """A request body, and where to post it. `headers` holds betas, never credentials."""

    body: bytes = field(repr=False)
    wire: str
    model: str
    path: str
    headers: dict[str, str]
    omitted: tuple[Omission, ...]
    # It gives the span of the body that is new since the provider last counted its tokens, and that count.
    _counted: tuple[int, int, int] | None = field(default=None, repr=False, compare=False)

    @property
    def estimated_tokens(self) -> int:
        """About how many input tokens it has. Where it extends an answered request, only what is new is estimated."""
        start, stop, tokens = self._counted or (0, len(self.body), 0)
        return tokens + estimate(self.body[start:stop])


def assemble(head: bytes, history: bytes | bytearray, marks: Iterable[Sequence[object]], tail: bytes) -> bytes:
    """A body, with each mark's text inserted at its offset in the history. The history is copied once."""
    pieces: list[bytes | memoryview] = [head]
    rest, done = memoryview(history), 0
    for offset, text in marks:
        assert isinstance(offset, int)
        pieces += (rest[done:offset], str(text).encode())
        done = offset
    return b"".join((*pieces, rest[done:], tail))


def _edited(head: bytes, tail: bytes, edits: Sequence[tuple[int, int, str]]) -> tuple[bytes, bytes]:
    """Puts each edit's text in place of a range of the head and tail joined. No range spans the two."""
    boundary = len(head)
    for start, stop, text in reversed(edits):
        if start < boundary:
            head = head[:start] + text.encode() + head[stop:]
        else:
            tail = tail[: start - boundary] + text.encode() + tail[stop - boundary :]
    return head, tail


def walk(parts: Iterable[Item]) -> Iterator[Item | slice]:
    """A recipe's parts, with each run of its base's items as a slice. Only this tells a run from an item."""
    return (slice(*part) if isinstance(part, list) and len(part) == 2 else part for part in parts)


def opening_run(parts: Sequence[Item]) -> tuple[int, Sequence[Item]]:
    """How many of its base's items a recipe starts with, and its other parts. Most recipes start with all of them."""
    first = next(walk(parts), None)
    return (first.stop, parts[1:]) if isinstance(first, slice) and first.start == 0 else (0, parts)


def expand(parts: Iterable[Item], base: Sequence[Item]) -> list[Item]:
    items: list[Item] = []
    for part in walk(parts):
        if isinstance(part, slice):
            items += base[part]
        else:
            items.append(part)
    return items


def condense(items: Iterable[Item], base: Sequence[Item]) -> list[Item]:
    """The parts that `expand` to these items, with runs of the base's items named by position."""
    position = {item if isinstance(item, int) else repr(item): index for index, item in enumerate(base)}
    parts: list[Item] = []
    run: list[int] | None = None
    for item in items:
        if run and run[1] < len(base) and base[run[1]] == item:
            run[1] += 1
        elif (index := position.get(item if isinstance(item, int) else repr(item))) is not None:
            parts.append(run := [index, index + 1])
        else:
            parts.append(item)
            run = None
    return parts


def source_of(item: Item) -> int:
    """The point whose bytes an item takes, or 0 for literal text."""
    return item if isinstance(item, int) else 0 if isinstance(item, str) else item[0]


def bytes_of(item: Item, data_at: Callable[[int], bytes]) -> bytes:
    """An item's bytes. `data_at` gives the data of the message or rendition at a point."""
    if isinstance(item, int):
        return data_at(item)
    if isinstance(item, str):
        return item.encode()
    point, front, back = item
    data = data_at(point)
    return data[front : len(data) - back]


def separator_of(request: RequestIssued) -> bytes:
    separator: str = (request.extra or {}).get("separator", ",")
    return separator.encode()


def payload_around(
    history: bytes | bytearray, request: RequestIssued, profile: ProfileStored, omitted: Iterable[Omission] = ()
) -> Payload | None:
    """The request's payload, or None unless its SHA-256 shows that this is the history which it held."""
    if sha256(history).digest() != request.digest:
        return None
    extra = request.extra or {}
    head, tail = _edited(profile.head, request.tail or profile.tail, extra.get("edits", ()))
    body, headers = assemble(head, history, extra.get("marks", ()), tail), extra.get("headers", profile.headers or {})
    return Payload(body, profile.wire, profile.model, extra.get("path", profile.path), dict(headers), tuple(omitted))


class Replayer:
    """Rebuilds requests from the events of one ancestry, by point."""

    def __init__(self, events: Mapping[int, LogEvent]) -> None:
        self.events = events

    def payload(self, request: RequestIssued) -> Payload:
        profile = self.events.get(request.profile)
        if request.erased:
            raise Erased(
                f"Request {request_id(request)!r} held content that was erased.", "It can no longer be replayed."
            )
        if not isinstance(profile, ProfileStored) or profile.erased:
            raise self._broken(request)
        items = self.items(request)
        sources = (self.events.get(source_of(item)) for item in items)
        omitted = [Omission(s.source, what) for s in sources if isinstance(s, RenditionStored) for what in s.omitted]
        if (payload := payload_around(self.join(request, items), request, profile, omitted)) is None:
            raise self._broken(request)
        return payload

    def items(self, request: RequestIssued) -> list[Item]:
        lineage = [request]
        while base := lineage[-1].base:
            earlier = self.events.get(base)
            if not isinstance(earlier, RequestIssued) or base >= lineage[-1].point:
                raise self._broken(request)
            lineage.append(earlier)
        items: list[Item] = []
        for step in reversed(lineage):
            kept, rest = opening_run(step.parts)
            if kept == len(items):
                items += expand(rest, items)
            else:
                items = expand(step.parts, items)
        return items

    def join(self, request: RequestIssued, items: Iterable[Item]) -> bytes:
        def data_at(point: int) -> bytes:
            source = self.events.get(point)
            if not isinstance(source, MessageAdded | RenditionStored):
                raise self._broken(request)
            return source.data

        return separator_of(request).join(filter(None, [bytes_of(item, data_at) for item in items]))

    def _broken(self, request: RequestIssued) -> CorruptLog:
        return CorruptLog(f"Request {request_id(request)!r} does not rebuild to the bytes that were recorded.")


def request_id(request: RequestIssued) -> str:
    return request_id_at(request.branch, request.point, request.life)


def request_id_at(branch: str, point: int, life: int) -> str:
    return f"{branch}@{point}.{life}" if life else f"{branch}@{point}"
