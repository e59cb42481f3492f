"""Events as stored bytes, each chained to the one before it by SHA-256.

    state   = hash, envelope, "\\n", content
    content = "p", salt, body   or   "z", salt, zlib(body)   or, once erased,   "x", digest
    body    = fields, "\\n", blobs
    hash    = SHA-256(previous hash, topic, "\\n", envelope, "\\n", digest), where digest = SHA-256(content)

The salt goes with the content, so what erasure leaves still verifies and cannot confirm a guess.
"""

import zlib
from hashlib import sha256
from typing import Any, NamedTuple, cast

import orjson

from ..errors import CorruptLog
from .events import TOPICS, LogEvent, MessageAdded, ProfileStored

FORMAT = 1
HASH_SIZE = 32
SALT_SIZE = 16
GENESIS = bytes(HASH_SIZE)
PLAIN, COMPRESSED, DESTROYED = b"p", b"z", b"x"

_WORTH_COMPRESSING = range(2048, 4 * 1024 * 1024)
_ENVELOPE = 3  # its first field's position, after those that come from the row


class FieldLayout(NamedTuple):
    """Where an event's parts lie among its fields."""

    type: Any
    topic: str
    label: bytes
    content: int
    blobs: int
    end: int

    @classmethod
    def of(cls, event_type: Any, topic: str) -> "FieldLayout":
        defaults, end = event_type._field_defaults.values(), len(event_type._fields)
        blobs = sum(isinstance(default, bytes) for default in defaults)
        return cls(event_type, topic, f"{topic}\n".encode(), end - len(defaults), end - blobs, end)


_BY_TYPE = {event_type: FieldLayout.of(event_type, topic) for event_type, topic in TOPICS.items()}
_BY_TOPIC = {layout.topic: layout for layout in _BY_TYPE.values()}


def hash_of(state: bytes) -> bytes:
    """A row's own hash, which the next row follows."""
    return state[:HASH_SIZE]


def content_start(state: bytes) -> int:
    return state.index(b"\n", HASH_SIZE) + 1


def encode(event: LogEvent, previous: bytes, salt: bytes, compress: bool = True) -> tuple[str, bytes]:
    """The event's topic and state. The state starts with its hash."""
    _, topic, label, content_at, blobs_at, _ = _BY_TYPE[type(event)]
    fields: list[Any] = list(event[content_at:blobs_at])
    blobs: tuple[Any, ...] = event[blobs_at:]
    if len(blobs) > 1:
        fields.append(len(blobs[0]))
    envelope = orjson.dumps(event[_ENVELOPE:content_at], option=orjson.OPT_APPEND_NEWLINE)
    body = (orjson.dumps(fields), b"\n", *blobs)
    if compress and _is_boilerplate(event):
        content = b"".join((COMPRESSED, salt, zlib.compress(b"".join(body), 1)))
    else:
        content = b"".join((PLAIN, salt, *body))
    link = sha256(previous + label + envelope + sha256(content).digest()).digest()
    return topic, b"".join((link, envelope, content))


def _is_boilerplate(event: LogEvent) -> bool:
    """Long profiles, and responses that echo one. Messages alone stay plain: they are read far more often."""
    if type(event) is MessageAdded:
        return event.cuts is not None and len(event.attachment) in _WORTH_COMPRESSING and len(event.data) < 65536
    return type(event) is ProfileStored and len(event.head) + len(event.tail) in _WORTH_COMPRESSING


def decode(point: int, branch: str, topic: str, state: bytes, previous: bytes) -> LogEvent:
    """The event in a row, once its hash shows that it is whole and follows `previous`."""
    try:
        event_type, _, label, _, blobs_at, end = _BY_TOPIC[topic]
        content_at = state.index(b"\n", HASH_SIZE) + 1
        envelope, content = state[HASH_SIZE:content_at], state[content_at:]
        erased = content[:1] == DESTROYED
        digest = content[1:] if erased else sha256(content).digest()
        if sha256(previous + label + envelope + digest).digest() != state[:HASH_SIZE]:
            raise ValueError("its hash does not match")
        if erased:
            return cast(LogEvent, event_type(point, branch, True, *orjson.loads(envelope)))
        if content[:1] != PLAIN:
            content = _inflated(content)
        data_at = content.index(b"\n", 1 + SALT_SIZE) + 1
        fields = orjson.loads(content[1 + SALT_SIZE : data_at])
        if end - blobs_at == 2:
            split = data_at + fields.pop()
            fields += (content[data_at:split], content[split:])
        elif end > blobs_at:
            fields.append(content[data_at:])
        event: LogEvent = event_type._make((point, branch, False, *orjson.loads(envelope), *fields))
    except (KeyError, ValueError, TypeError, IndexError, AttributeError, zlib.error) as error:
        detail = "its topic is unknown" if isinstance(error, KeyError) else error
        raise CorruptLog(f"The event at point {point} of branch {branch!r} is damaged: {detail}.") from error
    return event


def _inflated(content: bytes) -> bytes:
    if content[:1] != COMPRESSED:
        raise ValueError("its encoding is unknown")
    inflater = zlib.decompressobj()
    body = inflater.decompress(content[1 + SALT_SIZE :], 2 * _WORTH_COMPRESSING.stop)
    if not inflater.eof:
        raise ValueError("its compressed content is cut short, or too large")
    return content[: 1 + SALT_SIZE] + body


def destroy(state: bytes) -> bytes:
    """The state with its content replaced by that content's digest."""
    content_at = content_start(state)
    if state[content_at : content_at + 1] == DESTROYED:
        return state
    return state[:content_at] + DESTROYED + sha256(state[content_at:]).digest()
