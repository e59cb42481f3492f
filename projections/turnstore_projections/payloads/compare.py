"""Whether one request body extends another, and if not, where they first part. It takes any program's bodies."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import InvalidInput
from ..jsonio import Json, Object, dumps_unlimited, loads, parse
from ..wires import WIRES, wire_named
from ..wires.base import Evidence, Items, Wire
from ..wires.json_access import is_objects, objects, string

_CONTEXT = 40  # bytes that an excerpt shows on each side of the first difference


@dataclass(frozen=True, slots=True)
class Comparison:
    """True where the later request extends the earlier.

    `cause` is "wire", "model", "tools", "system", a setting's name, "message" or "shorter". Messages count as
    elements of the body's own history array, a leading system message included. `shared_bytes` measures, as compact
    JSON, the earlier request's tools, system prompt and whole messages that come before the difference.
    """

    extends: bool
    cause: str | None = None
    index: int | None = None
    shared_messages: int = 0
    shared_bytes: int = 0
    earlier: str = ""
    later: str = ""

    def __bool__(self) -> bool:
        return self.extends

    def __str__(self) -> str:
        shared = f"{self.shared_messages:,} message{'s' * (self.shared_messages != 1)}, {self.shared_bytes:,} bytes"
        if self.extends:
            return f"The later request extends the earlier. Shared: {shared}."
        what = {"message": f"message {self.index} changed", "shorter": f"it ends before message {self.index}"}
        reason = what[self.cause] if self.index is not None and self.cause else f"{self.cause} changed"
        return (
            f"The later request does not extend the earlier: {reason}. Shared: {shared}.\n"
            f"  earlier: {self.earlier}\n  later:   {self.later}"
        )


class _ParsedBody(NamedTuple):
    body: Object
    wire: str | None
    model: str


def compare(earlier: object, later: object, *, wire: str | None = None) -> Comparison:
    """Compares two bodies, each as bytes, text or a dict, or in an object with a `body` and perhaps its `wire`."""
    first, second = _request(earlier, "earlier"), _request(later, "later")
    names = (wire, wire) if wire else _wires_of(first, second)
    if names[0] != names[1]:
        return Comparison(False, "wire", earlier=names[0], later=names[1])
    spoken = wire_named(names[0])
    (head, history), (later_head, later_history) = spoken.split(first.body), spoken.split(second.body)
    if first.model and second.model:  # where the model is in the URL, a bare body cannot say
        head = head._replace(model=head.model or first.model)
        later_head = later_head._replace(model=later_head.model or second.model)
    view, later_view = spoken.cache_view(head), spoken.cache_view(later_head)
    size = 0
    for key in view | later_view:
        one, other = dumps_unlimited(view.get(key)), dumps_unlimited(later_view.get(key))
        if one != other:
            return Comparison(False, key, None, 0, size, *excerpts(one, other))
        size += len(one) if key in ("tools", "system") and view[key] else 0
    whole = first.body.get(spoken.history_key)
    lead = len(whole) - len(history) if isinstance(whole, list) else 0
    return _compare_histories(spoken, history, later_history, lead, size)


def detect_wire(value: Json) -> str:
    """The wire of a request body or of a list of messages. Plain text, which several wires share, is openai-chat."""
    return _detect(value)[1]


def _request(given: object, name: str) -> _ParsedBody:
    body: Json = (
        given if isinstance(given, bytes | bytearray | memoryview | str | Mapping) else getattr(given, "body", None)
    )
    if isinstance(body, Mapping):
        body = dumps_unlimited(body)  # an SDK's objects and boto3's blobs become JSON
    if isinstance(body, bytes | bytearray | memoryview | str):
        body = _parse(body.encode(errors="surrogatepass") if isinstance(body, str) else bytes(body), f"{name} request")
    if not isinstance(body, dict):
        raise InvalidInput(f"The {name} request is not a JSON object.", "Pass a request body, a Payload or a Request.")
    return _ParsedBody(body, string(getattr(given, "wire", None)) or None, string(getattr(given, "model", None)))


def _parse(data: bytes, name: str) -> Json:
    try:
        return loads(data)
    except ValueError:  # a BOM or a lone surrogate, which only the slower parser takes; or else it words the error
        return parse(data, name)


def _wires_of(first: _ParsedBody, second: _ParsedBody) -> tuple[str, str]:
    """Finds each body's wire. A body that could be on the other's wire is taken to be on it."""
    one, other = ((Evidence.CERTAIN, r.wire) if r.wire else _detect(r.body) for r in (first, second))
    same_key = wire_named(one[1]).history_key == wire_named(other[1]).history_key
    if same_key and min(one[0], other[0]) < Evidence.CERTAIN:
        return (max(one, other)[1],) * 2
    return one[1], other[1]


def _detect(value: Json) -> tuple[Evidence, str]:
    wires = [wire_named(name) for name in WIRES]
    if is_objects(value):
        found = [(wire.recognises({wire.history_key: value}), wire.name) for wire in wires]
    else:
        wires = [wire for wire in wires if isinstance(value, dict) and wire.history_key in value]
        if not wires:
            raise InvalidInput(
                "That is neither a request body nor a list of messages.", "A body has messages, input or contents."
            )
        found = [(wire.recognises(value) if len(wires) > 1 else Evidence.CERTAIN, wire.name) for wire in wires]
    best = max(evidence for evidence, _ in found)
    names = [name for evidence, name in found if evidence == best]
    if len(names) > 1:
        raise InvalidInput(f"That could be on the wire {' or '.join(names)}.", "Name the wire.")
    return best, names[0]


def _compare_histories(wire: Wire, earlier: Items, later: Items, lead: int, size: int) -> Comparison:
    for index, (item, later_item) in enumerate(zip(earlier, later, strict=False), lead):
        one, other = dumps_unlimited(item), dumps_unlimited(later_item)
        if one != other:
            one, other = (
                dumps_unlimited(_comparable(wire, item, later_item)),
                dumps_unlimited(_comparable(wire, later_item, item)),
            )
            if one != other:
                return Comparison(False, "message", index, index, size, *excerpts(one, other))
        size += len(one)
    if len(later) < len(earlier):
        index = lead + len(later)
        return Comparison(False, "shorter", index, index, size, *excerpts(dumps_unlimited(earlier[len(later)]), b""))
    return Comparison(True, shared_messages=lead + len(earlier), shared_bytes=size)


def _comparable(wire: Wire, item: Object, other: Object) -> Object:
    """Strips an item's markers. Text that was made a block to take a marker becomes a string, if the other's is."""
    bare = wire.unmarked(item)
    for key, value in bare.items():
        blocks = objects(value)
        forced = isinstance(other.get(key), str) and len(blocks) == 1 and value != item[key]
        if forced and blocks[0].keys() == {"type", "text"}:
            return {**bare, key: blocks[0]["text"]}
    return bare


def excerpts(one: bytes, other: bytes) -> tuple[str, str]:
    """Each side around its first differing byte, safe to print."""
    low, high = 0, min(len(one), len(other))
    while low < high:  # bisecting compares in C, which matters inside an image
        middle = (low + high + 1) // 2
        low, high = (middle, high) if one[low:middle] == other[low:middle] else (low, middle - 1)
    return _excerpt(one, low), _excerpt(other, low)


def _excerpt(data: bytes, at: int) -> str:
    start, end = max(at - _CONTEXT, 0), at + _CONTEXT
    text = data[start:end].decode(errors="ignore")
    text = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)  # it may reach a terminal
    return f"{'...' * (start > 0)}{text}{'...' * (end < len(data))}"
