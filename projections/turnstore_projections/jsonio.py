"""Users' JSON, to and from bytes, with no value changed silently.

orjson writes NaN as null, nests deeper than it can read back, and crashes the interpreter where it cannot reserve many
times a string's length. So it is only ever given a value that has been looked over first.
"""

import base64
import json
import math
from collections.abc import Mapping
from enum import Enum
from typing import Any, NamedTuple
from uuid import UUID

import orjson
from pydantic_core import from_json

from .errors import InvalidInput

Json = Any
Object = dict[str, Any]

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 128

_DEEPEST_SHOWN = 220  # `loads` reads 200 levels, as of a model's arguments, and an answer wraps a few more around them.
_AT_ONCE = 1024 * 1024  # orjson is given at most so many characters, or reads at most so many bytes, in one call.


class Serialised(NamedTuple):
    data: bytes
    value: Json  # This is what `data` reads back as: plain JSON, which shares nothing with the caller's value.
    repaired: bool  # A lone surrogate became U+FFFD.


def dumps(value: Json, name: str = "value") -> bytes:
    """Compact UTF-8, in the value's own key order. `name` is what an error calls the value."""
    return _written_at_once(value) or _CarefulWriter(name).write(value)


def dumps_unlimited(value: Json) -> bytes:
    """As `dumps`, for what is only shown or compared. It may be larger and deeper, and NaN becomes null."""
    return _written_at_once(value) or _CarefulWriter("value", stored=False).write(value)


def serialise(value: Json, name: str) -> Serialised:
    if data := _written_at_once(value):
        return Serialised(data, orjson.loads(data), False)  # This is exact, since orjson has just written it.
    writer = _CarefulWriter(name)
    data = writer.write(value)
    return Serialised(data, loads(data), writer.repaired)


def check_size(size: int, name: str, limit: float = MAX_BYTES) -> None:
    if size > limit:
        raise InvalidInput(f"The {name} is over the limit of 64 MB.", "Split it, or refer to large files by URL.")


def loads(data: bytes) -> Json:
    """Reads bytes that `dumps` wrote. Unlike orjson, this keeps big integers exact."""
    return from_json(data)


def parse(text: bytes | bytearray | str, name: str) -> Json:
    """Reads JSON from outside. Lone surrogates and NaN pass here, for `dumps` to repair or refuse by name."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The {name} is not valid JSON: {error}.", "Check that it is whole.") from error


def _written_at_once(value: Json) -> bytes | None:
    """The bytes of a value that is small and holds only JSON's own types, as most do. None for any other."""
    level, room = [value], _AT_ONCE
    try:
        for _ in range(MAX_DEPTH):
            inner: list[Json] = []
            for item in level:
                if (kind := type(item)) is str:
                    room -= len(item)
                elif kind is dict:
                    inner += item.values()
                    room -= 1 + sum(map(len, item))
                elif kind is list or kind is tuple:
                    inner += item
                    room -= 1 + len(item)
                elif not (item is None or kind is int or kind is bool or (kind is float and math.isfinite(item))):
                    return None
                if room < 0:
                    return None
            if not (level := inner):
                return orjson.dumps(value)
    except TypeError:  # It has a key that is not a string, a lone surrogate or a big integer.
        pass
    return None


class _CarefulWriter:
    """Writes any value piece by piece. It stops as soon as the limit is passed, and names what JSON cannot hold."""

    def __init__(self, name: str, stored: bool = True) -> None:
        self.name, self.stored = name, stored
        self.limit = MAX_BYTES if stored else math.inf
        self.depth = MAX_DEPTH if stored else _DEEPEST_SHOWN
        self.data, self.repaired = bytearray(), False
        self.path: list[str | int] = []

    def write(self, value: Json) -> bytes:
        self._value(value)
        return bytes(self.data)

    def _value(self, value: Any) -> None:
        if isinstance(value, Enum):
            self._value(value.value)
        elif isinstance(value, str | UUID):
            self._text(value if isinstance(value, str) else str(value))
        elif value is None or isinstance(value, int | float):
            self._add(self._scalar(value))
        elif isinstance(value, bytes | bytearray):  # boto3 and google-genai take blobs so.
            check_size(len(self.data) + len(value), self.name, self.limit)
            self._add(b'"%s"' % base64.b64encode(value))
        elif len(self.path) >= self.depth:
            raise self._refusal(f"nests deeper than {self.depth} levels", "Flatten it, or pass it as text.")
        elif isinstance(value, list | tuple):
            self._list(value)
        elif isinstance(value, Mapping):
            self._mapping(value)
        elif hasattr(value, "model_dump"):
            self._value(from_sdk(value))
        else:
            raise self._refusal(f"is of type {type(value).__name__}, which JSON cannot hold", "Convert it first.")

    def _scalar(self, value: float | None) -> bytes:
        if isinstance(value, float):
            if self.stored and not math.isfinite(value):
                raise self._refusal(f"is {value}, which JSON cannot hold", "Pass None or a string instead.")
            return orjson.dumps(float(value))
        if value is None or isinstance(value, bool):
            return orjson.dumps(value)
        if value.bit_length() > 14_000:  # Python reads back no more than 4,300 digits.
            raise self._refusal("has over 4,200 digits", "Pass it as a string.")
        return int.__repr__(value).encode()

    def _text(self, text: str) -> None:
        check_size(len(self.data) + len(text), self.name, self.limit)
        if not text.isascii():
            whole = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            text, self.repaired = whole, self.repaired or whole != text
        self.data += b'"'
        for start in range(0, len(text), _AT_ONCE):
            self._add(orjson.dumps(text[start : start + _AT_ONCE])[1:-1])
        self._add(b'"')

    def _list(self, items: list[Any] | tuple[Any, ...]) -> None:
        self.data += b"["
        for index, item in enumerate(items):
            self.data += b"," if index else b""
            self._inner(index, item)
        self._add(b"]")

    def _mapping(self, items: Mapping[Any, Any]) -> None:
        self.data += b"{"
        for index, (key, item) in enumerate(items.items()):
            if not isinstance(key.value if isinstance(key, Enum) else key, str | UUID):
                raise self._refusal("has a key that is not a string", "Use string keys, as JSON does.")
            self.data += b"," if index else b""
            self._value(key)
            self.data += b":"
            self._inner(str(key), item)
        self._add(b"}")

    def _inner(self, step: str | int, value: Any) -> None:
        self.path.append(step)
        self._value(value)
        self.path.pop()

    def _add(self, piece: bytes) -> None:
        self.data += piece
        check_size(len(self.data), self.name, self.limit)

    def _refusal(self, what: str, remedy: str) -> InvalidInput:
        place = self.name + "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path)
        return InvalidInput(f"{place if len(place) <= 200 else place[:200] + '...'} {what}.", remedy)


def from_sdk(model: Any) -> Json:
    """An SDK's pydantic object as it was on the wire: the wire's field names, and no defaults filled in."""
    # google-genai sets absent fields to None, where the others leave them unset.
    sets_absent_fields = type(model).__module__.startswith("google.")
    return model.model_dump(by_alias=True, exclude_unset=True, exclude_none=sets_absent_fields, warnings=False)
