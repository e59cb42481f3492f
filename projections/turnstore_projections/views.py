"""A history as the bytes that one kind of request carries. A view only grows: a warm turn renders what is new."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from typing import Any, NamedTuple, cast

from . import events as ev
from .events import Item, Said, Setup
from .history import History, Sent, rendition_key
from .jsonio import dumps
from .recipes import Omission
from .renditions import Variant, needs_rendition, render, role_in
from .wires import wire_named
from .wires.base import Wire
from .wires.neutral import Call, Role

VIEWS_KEPT = 4
_DIGESTS_KEPT = 32


class Lane(NamedTuple):
    """All of a profile that bears on how messages are rendered, but for its binding."""

    wire: str
    signer: str
    toolless: bool
    markers: int  # how many of the user's own the history may keep

    @classmethod
    def of(cls, setup: Setup) -> "Lane":
        return cls(setup.wire, setup.signer, setup.toolless, setup.marker_room - (setup.cache_key is not None))


class Unstored(NamedTuple):
    """A rendition in a view that no request has stored yet. Until one does, its item names the source."""

    position: int
    source: int
    variant: str
    omitted: Sequence[str]
    data: bytes


@dataclass(slots=True)
class View:
    lane: Lane
    revision: int
    binding: str | None = None  # None until it meets reasoning that depends on the system prompt and tools
    taken: int = 0  # entries rendered
    items: list[Item] = field(default_factory=list)
    omitted: tuple[Omission, ...] = ()
    role: Role | None = None  # of its last message
    last: int = 0  # where that message starts
    markers: int = 0
    restarted_at: int = 0  # the provider's compaction that it starts from
    digests: dict[int, str] = field(default_factory=dict)  # of the buffer's first so many bytes
    unstored: list[Unstored] = field(default_factory=list)
    buffer: bytearray = field(default_factory=bytearray)
    hashed: int = 0
    hasher: Any = field(default_factory=sha256)

    def digest(self, size: int) -> str:
        """SHA-256 of the first `size` bytes. Each byte is hashed once, as long as sizes are asked for in order."""
        if size not in self.digests:
            if size < self.hashed:
                return sha256(memoryview(self.buffer)[:size]).hexdigest()
            self.hasher.update(memoryview(self.buffer)[self.hashed : size])
            self.hashed, self.digests[size] = size, self.hasher.hexdigest()
            if len(self.digests) > _DIGESTS_KEPT:
                del self.digests[next(iter(self.digests))]
        return self.digests[size]

    def extends(self, sent: Sent) -> bool:
        return sent.size <= len(self.buffer) and self.digest(sent.size) == sent.digest

    def copy(self) -> "View":
        return replace(
            self,
            items=self.items[:],
            digests=dict(self.digests),
            unstored=self.unstored[:],
            buffer=self.buffer[:],
            hasher=self.hasher.copy(),
        )


class Views(list[View]):
    """A history's views, the latest used last."""

    memo: Any = None  # what a recorder keeps of its last body: here, so that erasure and eviction drop it too

    def current(self, history: History, setup: Setup) -> View:
        lane = Lane.of(setup)
        view = self._take(lane, setup.binding, history.revision)
        if view.unstored and not _adopt_renditions(view, history):
            view = View(lane, history.revision)
        if view.taken < len(history.entries):
            view = _Renderer(view, history, setup).catch_up()
        self.append(view)
        return view

    def _take(self, lane: Lane, binding: str, revision: int) -> View:
        """A view is out of the list while it changes, so that an error leaves no half-rendered one behind."""
        if self and self[-1].revision != revision:  # then all are out of date
            self.clear()
        for index in range(len(self) - 1, -1, -1):
            if self[index].lane == lane and self[index].binding in (None, binding):
                return self.pop(index)
        del self[: max(0, len(self) + 1 - VIEWS_KEPT)]
        return View(lane, revision)


def _adopt_renditions(view: View, history: History) -> bool:
    """Points the view at renditions stored since. False if another release stored other bytes for one."""
    unstored = []
    for rendition in view.unstored:
        point = history.renditions.get(rendition_key(rendition.source, rendition.variant))
        if point is None:
            unstored.append(rendition)
        elif cast(ev.Rendered, history.stored[point]).data == rendition.data:
            view.items[rendition.position] = repointed(view.items[rendition.position], point)
        else:
            return False
    view.unstored = unstored
    return True


def repointed(item: Item, point: int) -> Item:
    return [point, *item[1:]] if isinstance(item, list) else point


def reasoning_readable(message: Said, history: History, setup: Setup) -> bool:
    if message.origin != f"{setup.signer}/{setup.binding}":
        return False
    depends_on_prefix = setup.binding or message.traits & ev.COMPACTION
    return not (depends_on_prefix and history.prefix_changed(message))


def starts_history(message: Said, history: History, setup: Setup) -> bool:
    """Whether the message holds a provider's compaction that this profile can read."""
    compacts = bool(message.traits & ev.COMPACTION) and message.point not in history.blanked
    return compacts and not (setup.toolless and message.calls) and reasoning_readable(message, history, setup)


