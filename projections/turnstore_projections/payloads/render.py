"""Renders a history's messages into the view that a profile needs. A warm turn renders only what is new."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from ..format import events as ev
from ..format.events import Item, MessageAdded, ProfileStored
from ..format.recipes import Omission
from ..history.fold import History, rendition_key
from ..history.views import HistoryView, HistoryViews, RenderKey, UnstoredRendition
from ..jsonio import dumps
from ..wires import wire_named
from ..wires.base import Wire
from ..wires.neutral import Role, ToolCallRef
from .renditions import Variant, needs_rendition, render, role_in


def current_view(views: HistoryViews, history: History, profile: ProfileStored) -> HistoryView:
    """The view that this profile needs, once it has taken in the whole history."""
    lane = RenderKey.of(profile)
    view = views.take(lane, profile.binding, history.revision)
    if view.unstored and not _adopt_renditions(view, history):
        view = HistoryView(lane, history.revision)
    if view.taken < len(history.entries):
        view = _Renderer(view, history, profile).catch_up()
    views.append(view)
    return view


def _adopt_renditions(view: HistoryView, history: History) -> bool:
    """Points the view at renditions stored since. False if another release stored other bytes for one."""
    unstored = []
    for rendition in view.unstored:
        point = history.renditions.get(rendition_key(rendition.source, rendition.variant))
        if point is None:
            unstored.append(rendition)
        elif cast(ev.RenditionStored, history.stored[point]).data == rendition.data:
            view.items[rendition.position] = repointed(view.items[rendition.position], point)
        else:
            return False
    view.unstored = unstored
    return True


def repointed(item: Item, point: int) -> Item:
    return [point, *item[1:]] if isinstance(item, list) else point


def reasoning_readable(message: MessageAdded, history: History, profile: ProfileStored) -> bool:
    if message.origin != f"{profile.signer}/{profile.binding}":
        return False
    depends_on_prefix = profile.binding or message.traits & ev.COMPACTION
    return not (depends_on_prefix and history.prefix_changed(message))


def starts_history(message: MessageAdded, history: History, profile: ProfileStored) -> bool:
    """Whether the message holds a provider's compaction that this profile can read."""
    compacts = bool(message.traits & ev.COMPACTION) and message.point not in history.blanked
    return compacts and not (profile.toolless and message.calls) and reasoning_readable(message, history, profile)


def seen_by(history: History, profile: ProfileStored) -> list[MessageAdded]:
    """The messages that a request under this profile holds, in their own form."""
    stored = history.stored
    messages = cast(list[MessageAdded], [stored[point] for point in history.visible()])
    if history.blanked:
        messages = [m._replace(erased=True, data=b"") if m.point in history.blanked else m for m in messages]
    starts = [i for i, m in enumerate(messages) if m.traits & ev.COMPACTION and starts_history(m, history, profile)]
    return messages[starts[-1] :] if starts else messages


class _Rendition(NamedTuple):
    """A rendition, as a view takes it."""

    point: int
    data: bytes
    omitted: Sequence[str]
    unstored: str = ""  # its variant, if no request has stored it yet


class _Renderer:
    def __init__(self, view: HistoryView, history: History, profile: ProfileStored) -> None:
        self.view, self.history, self.profile = view, history, profile
        self.wire: Wire = wire_named(profile.wire)
        self.own_form = Variant(profile.wire)
        self.omitted: list[Omission] = []

    def catch_up(self) -> HistoryView:
        entries, stored = self.history.entries, self.history.message
        index = self.view.taken
        while index < len(entries):
            message, stop = stored(entries[index]), index + 1
            if message.answers:
                while stop < len(entries) and stored(entries[stop]).answers:
                    stop += 1
                self._add_results(index, stop)
            else:
                if message.traits & ev.COMPACTION and starts_history(message, self.history, self.profile):
                    self.view = HistoryView(self.view.lane, self.view.revision, restarted_at=message.point)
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

    def _add(self, message: MessageAdded, index: int, front: int = 0, back: int = 0) -> None:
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
                view.unstored.append(
                    UnstoredRendition(len(view.items), message.point, piece.unstored, piece.omitted, data)
                )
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

    def _variant(self, message: MessageAdded, spliced: bool) -> Variant:
        view, profile = self.view, self.profile
        blank = message.erased or message.point in self.history.blanked
        calls_as_text = profile.toolless and bool(message.calls or message.answers)
        if blank or calls_as_text or message.wire != profile.wire:
            return Variant(profile.wire, blank, calls_as_text)
        no_reasoning = False
        if message.traits & ev.REASONING:
            no_reasoning = not reasoning_readable(message, self.history, profile)
            if message.origin and message.origin.startswith(profile.signer):
                view.binding = profile.binding
        no_markers = bool(message.markers) and view.markers + message.markers > view.lane.markers
        view.markers += 0 if no_markers else message.markers
        spliceable = spliced and bool(message.traits & ev.LOOSE)
        if no_reasoning or no_markers or spliceable:
            return Variant(profile.wire, False, False, no_reasoning, no_markers, spliceable)
        return self.own_form

    def _rendition(self, message: MessageAdded, variant: Variant, index: int) -> _Rendition | None:
        name = variant.name
        if point := self.history.renditions.get(rendition_key(message.point, name)):
            stored = cast(ev.RenditionStored, self.history.stored[point])
            return _Rendition(point, stored.data, stored.omitted)
        if not needs_rendition(message, variant):
            return None
        calls = self.history.message(self.history.entries[index - 1]).calls if message.answers else None
        data, omitted = render(
            message, variant, [ToolCallRef(*calls[i]) for i in message.answers or ()] if calls else ()
        )
        return _Rendition(message.point, data, omitted, name)


def results_opening(wire: Wire) -> bytes:
    return f'{{"role":"user","{wire.blocks_key}":['.encode()
