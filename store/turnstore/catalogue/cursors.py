"""Cursors: a place in an order that is the same on either database, and after a rebuild."""

import re
from collections.abc import Sequence
from hashlib import sha256

from turnstore_projections.errors import InvalidInput

END = 2**63 - 1


def tie_of(id: str) -> int:
    """Gives a number that orders branches whose times are equal. The databases' own orders of text would differ."""
    return int.from_bytes(sha256(id.encode()).digest()[:6])


def write_cursor(place: Sequence[int]) -> str:
    return "_".join(map(str, place))


def read_cursor(cursor: str | None, length: int) -> tuple[int, ...]:
    if cursor is None:
        return (END,) * length
    if not isinstance(cursor, str) or not re.fullmatch("_".join(["-?[0-9]{1,18}"] * length), cursor):
        raise InvalidInput(f"The cursor {cursor!r:.60} is not from this query.", "Pass the last page's `cursor`.")
    return tuple(map(int, cursor.split("_")))
