"""Finds the recorder's copies of a message, for erasure.

A framework may merge, split, wrap or shorten its messages on their way out, so a copy is known by what it contains.
In doubt it counts as one: that costs the replay of some requests, where the other mistake would be a leak.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256

from ..events import Event, Rendered, Said
from ..jsonio import Json
from ..message import parts_of, text_of
from ..wires import wire_named
from ..wires.neutral import Document, Image, Part, Text, ToolCall
from .likeness import RESPELT, flattened, media_of, read, spelt_call

_TELLING = 24  # characters that are unlikely to recur by chance
_NOTE = 64  # characters that may follow a shortened text, to say that it was cut


def copies_of(message: Said, events: Iterable[Event]) -> list[Said | Rendered]:
    """The recorder's own rows that hold any of this message's content, with no link to say so."""
    wanted = [] if message.erased else list(_contents(parts_of(message)))
    copies: list[Said | Rendered] = []
    for event in events:
        if isinstance(event, Said) and event.kind in ("observed", "orphan"):
            wire, shown = event.wire, event.kind == "orphan"
        elif isinstance(event, Rendered) and event.variant.endswith(RESPELT):
            wire, shown = event.variant.removesuffix(RESPELT), False
        else:
            continue
        if event.data and event != message:
            parts = read(wire_named(wire), event.data).parts
            held = [*_contents(parts), text_of(parts).strip()]
            # A transcript shows an orphan, so it can be redacted by itself, and goes only if it says the same.
            if set(held) & set(wanted) if shown else _overlap(wanted, [*held, *_leaves(_json_in(text_of(parts)))]):
                copies.append(event)
    return copies


def _overlap(wanted: list[str], held: list[str]) -> bool:
    return any(_contains(other, one) or _shortens(other, one) for one in wanted for other in held)


def _contains(text: str, part: str) -> bool:
    return part in text and (len(part) >= _TELLING or bool(re.search(rf"(?<!\w){re.escape(part)}(?!\w)", text)))


def _shortens(text: str, whole: str) -> bool:
    return len(text) >= _TELLING and text[: max(len(text) - _NOTE, _TELLING)] in whole


def _contents(parts: Sequence[Part]) -> Iterator[str]:
    for part in flattened(parts):
        if isinstance(part, Text) and part.text.strip():
            yield part.text.strip()
            yield from _unwrapped(_json_in(part.text))
        elif isinstance(part, ToolCall):
            yield spelt_call(part)
        elif isinstance(part, Image | Document):
            yield sha256(media_of(part)).hexdigest()


def _json_in(text: str) -> Json:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None


def _unwrapped(value: Json) -> Iterator[str]:
    """A tool's JSON in one spelling, then the same for a lone field, which may be only a wire's wrapping."""
    while value:
        yield value if isinstance(value, str) else json.dumps(value, sort_keys=True)
        value = next(iter(value.values())) if isinstance(value, dict) and len(value) == 1 else None


def _leaves(value: Json) -> Iterator[str]:
    pending = [value]
    while pending:
        if isinstance(value := pending.pop(), str):
            yield value
        elif isinstance(value, dict | list):
            pending += value.values() if isinstance(value, dict) else value
