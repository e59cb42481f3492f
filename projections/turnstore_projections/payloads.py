"""The request for a history: its bytes, the check that a fork extends its parent, and the recipe that records it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from . import events as ev
from .compare import compare
from .draft import Draft
from .errors import InvalidInput, PrefixBroken
from .events import Item, Setup
from .history import History, Sent
from .jsonio import Object
from .profile import fields_in_tail, replace_in_tail, with_options
from .recipes import Payload, assemble, condense
from .views import View, Views, repointed
from .wires import wire_named


class _Assembled(NamedTuple):
    payload: Payload
    marks: list[list[Any]]
    tail: bytes


def project(history: History, views: Views, setup: Setup) -> Payload:
    view = views.current(history, setup)
    return _assembled(view, setup, _extended(history, view, setup), setup.tail, setup.path).payload


def issue(
    draft: Draft, turn: int, own: Setup, options: Mapping[str, Any], path: str | None = None
) -> tuple[ev.Requested, Setup, Payload]:
    """Records the next request of a turn. `path` is for a client that posts somewhere other than the wire's own."""
    history = draft.history
    if draft.open:
        raise draft.calls_open()
    setup, tail, changed, own_path = _with(own, options)
    view = draft.views.current(history, setup)
    if not view.buffer:
        raise InvalidInput("The history holds nothing to send.", "Give the turn an input.")
    if view.role == "assistant" and history.message(history.entries[-1]).role != "assistant":
        raise InvalidInput("All that follows the model's last reply is blank.", "Give the turn an input.")
    previous = _extended(history, view, setup)
    if history.inherited:
        _guard_fork(history, view, own, setup, previous)
    payload, marks, tail = _assembled(view, setup, previous, tail, path or own_path)
    stored = draft.store(setup)
    base, parts = _recipe(draft, view, setup, previous)
    extra = None
    if marks or changed or payload.path != setup.path:
        given = {"marks": marks, "options": changed, "path": payload.path != setup.path and payload.path}
        extra = {name: value for name, value in given.items() if value}
    size = len(view.buffer)
    request = draft.add(
        ev.Requested,
        *(turn, stored.point, base, parts, size, view.last, extra),
        bytes.fromhex(view.digest(size)),
        b"" if tail == setup.tail else tail,
    )
    return request, stored, payload


def _with(setup: Setup, options: Mapping[str, Any]) -> tuple[Setup, bytes, list[str], str]:
    if not options:
        return setup, setup.tail, [], setup.path
    wire, fields = wire_named(setup.wire), dict(options)
    stream = fields.pop("stream", None)
    if stream:
        fields = {**wire.stream_fields(), **fields}
    elif "stream" in options:
        fields = {**dict.fromkeys(wire.stream_fields()), **fields}
    setup, tail, changed = with_options(setup, fields)
    return setup, tail, changed, wire.path(setup.model, True) if stream else setup.path


def _extended(history: History, view: View, setup: Setup) -> Sent | None:
    """The last request with this setup's prefix, if the view extends it."""
    sent = history.sent.get(setup.prefix)
    return sent if sent and view.extends(sent) else None


def _assembled(view: View, setup: Setup, previous: Sent | None, tail: bytes, path: str) -> _Assembled:
    marks: list[list[Any]] = []
    if setup.cache_key is not None and view.buffer:
        marks, options = _marks(view, setup, previous, tail)
        tail = replace_in_tail(tail, options or {})
    body = assemble(setup.head if view.buffer else setup.head.removesuffix(b","), view.buffer, marks, tail)
    return _Assembled(
        Payload(body, setup.wire, setup.model, path, dict(setup.headers or {}), view.omitted), marks, tail
    )


def _marks(view: View, setup: Setup, previous: Sent | None, tail: bytes) -> tuple[list[list[Any]], Object | None]:
    start = end = view.last
    if previous and previous.size < len(view.buffer):
        start, end = previous.last, previous.size
    elif previous and previous.earlier:  # the same history again gets the same markers
        start, end = previous.earlier
    buffer, room = memoryview(view.buffer), setup.marker_room - view.markers
    placed = wire_named(setup.wire).marks(
        setup.model, fields_in_tail(tail), bytes(buffer[start:end]), bytes(buffer[end:]), room
    )
    return [[start + offset, text] for offset, text in placed.inserts], placed.options


def _guard_fork(history: History, view: View, own: Setup, setup: Setup, previous: Sent | None) -> None:
    """A view only grows, so under the parent's head a fork extends the parent's payload. Its requests need proof."""
    parent = history.setup(history.inherited)
    remedy = "Put what is new in fork(boundary=...), or choose the change on purpose with fork(profile=...)."
    if own.prefix != parent.prefix:
        raise PrefixBroken(f"This fork's first request differs from its parent's in {_change(parent, own)}.", remedy)
    sent = history.sent.get(setup.prefix)
    if previous or not sent or sent.observed or not sent.digest:
        return
    # A redaction can void reasoning that the request held, even where it is recorded after the fork's point.
    edited = history.voided or (history.edits and history.edits[-1].point > sent.point)
    if not edited and view.restarted_at < sent.point:
        raise PrefixBroken(
            f"This fork's first request does not extend the messages of the request at point {sent.point}.", remedy
        )


def _change(parent: Setup, own: Setup) -> str:
    if parent.account != own.account:
        return "account"
    earlier, later = (Payload(setup.empty_body, setup.wire, setup.model, "", {}, ()) for setup in (parent, own))
    return compare(earlier, later).cause or "cache"


def _recipe(draft: Draft, view: View, setup: Setup, previous: Sent | None) -> tuple[int, list[Item]]:
    """The base request and the parts, after storing the renditions that they are the first to use."""
    latest = next(reversed(draft.history.sent.values()), None)
    base = previous or (latest if latest and view.extends(latest) else None)
    # Equal bytes may come from other events, and erasure finds a message's requests by their items.
    if base and view.items[base.length - 1 : base.length] != base.items[base.length - 1 : base.length]:
        base = None
    shared = base.length if base else 0
    items = view.items[shared:]
    for rendition in view.unstored:
        point = draft.add(ev.Rendered, *rendition[1:]).point
        if rendition.position >= shared:
            items[rendition.position - shared] = repointed(items[rendition.position - shared], point)
    if base and shared:
        return base.point, [[0, shared], *items]
    base = draft.history.sent.get(setup.prefix, latest)
    return (base.point, condense(items, base.items[: base.length])) if base else (0, items)
