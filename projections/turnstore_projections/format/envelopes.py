"""What the first bytes of a row tell, with no key and no check of its hash. They give a conversation's shape alone."""

from typing import Any

import orjson

from ..errors import CorruptLog
from .codec import HASH_SIZE, content_start
from .events import BranchForked

ENVELOPE_AT = HASH_SIZE + 1  # SQL counts bytes from 1.
KIND_WITHIN = 64  # A message's kind lies within so many bytes of its envelope.
LONGEST_OPENING = HASH_SIZE + 4200  # These bytes hold the envelope of a branch's first event, whatever its ids.

# An envelope has one of these if a person, a tool or the model said the message.
SAID = {"whole": b',"message",', "partial": b',"partial",'}

_HELPER = BranchForked._fields.index("helper") - BranchForked._fields.index("time")


def time_in(start: bytes) -> int:
    time = start[HASH_SIZE + 1 :].partition(b",")[0]
    if not time.removeprefix(b"-").isdigit():
        raise _damaged()
    return int(time)


def rewound_to(start: bytes) -> int:
    match _envelope(start):
        case [_, int(to)]:
            return to
    raise _damaged()


def opens_helper(start: bytes) -> bool:
    """Whether a fork's first row makes it a helper."""
    return _envelope(start)[_HELPER:] == [True]


def _envelope(start: bytes) -> list[Any]:
    """It is empty where damage has made it unreadable."""
    try:
        return list(orjson.loads(start[HASH_SIZE : content_start(start)]))
    except (ValueError, TypeError):
        return []


def _damaged() -> CorruptLog:
    return CorruptLog("An event of the conversation is damaged.")
