"""A response, however the caller holds it, as one JSON object."""

import base64
import codecs
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Json, Object, from_sdk, parse
from turnstore_projections.wires.base import Wire
from turnstore_projections.wires.deltas import END_MARKER

from ..extras import require

Raw = bytes | bytearray | memoryview | str
Gathered = bytes | Object | list[Object]

_REMEDY = "Pass its bytes, a dict, an SDK's object, or a stream's events."
# What boto3 and google-genai add beside a response's own fields. The HTTP headers are among it.
_WRAPPING = frozenset(
    {"ResponseMetadata", "sdkHttpResponse", "sdk_http_response", "parsed"}
    | {"automaticFunctionCallingHistory", "automatic_function_calling_history"}
)
_ADDED_BY_OPENAI = (
    ("choices", "message", "parsed"),
    ("choices", "message", "tool_calls", "function", "parsed_arguments"),
    ("output", "content", "parsed"),
    ("output", "parsed_arguments"),
)
_OPENS_OBJECT = re.compile(rb"(\xef\xbb\xbf)?\s*\{")
_ENDS_WITH_MARKER = re.compile(rb"[\r\n]data: ?\[DONE\]\s*(?:[\r\n]|\Z)")
_LINE_END = re.compile(r"\r\n|\r|\n")
_BETWEEN_ELEMENTS = re.compile(r"[\s,]*")
_SLICE = 16_384  # botocore copies the rest of its buffer after each frame


def gathered(response: Any) -> Gathered:
    """A response read to its end, as bytes, an object or a list of events, without what an SDK added."""
    if isinstance(response, Raw):
        return _as_bytes(response)
    if isinstance(response, Mapping) and "ResponseMetadata" in response and response.keys() & {"stream", "body"}:
        return gathered(response.get("stream", response.get("body")))
    if isinstance(response, Mapping) or hasattr(response, "model_dump"):
        return _unwrapped(response)
    if not isinstance(response, Iterable):
        raise InvalidInput(f"A value of type {type(response).__name__} is not a response.", _REMEDY)
    pieces = list(response)
    if pieces and all(isinstance(piece, Raw) for piece in pieces):
        return b"".join(map(_as_bytes, pieces))
    return [event for piece in pieces if (event := _event(piece))]


def decode(wire: Wire, response: Gathered) -> tuple[Object, bool]:
    """A gathered response as one object, and whether it is whole."""
    if isinstance(response, dict):
        return response, True
    if isinstance(response, list):
        return _fold(wire, response)
    if _OPENS_OBJECT.match(response):
        return parse(response, "response"), True
    return _fold(wire, events_in(response) + closing_events(response))


def closing_events(stream: bytes) -> list[Object]:
    """What stands among a stream's events for the `data: [DONE]` that ends it, where that came."""
    return [END_MARKER] if _ENDS_WITH_MARKER.search(stream[-256:]) else []


def events_in(stream: Raw) -> list[Object]:
    """The events of a stream's body: server-sent events, an AWS event stream or a JSON array.

    Where the body was cut inside an event, that event is left out.
    """
    data = _as_bytes(stream)
    if data.startswith(b"\0"):  # the high byte of a frame's length
        return list(aws_events(data[start : start + _SLICE] for start in range(0, len(data), _SLICE)))
    try:
        text = codecs.getincrementaldecoder("utf-8-sig")("surrogatepass").decode(data).lstrip()
    except UnicodeDecodeError as error:
        raise InvalidInput(f"The response is not UTF-8: {error.reason}.", "Decompress it first.") from error
    return [_object(event) for event in (_elements(text) if text.startswith("[") else _server_sent(text))]


def aws_events(chunks: Iterable[bytes]) -> Iterator[Object]:
    """Each frame as {name: fields}, with the fields that botocore's parser does not know kept."""
    eventstream = require("botocore.eventstream", "bedrock")
    buffer = eventstream.EventStreamBuffer()
    try:
        for chunk in chunks:
            buffer.add_data(chunk)
            yield from map(_frame, buffer)
    except eventstream.ParserError as error:
        raise InvalidInput(f"The AWS event stream is damaged: {error}.", "Pass its bytes as they came.") from error


def _frame(frame: Any) -> Object:
    headers = frame.headers
    if headers.get(":message-type") == "error":
        name = str(headers.get(":error-code")).removesuffix("Exception") + "Exception"
        return {name: {"message": headers.get(":error-message")}}
    name = headers.get(":event-type") or headers.get(":exception-type")
    fields = _object(parse(frame.payload or b"{}", "stream's event"))
    fields.pop("p", None)  # padding
    if name == "chunk":  # InvokeModel wraps each of the model's own events
        return _object(parse(base64.b64decode(fields.get("bytes", "")), "stream's event"))
    return {name: fields}


def _server_sent(text: str) -> Iterator[Json]:
    data: list[str] = []
    for line in _LINE_END.split(text.rstrip()):
        if line.startswith("data:"):
            data.append(line[5:])
        elif not line:
            if (event := "\n".join(data).strip()) not in ("", "[DONE]"):
                yield parse(event, "stream's event")
            data = []
    yield from _elements("[" + "\n".join(data))  # the last one may be cut short


def _elements(array: str) -> Iterator[Json]:
    decoder, position = json.JSONDecoder(), 1
    while gap := _BETWEEN_ELEMENTS.match(array, position):
        try:
            element, position = decoder.raw_decode(array, gap.end())
        except (ValueError, RecursionError):
            return
        yield element


def _fold(wire: Wire, events: list[Object]) -> tuple[Object, bool]:
    folded = wire.fold_stream(events)
    if folded == wire.fold_stream([]) and not any("messageStart" in event for event in events):  # Bedrock's opens bare
        raise InvalidInput(f"The response is neither a JSON object nor a stream of the {wire.name} wire.", _REMEDY)
    return folded


def _event(event: Any) -> Object | None:
    if type(event).__module__.startswith("openai.lib.streaming.chat"):  # its helper tells of each chunk several times
        return _unwrapped(event.chunk) if event.type == "chunk" else None
    fields = _unwrapped(event)
    chunk = fields.get("chunk")
    if isinstance(chunk, dict) and isinstance(chunk.get("bytes"), bytes):
        return _object(parse(chunk["bytes"], "stream's event"))
    return fields


def _unwrapped(value: Any) -> Object:
    """A dict or an SDK's object, without what the SDK added. The caller's own dict is never changed."""
    if hasattr(value, "model_dump"):
        sdk, value = type(value).__module__.partition(".")[0], from_sdk(value)
        for path in _ADDED_BY_OPENAI if sdk == "openai" else ():
            _drop(value.get("response", value), path)
        if isinstance(value.get("createTime"), datetime):
            value["createTime"] = value["createTime"].isoformat().replace("+00:00", "Z")
    return {key: field for key, field in _object(value).items() if key not in _WRAPPING}


def _drop(value: Json, path: Sequence[str]) -> None:
    for holder in value if isinstance(value, list) else [value]:
        if isinstance(holder, dict) and path[1:]:
            _drop(holder.get(path[0]), path[1:])
        elif isinstance(holder, dict):
            holder.pop(path[0], None)


def _object(value: Any) -> Object:
    if not isinstance(value, Mapping):
        raise InvalidInput(f"A value of type {type(value).__name__} is not a stream's event.", _REMEDY)
    return dict(value)


def _as_bytes(raw: Raw) -> bytes:
    return raw.encode(errors="surrogatepass") if isinstance(raw, str) else bytes(raw)
