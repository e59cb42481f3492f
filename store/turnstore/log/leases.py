"""The statement that renews all of a process's leases at once, or on Citus all that share a shard."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from turnstore_projections.errors import StoreUnavailable

from .database import Database


class Lease(NamedTuple):
    """A turn's claim on its branch, which it had at the point `since`. Any later leaving of a turn has ended it."""

    token: str
    conversation: int
    stream: int
    since: int


# `held` has a row for each lease: its position in the list, its branch, and its `since`.
_HELD = """{leases} held {then_join} {branches} b
    ON b.conversation = held.conversation AND b.stream = held.stream AND b.conversation {in_shard}"""
_STILL_HELD = """b.status = 'live' AND NOT EXISTS (SELECT 1 FROM {events} e WHERE e.conversation = b.conversation
    AND e.conversation {in_shard} AND e.stream = b.stream AND e.point > held.since AND e.topic = 'left')"""


def renew(database: Database, leases: Sequence[Lease], seconds: float) -> tuple[set[Lease], set[Lease]]:
    """Renews these leases without waiting for any one row. Returns the leases that were locked, and those ended."""
    shards = database.dialect.by_shard(database.query, {lease.conversation for lease in leases})
    locked, ended = set[Lease](), set[Lease]()
    for shard in map(set, shards):
        own = [lease for lease in leases if lease.conversation in shard]
        try:
            own_locked, own_ended = _renew_together(database, own, seconds)
        except StoreUnavailable:
            if len(shards) == 1:
                raise
            own_locked, own_ended = (
                set(own),
                set(),
            )  # A worker that is down must not cost the others' turns their leases.
        locked |= own_locked
        ended |= own_ended
    return locked, ended


def _renew_together(database: Database, leases: Sequence[Lease], seconds: float) -> tuple[set[Lease], set[Lease]]:
    params = {"lease": seconds, "leases": json.dumps([lease[1:] for lease in leases])}
    params.update(database.dialect.among(lease.conversation for lease in leases))
    database.write(
        f"""UPDATE {{branches}} SET beat = {{now}}, lease = :lease
        WHERE conversation {{in_shard}} AND (conversation, stream) IN (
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
