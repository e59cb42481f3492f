"""A recorded request, built again under another profile. Its own options carry over, and nothing is stored."""

from collections.abc import Mapping
from typing import Any

from ..errors import Erased, InvalidInput
from ..format.events import ProfileStored, RenditionStored, RequestIssued
from ..format.recipes import Payload, request_id, source_of
from ..history.fold import History
from ..history.views import HistoryViews
from ..jsonio import Object
from ..wires import wire_named
from ..wires.base import Wire
from .build import project
from .layout import fields_in_tail, head_of
from .rewiring import means_the_same
from .upgrades import fitted

# The store or a client's platform sets these for each request. The model is the new profile's.
_NOT_THE_CALLERS = {"model", "anthropic_version", "anthropic_beta", "user_profile_id", "container", "cache_control"}


def rebuilt_under(
    history: History, request: RequestIssued, profile: ProfileStored, given: Mapping[str, Any]
) -> Payload:
    """`history` stands at the request's point, so it holds the context that the request did."""
    if request.erased:
        raise Erased(f"Request {request_id(request)!r} held content that was erased.", "Try a later request.")
    sent_under = history.profile(request.profile)
    if not request.turn and not _holds_the_history(history, sent_under):
        raise InvalidInput(
            f"Another program built request {request_id(request)!r}, from other messages than its branch then had.",
            "Replay it as it was, or take the branch's own payload at that point.",
        )
    # Another program has no options apart from its settings, which the profile replaces.
    options = _options_of(request, sent_under, history.active) if request.turn else {}
    options = _carried_over(options, given, wire_named(sent_under.wire), wire_named(profile.wire))
    return project(history, HistoryViews(), profile, options)


def _holds_the_history(history: History, sent_under: ProfileStored) -> bool:
    sent = history.sent[sent_under.prefix]
    held = (history.stored[point] for point in map(source_of, sent.items[: sent.length]) if point)
    return {event.source if isinstance(event, RenditionStored) else event.point for event in held} == {*history.entries}


def _options_of(request: RequestIssued, sent_under: ProfileStored, turns_profile: ProfileStored) -> Object:
    """A request's options are not stored, but they are how it differs from its turn's profile."""
    wire, extra, head = wire_named(sent_under.wire), request.extra or {}, head_of(sent_under)
    sent = {**head.params, "system": head.system, "tools": head.tools or None}
    options = {name: sent.get(name) for name in extra.get("options", ())}
    tail, usual = fields_in_tail(request.tail or sent_under.tail), fields_in_tail(fitted(turns_profile).tail)
    options |= {name: tail.get(name) for name in tail | usual if tail.get(name) != usual.get(name)}
    if extra.get("path") and "stream" in extra["path"].rpartition("/")[2].lower():
        options["stream"] = True
    derived = {*_NOT_THE_CALLERS, wire.resumption_field, *(wire.stream_fields().keys() - {"stream"})}
    return {name: value for name, value in options.items() if name not in derived}


def _carried_over(options: Object, given: Mapping[str, Any], old: Wire, new: Wire) -> Object:
    """A request's options for the new wire. Those that are `given` replace them, and None drops one."""
    kept = {name: value for name, value in options.items() if name not in given}
    for name, value in kept.items() if old is not new else ():
        if name != "stream" and not means_the_same(name, value, old, new):
            raise InvalidInput(
                f"The request has the option {name!r} of the {old.name} wire, which {new.name} does not take.",
                f"Pass {name}=None, and the new wire's own option in its place.",
            )
    return kept | {name: value for name, value in given.items() if value is not None or name not in options}
