"""Which cache markers one request carries: the user's newest, then its end, the end of what comes before its
context, an earlier end, and the end of its head."""

from collections.abc import Sequence
from hashlib import sha256
from itertools import pairwise
from typing import Any, NamedTuple

from ..format.events import ProfileStored
from ..format.recipes import assemble
from ..history.sent import LastRequest
from ..history.views import HistoryView
from ..jsonio import Object
from ..wires import wire_named
from ..wires.anthropic_cache import LOOKBACK, MARKER
from ..wires.json_access import obj, without
from ..wires.providers import provider_of
from .layout import MARKER_LIMIT, fields_in_tail, has_head_marker, replace_in_tail, with_head_marker

Mark = list[Any]  # an offset in the view's buffer, and the text to insert there


class PlacedMarkers(NamedTuple):
    profile: ProfileStored  # its head's marker may have given way, or had its life made longer
    marks: list[Mark]
    tail: bytes


def all_fit(own: Sequence[Mark], room: int) -> bool:
    """Whether a request can carry all these markers of the user's. None may last longer than one before it."""
    return len(own) <= room and all(_lasts_an_hour(a) or not _lasts_an_hour(b) for a, b in pairwise(own))


def place_markers(
    view: HistoryView, profile: ProfileStored, previous: LastRequest | None, tail: bytes
) -> PlacedMarkers:
    own = _newest(view.markers, view.lane.markers) if view.floating else view.markers
    marks = own if view.floating else []
    if profile.cache_key is None or not view.buffer:
        return PlacedMarkers(profile, marks, tail)
    if not own and not view.checkpoint and _has_nothing_to_add(view, profile, previous, tail):
        return PlacedMarkers(profile, marks, tail)
    if own and _end_lasts_an_hour(tail) and not _lasts_an_hour(own[-1]):
        tail = replace_in_tail(tail, {MARKER: without(fields_in_tail(tail)[MARKER], ("ttl",))})
    # Where the user has more markers than fit, the oldest that is left gives way to one that finds the last request.
    spare = bool(marks)
    room = profile.marker_room - len(own) + spare
    ahead = _marks_before_context(view, profile, tail, marks, own, room) if view.checkpoint else []
    added, options = _wire_marks(view, profile, previous, tail, marks, room - bool(ahead))
    if ahead and b'"tools":' not in profile.head:  # No request will follow with this context, so caching it only costs.
        added = [mark for mark in added if mark[0] < ahead[0][0]]
        options = {MARKER: None} if MARKER in fields_in_tail(tail) else options
    added = sorted(added + [mark for mark in ahead if mark not in added], key=lambda mark: mark[0]) if ahead else added
    tail = replace_in_tail(tail, options or {})
    used = len(own) + sum("cache" in text for _, text in added) + bool(fields_in_tail(tail).get(MARKER))
    if spare and used > profile.marker_room:
        own = marks = marks[1:]
        used -= 1
    if (own or _end_lasts_an_hour(tail)) and has_head_marker(profile):
        hour = _end_lasts_an_hour(tail) or any(map(_lasts_an_hour, own))
        profile = with_head_marker(profile, marked=used < MARKER_LIMIT, hour=hour)
    return PlacedMarkers(profile, sorted(marks + added, key=lambda mark: mark[0]) if marks else added, tail)


def without_markers(sent: LastRequest, view: HistoryView) -> LastRequest | None:
    """A request from when the user's markers were few enough to stay in place, if the view is otherwise the same."""
    size, last = sent.size, sent.last
    for count, (offset, text) in enumerate(view.markers[:MARKER_LIMIT], 1):
        size -= len(text.encode())
        last -= len(text.encode()) if offset < last else 0
        if sha256(assemble(b"", view.buffer[:size], view.markers[:count], b"")).hexdigest() == sent.digest:
            return sent._replace(size=size, last=last, earlier=())
    return None


