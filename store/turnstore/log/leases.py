"""The statement that renews all of a process's leases at once."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from .database import Database


class Lease(NamedTuple):
    """A turn's claim on its branch, which it had at the point `since`. Any later leaving of a turn has ended it."""

    token: str
    conversation: int
    stream: int
    since: int


# `held` has a row for each lease: its position in the list, its branch, and its `since`.
_HELD = "{leases} held {then_join} {branches} b ON b.conversation = held.conversation AND b.stream = held.stream"
_STILL_HELD = """b.status = 'live' AND NOT EXISTS (SELECT 1 FROM {events} e WHERE e.conversation = b.conversation
    AND e.stream = b.stream AND e.point > held.since AND e.topic = 'left')"""


def renew(database: Database, leases: Sequence[Lease], seconds: float) -> tuple[set[Lease], set[Lease]]:
    """Renews these leases without waiting for any one row. Returns the leases that were locked, and those ended."""
    params = {"lease": seconds, "leases": json.dumps([lease[1:] for lease in leases])}
    database.write(
        f"""UPDATE {{branches}} SET beat = {{now}}, lease = :lease WHERE (conversation, stream) IN (
            SELECT b.conversation, b.stream FROM {_HELD} WHERE {_STILL_HELD} {{unless_locked}})""",
        params,
    )
    # The answer is one row, since in a busy process each row from SQLite waits for the interpreter's lock.
    positions = "{joined}(CASE WHEN %s THEN CAST(held.position AS TEXT) END, ' ')"
    [row] = database.query(
        f"SELECT {positions % f'NOT ({_STILL_HELD})'}, {positions % 'abs({now} - b.beat) > :lease / 5'} FROM {_HELD}",
        params,
    )
    ended, silent = ({leases[int(position)] for position in (text or "").split()} for text in row)
    return silent - ended, ended
