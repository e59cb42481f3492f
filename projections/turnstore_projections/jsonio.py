"""Users' JSON, to and from bytes, with no value changed silently."""

import base64
import json
import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import orjson
from pydantic_core import from_json

from .errors import InvalidInput

Json = Any
Object = dict[str, Any]

MAX_BYTES = 64 * 1024 * 1024
MAX_DEPTH = 128

_SURROGATE = re.compile("[\ud800-\udfff]")
_PLAIN_TYPES_ONLY = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME


class Serialised(NamedTuple):
    data: bytes
    value: Json  # what `data` reads back as: plain JSON, and the caller's no longer
    repaired: bool  # a lone surrogate became U+FFFD


def dumps(value: Json, name: str = "value") -> bytes:
    """Compact UTF-8, in the value's own key order. `name` is what an error calls the value."""
    return serialise(value, name).data


def serialise(value: Json, name: str) -> Serialised:
    repairs: list[str] = []
    try:
        data = _within_limit(orjson.dumps(value, option=_PLAIN_TYPES_ONLY), name)
    except TypeError:
        data = _within_limit(orjson.dumps(_plain(value, name, 1, repairs)), name)
        return Serialised(data, loads(data), bool(repairs))
    copy = orjson.loads(data)  # exact, since orjson has just written it
    # orjson writes NaN as null, and nests deeper than we allow. Where either may have happened, a walk names it.
    if (copy != value and b"null" in data) or _may_nest_too_deep(data):
        _plain(value, name, 1, repairs)
    return Serialised(data, copy, False)


def _within_limit(data: bytes, name: str) -> bytes:
    if len(data) > MAX_BYTES:
        raise InvalidInput(f"The {name} is over the limit of 64 MB.", "Split it, or refer to large files by URL.")
    return data


def _may_nest_too_deep(data: bytes) -> bool:
    return len(data) > 2 * MAX_DEPTH and data.count(b"{") + data.count(b"[") > MAX_DEPTH


def loads(data: bytes) -> Json:
    """Reads bytes that `dumps` wrote. Unlike orjson, this keeps big integers exact."""
    return from_json(data)


def parse(text: bytes | bytearray | str, name: str) -> Json:
    """Reads JSON from outside. Lone surrogates and NaN pass here, for `dumps` to repair or refuse by name."""
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"The {name} is not valid JSON: {error}.", "Check that it is whole.") from error


def _plain(value: Any, path: str, depth: int, repairs: list[str]) -> Json:
    """The value in types that orjson writes faithfully."""
    if isinstance(value, str):
        if value.isascii() or not _SURROGATE.search(value):
            return value
        repairs.append(path)
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        if value.bit_length() > 14_000:  # Python reads back no more than 4,300 digits
            raise InvalidInput(f"{path} has over 4,200 digits.", "Pass it as a string.")
        return orjson.Fragment(int.__repr__(value))
    if isinstance(value, float):
        if not math.isfinite(value):
            raise InvalidInput(f"{path} is {value}, which JSON cannot hold.", "Pass None or a string instead.")
        return float(value)
    if isinstance(value, bytes | bytearray):  # as boto3 and google-genai take blobs
        return base64.b64encode(value).decode()
    if depth > MAX_DEPTH:
        raise InvalidInput(f"{path[:80]}... nests deeper than {MAX_DEPTH} levels.", "Flatten it, or pass it as text.")
    if isinstance(value, list | tuple):
        return [_plain(item, f"{path}[{index}]", depth + 1, repairs) for index, item in enumerate(value)]
    if isinstance(value, Mapping):
        if not all(isinstance(key, str) for key in value):
            raise InvalidInput(f"{path} has a key that is not a string.", "Use string keys, as JSON does.")
        keys = [_plain(key, path, depth, repairs) for key in value]
        items = zip(keys, value.values(), strict=True)
        return {key: _plain(item, f"{path}.{key}", depth + 1, repairs) for key, item in items}
    if hasattr(value, "model_dump"):
        return _plain(from_sdk(value), path, depth, repairs)
    raise InvalidInput(f"{path} is of type {type(value).__name__}, which JSON cannot hold.", "Convert it first.")


def from_sdk(model: Any) -> Json:
    """An SDK's pydantic object as it was on the wire: the wire's field names, and no defaults filled in."""
    # google-genai sets absent fields to None, where the others leave them unset.
    sets_absent_fields = type(model).__module__.startswith("google.")
    return model.model_dump(by_alias=True, exclude_unset=True, exclude_none=sets_absent_fields, warnings=False)
