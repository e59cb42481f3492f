"""The body of a request: a profile's head, a view of the history with its cache markers, and a tail."""

from typing import Any, NamedTuple

from ..format.events import ProfileStored
from ..format.recipes import Payload, assemble
from ..history.fold import History, LastRequest
from ..history.views import HistoryView, HistoryViews
from ..jsonio import Object
from ..wires import wire_named
from .profile import fields_in_tail, replace_in_tail
from .render import current_view


class AssembledBody(NamedTuple):
    payload: Payload
    marks: list[list[Any]]
    tail: bytes


def project(history: History, views: HistoryViews, profile: ProfileStored) -> Payload:
    view = current_view(views, history, profile)
    return assemble_body(view, profile, extended_request(history, view, profile), profile.tail, profile.path).payload


def extended_request(history: History, view: HistoryView, profile: ProfileStored) -> LastRequest | None:
    """The last request with this setup's prefix, if the view extends it."""
    sent = history.sent.get(profile.prefix)
    return sent if sent and view.extends(sent) else None


def assemble_body(
    view: HistoryView, profile: ProfileStored, previous: LastRequest | None, tail: bytes, path: str
) -> AssembledBody:
    marks: list[list[Any]] = []
    if profile.cache_key is not None and view.buffer:
        marks, options = _marks(view, profile, previous, tail)
        tail = replace_in_tail(tail, options or {})
    body = assemble(profile.head if view.buffer else profile.head.removesuffix(b","), view.buffer, marks, tail)
    return AssembledBody(
        Payload(body, profile.wire, profile.model, path, dict(profile.headers or {}), view.omitted), marks, tail
    )


def _marks(
    view: HistoryView, profile: ProfileStored, previous: LastRequest | None, tail: bytes
) -> tuple[list[list[Any]], Object | None]:
    start = end = view.last
    if previous and previous.size < len(view.buffer):
        start, end = previous.last, previous.size
    elif previous and previous.earlier:  # the same history again gets the same markers
        start, end = previous.earlier
    buffer, room = memoryview(view.buffer), profile.marker_room - view.markers
    placed = wire_named(profile.wire).marks(
        profile.model, fields_in_tail(tail), bytes(buffer[start:end]), bytes(buffer[end:]), room
    )
    return [[start + offset, text] for offset, text in placed.inserts], placed.options
