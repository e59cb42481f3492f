"""Compares all that a reader gets from a snapshot with what the log itself gives."""

from collections.abc import Callable
from dataclasses import fields, replace

import orjson

from ..format.events import LogEvent
from ..history.fold import History
from ..history.views import HistoryView, HistoryViews
from ..payloads.render import rendered_afresh

_COMPARED_APART = ("stored", "sent", "buffer", "digests", "hashed", "hasher")


def is_faithful(
    saved: History, views: HistoryViews, true: History, rendered: HistoryViews, event_at: Callable[[int], LogEvent]
) -> bool:
    """`saved` and `views` were loaded from a snapshot, `true` was folded from the log, and `event_at` reads the log.

    `rendered` keeps the true views, so that the check of a later snapshot need not render them from the start.
    """
    return (
        _state(saved) == _state(true)
        and all(at <= true.point and _exact(event) == _exact(event_at(at)) for at, event in saved.stored.items())
        and all(_is_rendering_of(view, true, rendered) for view in views)
    )


def _exact(value: object) -> bytes:
    """A form in which order counts, and 1, 1.0 and True differ, as they do to the code that reads them."""
    return orjson.dumps(value, default=_as_json, option=orjson.OPT_NON_STR_KEYS)


def _as_json(value: object) -> object:
    if isinstance(value, bytes | bytearray):
        return orjson.Fragment(b"%d:%s" % (len(value), value))
    if isinstance(value, set):
        return sorted(value)
    if isinstance(value, tuple):
        return list(value)
    raise TypeError


def _fields(state: History | HistoryView) -> list[object]:
    """Every field counts unless it is named as compared apart, so a new one cannot be overlooked."""
    return [getattr(state, field.name) for field in fields(state) if field.name not in _COMPARED_APART]


def _state(history: History) -> bytes:
    sent = {prefix: last._replace(items=last.items[: last.length]) for prefix, last in history.sent.items()}
    return _exact([sent, _fields(history)])


def _is_rendering_of(saved: HistoryView, history: History, rendered: HistoryViews) -> bool:
    """A view may lag behind its history, so it is compared with a rendering of as many entries as it has taken."""
    taken = saved.taken
    around_its_end = history.entries[max(taken - 1, 0) : taken + 1]
    if sum(bool(history.message(point).answers) for point in around_its_end) == 2:
        return False  # Parallel results are only ever rendered together.
    true = rendered_afresh(saved, replace(history, entries=history.entries[:taken]), rendered)
    return (
        _exact(_fields(saved)) == _exact(_fields(true))
        and saved.buffer == true.buffer
        and all(size >= 0 and true.digest(size) == digest for size, digest in sorted(saved.digests.items()))
    )
