"""What can be told from a row, and done to it, with no check of its hash. Erasure must work on damaged rows too."""

import orjson

from . import codec
from .codec import DESTROYED, HASH_SIZE, SALT_SIZE
from .conversation import EventRow
from .events import TOPICS, ContentErased, ConversationCreated

_ERASURE = TOPICS[ContentErased]


def _envelope(state: bytes) -> list[object] | None:
    """None where damage has made the envelope unreadable."""
    try:
        envelope = orjson.loads(state[HASH_SIZE : codec.content_start(state)])
    except ValueError:
        return None
    return envelope if isinstance(envelope, list) else None


def is_destroyed(state: bytes) -> bool:
    content = state.find(b"\n", HASH_SIZE) + 1
    short = len(state) == content + len(DESTROYED) + HASH_SIZE
    return short and state.startswith(DESTROYED, content) and _envelope(state) is not None


def destroyed(row: EventRow) -> EventRow:
    """As `codec.destroy`. Of a row whose parts cannot be told apart, nothing stays, and it stays damaged."""
    point, topic, state = row
    if _envelope(state) is not None and is_destroyed(blank := codec.destroy(state)):
        return point, topic, blank
    return point, topic, bytes(HASH_SIZE) + b"[]\n" + DESTROYED + bytes(HASH_SIZE)


def owner_mark(owner: str) -> bytes:
    """Bytes that are in a conversation's first row if, and only if, it has this owner."""
    event = ConversationCreated(point=1, branch="", erased=False, time=0, tenant="", id="", owner=owner)
    _, state = codec.encode(event, codec.GENESIS, bytes(SALT_SIZE))
    return state[codec.content_start(state) + len(codec.PLAIN) + SALT_SIZE :]


def tenant_and_id(first_state: bytes) -> tuple[str, str] | tuple[None, None]:
    """The names that a conversation's first row gives it."""
    match _envelope(first_state):
        case [_, tenant, id]:
            return str(tenant), str(id)
    return None, None


def is_erasure(row: EventRow) -> bool:
    return row[1] == _ERASURE


def envelope_bytes(state: bytes) -> bytes:
    return state[HASH_SIZE:].partition(b"\n")[0]


def time_of(row: EventRow) -> int:
    """It is 0 where damage has made the time unreadable."""
    envelope = _envelope(row[2])
    return envelope[0] if envelope and isinstance(envelope[0], int) else 0
