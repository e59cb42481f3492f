"""Events as stored bytes, each chained to the one before it by SHA-256.

    state   = hash, envelope, "\\n", content
    content = "p", salt, body   or   "z", salt, zlib(body)   or, once erased,   "x", digest
    body    = fields, "\\n", bytes
    hash    = SHA-256(previous hash, topic, "\\n", envelope, "\\n", digest), where digest = SHA-256(content)

The salt goes with the content, so what erasure leaves still verifies and cannot confirm a guess. Content that names
blobs or is encrypted has two more forms, which `contents` knows.
"""

import zlib
from collections.abc import Callable
from hashlib import sha256
from typing import Any, NamedTuple, cast

import orjson

from ..errors import CorruptLog
from .events import TOPICS, LogEvent, MessageAdded, ProfileStored

FORMAT = 2
HASH_SIZE = 32
SALT_SIZE = 16
GENESIS = bytes(HASH_SIZE)
PLAIN, COMPRESSED, SHARING, ENCRYPTED, DESTROYED = b"p", b"z", b"s", b"e", b"x"

_WORTH_COMPRESSING = range(2048, 4 * 1024 * 1024)
_ENVELOPE = 3  # its first field's position, after those that come from the row


class FieldLayout(NamedTuple):
    """Where an event's parts lie among its fields."""

    type: Any
    topic: str
    label: bytes
    content: int
    bytes_at: int
    end: int
    defaults: tuple[Any, ...]  # These are the content's JSON fields, which a row of an earlier format may lack.

    @classmethod
    def of(cls, event_type: Any, topic: str) -> "FieldLayout":
        defaults, end = tuple(event_type._field_defaults.values()), len(event_type._fields)
        in_json = tuple(default for default in defaults if not isinstance(default, bytes))
        content = end - len(defaults)
        return cls(event_type, topic, f"{topic}\n".encode(), content, content + len(in_json), end, in_json)


_BY_TYPE = {event_type: FieldLayout.of(event_type, topic) for event_type, topic in TOPICS.items()}
_BY_TOPIC = {layout.topic: layout for layout in _BY_TYPE.values()}


def hash_of(state: bytes) -> bytes:
    """A row's own hash, which the next row follows."""
    return state[:HASH_SIZE]


def content_start(state: bytes) -> int:
    return state.index(b"\n", HASH_SIZE) + 1


def taken_apart(event: LogEvent) -> tuple[str, bytes, bytes]:
    """The event's topic, its envelope as a line, and its body."""
    _, topic, _, content_at, bytes_at, _, _ = _BY_TYPE[type(event)]
    fields: list[Any] = list(event[content_at:bytes_at])
    rest: tuple[Any, ...] = event[bytes_at:]
    if len(rest) > 1:
        fields.append(len(rest[0]))
    envelope = orjson.dumps(event[_ENVELOPE:content_at], option=orjson.OPT_APPEND_NEWLINE)
    return topic, envelope, b"".join((orjson.dumps(fields), b"\n", *rest))


def position(previous: bytes, topic: str, envelope: bytes) -> bytes:
    """All that a row's hash covers besides its content."""
    return previous + _BY_TOPIC[topic].label + envelope


def chained(previous: bytes, topic: str, envelope: bytes, content: bytes) -> bytes:
    """A row's state, which starts with its hash."""
    digest = content[1:] if content[:1] == DESTROYED else sha256(content).digest()
    return b"".join((sha256(position(previous, topic, envelope) + digest).digest(), envelope, content))


def plain_content(event: LogEvent, body: bytes, salt: bytes) -> bytes:
    if is_boilerplate(event, len(body)):
        return b"".join((COMPRESSED, salt, zlib.compress(body, 1)))
    return b"".join((PLAIN, salt, body))


def is_boilerplate(event: LogEvent, size: int) -> bool:
    """Long profiles and long responses are compressed. Messages alone stay plain: they are read far more often."""
    if size not in _WORTH_COMPRESSING:
        return False
    if type(event) is MessageAdded:
        return event.cuts is not None and size - len(event.data) in _WORTH_COMPRESSING and len(event.data) < 65536
    return type(event) is ProfileStored


def encode(event: LogEvent, previous: bytes, salt: bytes) -> tuple[str, bytes]:
    """The topic and state of a row that stands alone: it is plain, and names no blob."""
    topic, envelope, body = taken_apart(event)
    return topic, chained(previous, topic, envelope, PLAIN + salt + body)


def decode(
    point: int,
    branch: str,
    topic: str,
    state: bytes,
    previous: bytes,
    body_of: Callable[[bytes, bytes], bytes | None] | None = None,
    may_be_plain: bool = True,
) -> LogEvent:
    """The event in a row, once its hash shows that it is whole and follows `previous`.

    `body_of` is given any other form of content, with the row's `position`. If it gives None, only the envelope is
    read.
    """
    try:
        event_type, _, label, content_at, bytes_at, end, defaults = _BY_TOPIC[topic]
        start = state.index(b"\n", HASH_SIZE) + 1
        envelope, content = state[HASH_SIZE:start], state[start:]
        form, place = content[:1], previous + label + envelope
        if (
            sha256(place + (content[1:] if form == DESTROYED else sha256(content).digest())).digest()
            != state[:HASH_SIZE]
        ):
            raise ValueError("its hash does not match")
        values = [point, branch, form == DESTROYED, *orjson.loads(envelope)]
        if len(values) < content_at:  # A later format added these numbers to the envelope.
            values += [0] * (content_at - len(values))
        body: bytes | None
        if form == PLAIN and may_be_plain:
            body, start = content, 1 + SALT_SIZE
        elif form == COMPRESSED and may_be_plain:
            body, start = inflated(content[1 + SALT_SIZE :], 2 * _WORTH_COMPRESSING.stop), 0
        elif form == DESTROYED:
            body = None
        elif body_of:
            body, start = body_of(content, place), 0
        else:
            raise ValueError("its encoding is unknown")
        if body is None:
            return cast(LogEvent, event_type(*values))
        data_at = body.index(b"\n", start) + 1
        fields = orjson.loads(body[start:data_at])
        split = data_at + fields.pop() if end - bytes_at == 2 else data_at
        values += fields if len(fields) == len(defaults) else [*fields, *defaults[len(fields) :]]
        if end > bytes_at:
            values += (body[data_at:split], body[split:]) if end - bytes_at == 2 else (body[data_at:],)
        event: LogEvent = event_type._make(values)
    except (KeyError, ValueError, TypeError, IndexError, AttributeError, zlib.error) as error:
        detail = "its topic is unknown" if isinstance(error, KeyError) else error
        raise CorruptLog(f"The event at point {point} of branch {branch!r} is damaged: {detail}.") from error
    return event


def inflated(compressed: bytes, limit: int) -> bytes:
    inflater = zlib.decompressobj()
    body = inflater.decompress(compressed, limit)
    if not inflater.eof:
        raise ValueError("its compressed content is cut short, or too large")
    return body


def destroy(state: bytes) -> bytes:
    """The state with its content replaced by that content's digest."""
    content_at = content_start(state)
    if state[content_at : content_at + 1] == DESTROYED:
        return state
    return state[:content_at] + DESTROYED + sha256(state[content_at:]).digest()