def _has_nothing_to_add(view: HistoryView, profile: ProfileStored, previous: LastRequest | None, tail: bytes) -> bool:
    """A quick answer for most requests: the profile has marked the end, or no marker is taken, and little is new."""
    if MARKER in fields_in_tail(tail):
        is_near = not previous or (
            previous.size < len(view.buffer) and view.buffer.count(b"{", previous.size) < LOOKBACK
        )
        return is_near and profile.marker_room > 0 and b'"1h"' not in tail
    provider = provider_of(profile)
    return not (provider.markers or provider.breakpoints)


def _newest(own: Sequence[Mark], room: int) -> list[Mark]:
    kept: list[Mark] = []
    for mark in reversed(own[-MARKER_LIMIT:]):
        if all_fit([mark, *kept], room):
            kept.insert(0, mark)
    return kept


def _lasts_an_hour(mark: Mark) -> bool:
    return '"1h"' in mark[1]


def _end_lasts_an_hour(tail: bytes) -> bool:
    return b'"1h"' in tail and obj(fields_in_tail(tail).get(MARKER)).get("ttl") == "1h"


def _wire_marks(
    view: HistoryView, profile: ProfileStored, previous: LastRequest | None, tail: bytes, own: list[Mark], room: int
) -> tuple[list[Mark], Object | None]:
    """The markers that the wire adds. It is shown the end of the history with `own` inserted, as it will be sent."""
    if view.inputs:
        return _marks_on_inputs(view, profile, own, room), None
    start = end = view.last
    if previous and previous.size < len(view.buffer):
        start, end = previous.last, previous.size
    elif previous and previous.earlier:  # the same history again gets the same markers
        start, end = previous.earlier
    earlier, fresh = _marked(view, own, start, end), _marked(view, own, end, len(view.buffer))
    placed = wire_named(profile.wire).marks(provider_of(profile), fields_in_tail(tail), earlier, fresh, room)
    return [[_in_buffer(start, offset, own), text] for offset, text in placed.inserts], placed.options


def _marks_before_context(
    view: HistoryView, profile: ProfileStored, tail: bytes, inserted: list[Mark], own: list[Mark], room: int
) -> list[Mark]:
    """The next turn will share only what comes before the context, and a provider keeps only what is marked."""
    provider, checkpoint = provider_of(profile), view.checkpoint
    if not checkpoint or not checkpoint.size or (provider.markers and room < 2):
        return []
    start, end = checkpoint.last, checkpoint.size
    hour = any(_lasts_an_hour(mark) for mark in own if mark[0] > end)
    message = _marked(view, inserted, start, end)
    placed = wire_named(profile.wire).mark_end(provider, fields_in_tail(tail), message, hour)
    return [[_in_buffer(start, offset, inserted), text] for offset, text in placed]


def _marks_on_inputs(view: HistoryView, profile: ProfileStored, own: list[Mark], room: int) -> list[Mark]:
    """Nova takes a point only after text, and reads an entry only at a position that the request marks again. So the
    points go on the user's last few messages, and stay there through a tool loop."""
    wire, provider, marks = wire_named(profile.wire), provider_of(profile), []
    for start, end in view.inputs[-room:] if room > 0 else ():
        placed = wire.marks(provider, {}, b"", _marked(view, own, start, end), 1)
        marks += [[_in_buffer(start, offset, own), text] for offset, text in placed.inserts]
    return marks


def _marked(view: HistoryView, own: list[Mark], start: int, end: int) -> bytes:
    if not own:
        return bytes(memoryview(view.buffer)[start:end])
    return assemble(b"", view.buffer[start:end], [(at - start, text) for at, text in own if start <= at < end], b"")


def _in_buffer(start: int, offset: int, own: list[Mark]) -> int:
    """Where an offset in the marked bytes from `start` lies in the buffer."""
    position = start + offset
    for at, text in own:
        if start <= at < position:
            position -= len(text.encode())
    return position