def seen_by(history: History, setup: Setup) -> list[Said]:
    """The messages that a request under this profile holds, in their own form."""
    stored = history.stored
    messages = cast(list[Said], [stored[point] for point in history.visible()])
    if history.blanked:
        messages = [m._replace(erased=True, data=b"") if m.point in history.blanked else m for m in messages]
    starts = [i for i, m in enumerate(messages) if m.traits & ev.COMPACTION and starts_history(m, history, setup)]
    return messages[starts[-1] :] if starts else messages


class _Piece(NamedTuple):
    """A rendition, as a view takes it."""

    point: int
    data: bytes
    omitted: Sequence[str]
    unstored: str = ""  # its variant, if no request has stored it yet


class _Renderer:
    def __init__(self, view: View, history: History, setup: Setup) -> None:
        self.view, self.history, self.setup = view, history, setup
        self.wire: Wire = wire_named(setup.wire)
        self.own_form = Variant(setup.wire)
        self.omitted: list[Omission] = []

    def catch_up(self) -> View:
        entries, stored = self.history.entries, self.history.message
        index = self.view.taken
        while index < len(entries):
            message, stop = stored(entries[index]), index + 1
            if message.answers:
                while stop < len(entries) and stored(entries[stop]).answers:
                    stop += 1
                self._add_results(index, stop)
            else:
                if message.traits & ev.COMPACTION and starts_history(message, self.history, self.setup):
                    self.view = View(self.view.lane, self.view.revision, restarted_at=message.point)
                    self.omitted.clear()
                self._add(message, index)
            index = stop
        self.view.taken = index
        if self.omitted:
            self.view.omitted += tuple(self.omitted)
        return self.view

    def _add_results(self, start: int, stop: int) -> None:
        """Where parallel results must share a message, each gives up the ends at which it meets another."""
        spliced = self.wire.blocks_key and stop - start > 1
        for index in range(start, stop):
            front = len(results_opening(self.wire)) if spliced and index > start else 0
            back = len(b"]}") if spliced and index < stop - 1 else 0
            self._add(self.history.message(self.history.entries[index]), start, front, back)

    def _add(self, message: Said, index: int, front: int = 0, back: int = 0) -> None:
        view, variant = self.view, self._variant(message, spliced=bool(front or back))
        piece, data = None, message.data
        if variant is not self.own_form or message.traits & ev.FLAWED or self.history.renditions:
            piece = self._rendition(message, variant, index)
        if self.wire.repeats_name(piece.data if piece else data, view.buffer):
            piece = self._rendition(message, variant._replace(renamed=True), index)
        point, data = piece[:2] if piece else (message.point, data)
        if data and not front:
            role = message.role if variant is self.own_form else role_in(message, variant)
            self._bridge(role, bool(message.calls) and not variant.calls_as_text)
            view.role, view.last = role, len(view.buffer) + bool(view.buffer)
        if piece:
            self.omitted += [Omission(message.point, what) for what in piece.omitted]
            if piece.unstored:
                view.unstored.append(Unstored(len(view.items), message.point, piece.unstored, piece.omitted, data))
        if front or back:
            self._append([point, front, back], data[front : len(data) - back])
        else:
            self._append(point, data)

    def _bridge(self, role: Role, calls: bool) -> None:
        opens_with_compaction = self.view.restarted_at and not self.view.buffer
        if not opens_with_compaction and (filler := self.wire.bridge(self.view.role, role, calls)):
            data = dumps(filler)[1:-1]
            self._append(data.decode(), data)

    def _append(self, item: Item, data: bytes) -> None:
        buffer = self.view.buffer
        self.view.items.append(item)
        if data and buffer:
            buffer += b","
        buffer += data

    def _variant(self, message: Said, spliced: bool) -> Variant:
        view, setup = self.view, self.setup
        blank = message.erased or message.point in self.history.blanked
        calls_as_text = setup.toolless and bool(message.calls or message.answers)
        if blank or calls_as_text or message.wire != setup.wire:
            return Variant(setup.wire, blank, calls_as_text)
        no_reasoning = False
        if message.traits & ev.REASONING:
            no_reasoning = not reasoning_readable(message, self.history, setup)
            if message.origin and message.origin.startswith(setup.signer):
                view.binding = setup.binding
        no_markers = bool(message.markers) and view.markers + message.markers > view.lane.markers
        view.markers += 0 if no_markers else message.markers
        spliceable = spliced and bool(message.traits & ev.LOOSE)
        if no_reasoning or no_markers or spliceable:
            return Variant(setup.wire, False, False, no_reasoning, no_markers, spliceable)
        return self.own_form

    def _rendition(self, message: Said, variant: Variant, index: int) -> _Piece | None:
        name = variant.name
        if point := self.history.renditions.get(rendition_key(message.point, name)):
            stored = cast(ev.Rendered, self.history.stored[point])
            return _Piece(point, stored.data, stored.omitted)
        if not needs_rendition(message, variant):
            return None
        calls = self.history.message(self.history.entries[index - 1]).calls if message.answers else None
        data, omitted = render(message, variant, [Call(*calls[i]) for i in message.answers or ()] if calls else ())
        return _Piece(message.point, data, omitted, name)


def results_opening(wire: Wire) -> bytes:
    return f'{{"role":"user","{wire.blocks_key}":['.encode()
