"""Finds the recorder's copies of a message, for erasure.

A framework may merge, split, wrap, escape or shorten messages as it sends them, so a copy is known by what it contains.
A doubtful row counts as a copy. That costs the replay of some requests, where the other mistake would be a leak.
"""

import html
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256

from ..format.events import LogEvent, MessageAdded, RenditionStored
from ..history.message import parts_of, text_of
from ..jsonio import Json, dumps
from ..wires import wire_named
from ..wires.neutral import Document, Image, Part, Text, ToolCall
from .similarity import RESPELT, flattened, media_of, read, spelt_call

_TELLING = 24  # A run of this many characters is unlikely to recur by chance.
_NOTE = 64  # This many characters may follow a shortened text, to say that it was cut.
_END = 64  # An excerpt of a long text is known by this many characters at either end of it.

_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|x([0-9a-fA-F]{2})|([nrt]))")
_CONTROLS = {"n": "\n", "r": "\r", "t": "\t"}


def copies_of(message: MessageAdded, events: Iterable[LogEvent]) -> list[MessageAdded | RenditionStored]:
    """Returns the recorder's own rows that hold any of this message's content. No link leads to them."""
    sought = None if message.erased else _Sought(message)
    copies: list[MessageAdded | RenditionStored] = []
    for event in events:
        if (
            sought is None
            or not isinstance(event, MessageAdded | RenditionStored)
            or not event.data
            or event == message
        ):
            continue
        if isinstance(event, MessageAdded) and event.kind != "observed":
            sought.discount(event)
        if sought.is_in(event):
            copies.append(event)
    return copies + (sought.excerpts() if sought else [])


class _Sought:
    """The forms in which a message's content may show in another row."""

    def __init__(self, message: MessageAdded) -> None:
        parts = parts_of(message)
        self._role, self._wanted, self._ends = message.role, list(_contents(parts)), _ends(parts)
        self._quoted = [quoted for text in (*self._wanted, *_arguments(parts)) if (quoted := bare(text))]
        self._with_ends: list[tuple[MessageAdded | RenditionStored, set[str]]] = []

    def is_in(self, event: MessageAdded | RenditionStored) -> bool:
        if isinstance(event, MessageAdded) and event.kind in ("observed", "orphan"):
            wire, kind = event.wire, event.kind
        elif isinstance(event, RenditionStored) and event.variant.endswith(RESPELT):
            wire, kind = event.variant.removesuffix(RESPELT), None
        else:
            return False
        reading = read(wire_named(wire), event.data)
        parts = reading.parts
        contents, text = list(_contents(parts)), text_of(parts).strip()
        # A transcript shows an orphan, so it can be redacted by itself, and goes only if it says the same.
        if kind == "orphan":
            return not {*contents, text}.isdisjoint(self._wanted)
        if not self._wanted:  # It holds only what cannot be compared across wires, such as reasoning or audio.
            return kind == "observed" and reading.role == self._role and not contents
        if _overlap(self._wanted, [*contents, text, *_leaves(_json_in(text))]):
            return True
        held = bare(text)
        if any(_contains(held, one) for one in self._quoted):
            return True
        if found := {end for end in self._ends if end in held}:
            self._with_ends.append((event, found))
        return False

    def discount(self, other: MessageAdded) -> None:
        """Stops seeking a start or an end that another message has too, since that is boilerplate."""
        self._ends = {end: stored for end, stored in self._ends.items() if stored not in other.data}

    def excerpts(self) -> list[MessageAdded | RenditionStored]:
        """Returns the rows that hold only a start or an end. Call it once every message has been discounted."""
        return [event for event, found in self._with_ends if found & self._ends.keys()]


def bare(text: str) -> str:
    """Strips escapes and quotes, so that a text equals its quotation in XML, JSON or Python."""
    if "&" in text:
        text = html.unescape(re.sub("&(?:amp;)+", "&", text))
    if "\\" in text:
        text = _ESCAPE.sub(lambda found: _CONTROLS.get(found[3]) or chr(int(found[1] or found[2], 16)), text)
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\\", "")
    return text.replace('"', "").replace("'", "").replace(", ", ",").replace(": ", ":").strip()


def _arguments(parts: Sequence[Part]) -> list[str]:
    return [json.dumps(part.arguments) for part in parts if isinstance(part, ToolCall) and part.arguments]


def _ends(parts: Sequence[Part]) -> dict[str, bytes]:
    """Maps the start and the end of each long text, made bare, to the bytes in which a message stores them."""
    texts = [part.text.strip() for part in flattened(parts) if isinstance(part, Text) and len(part.text) > 2 * _END]
    ends = [end for text in texts for end in (text[:_END], text[-_END:])]
    return {bare(end): dumps(end)[1:-1] for end in ends if len(bare(end)) >= _TELLING}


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
    """Yields a tool's JSON in one spelling. A lone field may be a wire's wrapping, so its value is yielded too."""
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
