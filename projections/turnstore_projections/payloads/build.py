"""The body of a request: a profile's head, a view of the history with its cache markers, and a tail."""

from typing import Any, NamedTuple

from ..format.events import ProfileStored
from ..format.recipes import Payload, assemble
from ..history.fold import History, LastRequest
from ..history.views import HistoryView, HistoryViews
from .carried import carried_fields
from .layout import replace_in_tail
from .markers import place_markers, without_markers
from .render import current_view
from .upgrades import fitted, with_accepted_head


class AssembledBody(NamedTuple):
    payload: Payload
    marks: list[list[Any]]
    profile: ProfileStored  # the one whose head the body has
    tail: bytes


def project(history: History, views: HistoryViews, profile: ProfileStored) -> Payload:
    profile = with_accepted_head(fitted(profile), history)
    view = current_view(views, history, profile)
    tail = replace_in_tail(profile.tail, carried_fields(history, profile, profile.tail))
    return assemble_body(view, profile, extended_request(history, view, profile), tail, profile.path).payload


def extended_request(history: History, view: HistoryView, profile: ProfileStored) -> LastRequest | None:
    """The last request with this profile's prefix, if the view extends it. Its sizes are those of the view's bytes."""
    sent = history.sent.get(profile.prefix)
    if sent is None or view.extends(sent):
        return sent
    return without_markers(sent, view) if view.floating else None


def assemble_body(
    view: HistoryView, profile: ProfileStored, previous: LastRequest | None, tail: bytes, path: str
) -> AssembledBody:
    profile, marks, tail = place_markers(view, profile, previous, tail)
    body = assemble(profile.head if view.buffer else profile.head.removesuffix(b","), view.buffer, marks, tail)
    payload = Payload(body, profile.wire, profile.model, path, dict(profile.headers or {}), view.omitted)
    return AssembledBody(payload, marks, profile, tail)
