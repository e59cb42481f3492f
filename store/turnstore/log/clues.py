"""The statements that keep and look up clues, by which the recorder finds a conversation that is not named."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from .branches import BRANCH_COLUMNS, THIS_BRANCH, BranchRef, branch_in
from .database import Database, SqlTransaction

# A "session" stands for a whole conversation, and a "reply" for one reply. An "end" holds until its branch goes on.
ClueKind = Literal["session", "reply", "end"]

# Any erasure moves the head, and locking the row makes it wait. So no clue is written after its content has gone.
_ADD = f"""INSERT INTO {{clues}} SELECT conversation, stream, :kind, :point, :slot, :clue, {{now}} FROM {{branches}}
    WHERE {THIS_BRANCH} AND status = 'live' AND %s {{for_share}} ON CONFLICT DO NOTHING RETURNING 1"""
_FIND = f"""SELECT {BRANCH_COLUMNS}, c.point
    FROM (SELECT * FROM {{clues}} c WHERE clue = :clue ORDER BY made DESC LIMIT :limit) c
    JOIN {{branches}} b ON b.conversation = c.conversation AND b.stream = c.stream
    LEFT JOIN {{branches}} root ON root.conversation = b.conversation AND root.stream = 0
    WHERE b.tenant = :tenant AND b.status = 'live' ORDER BY c.made DESC"""


class Lead(NamedTuple):
    """Where a clue was left."""

    ref: BranchRef
    point: int
    is_at_head: bool


def find(database: Database, tenant: str, clue: bytes, limit: int) -> list[Lead]:
    """The latest come first."""
    rows = database.query(_FIND, {"tenant": tenant, "clue": clue, "limit": limit})
    return [Lead(branch_in(row)[0], row[-1], branch_in(row)[1].head == row[-1]) for row in rows]


def leave(database: Database, ref: BranchRef, head: int, clues: Iterable[tuple[ClueKind, bytes]]) -> None:
    """Leaves clues at a branch's head, in place of those of its earlier end. The next flush makes them durable."""
    with database.transaction(durable=False) as transaction:
        for slot, (kind, clue) in enumerate(clues):
            params = {**ref.key, "kind": kind, "point": head, "slot": slot, "clue": clue}
            transaction.execute(_ADD % "head = :point", params)
        sql = f"DELETE FROM {{clues}} WHERE {THIS_BRANCH} AND kind = 'end' AND point < :point"
        transaction.execute(sql, {**ref.key, "point": head})


def take(database: Database, lead: Lead, clue: bytes) -> bool:
    """Removes a clue. Of all who try at once, only one is told True."""
    with database.transaction(durable=False) as transaction:
        sql = f"DELETE FROM {{clues}} WHERE {THIS_BRANCH} AND kind = 'end' AND clue = :clue RETURNING 1"
        return bool(transaction.execute(sql, {**lead.ref.key, "clue": clue}))


def add_session(database: Database, root: BranchRef, clue: bytes, point: int = 0) -> bool:
    """Gives a conversation to a session, unless one has it from that point already."""
    with database.transaction(durable=False) as transaction:
        params = {**root.key, "kind": "session", "point": point, "slot": 0, "clue": clue}
        return bool(transaction.execute(_ADD % "TRUE", params))


def forget(transaction: SqlTransaction, conversation: int) -> None:
    """A session's clue was made from no message, so it stays for as long as its conversation does."""
    alive = "SELECT 1 FROM {branches} WHERE conversation = :conversation AND stream = 0 AND status = 'live'"
    sql = f"DELETE FROM {{clues}} WHERE conversation = :conversation AND (kind <> 'session' OR NOT EXISTS ({alive}))"
    transaction.execute(sql, {"conversation": conversation})
