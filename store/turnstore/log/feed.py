"""The statements that number a tenant's events for its feed, and read them back. The tables hold only integers.

Whatever writes here must hold the tenant's lock on the derived tables. No statement joins the tables that are keyed by
tenant to those that are keyed by conversation, so that they may lie on different servers.
"""

import secrets
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

from turnstore_projections.errors import CorruptLog

from .branches import BRANCH_COLUMNS, BranchRef, BranchTip, branch_in
from .database import UNLESS_PRESENT, Database, Query, Row, SqlTransaction

_BEHIND = """SELECT b.conversation, b.stream, coalesce(r.point, b.forked_at) + 1, b.head
    FROM {branches} b LEFT JOIN {feed_reach} r ON r.conversation = b.conversation AND r.stream = b.stream
    WHERE b.conversation {among} AND b.tenant = :tenant AND b.head > coalesce(r.point, b.forked_at)
    ORDER BY b.conversation, b.forked_at, b.stream"""

_ADVANCE = """UPDATE {feeds} SET position = :position WHERE tenant = :tenant
    AND NOT EXISTS (SELECT 1 FROM {feed_runs} r WHERE r.tenant = :tenant AND r.position > :after) RETURNING 1"""

# One statement reads the branch and its rows, so that an erasure cannot come between the two.
_OUTLINE = f"""SELECT {BRANCH_COLUMNS}, e.point, e.topic, length(e.state)
    FROM {{branches}} b LEFT JOIN {{branches}} root ON root.conversation = b.conversation AND root.stream = 0
    LEFT JOIN {{events}} e ON e.conversation = b.conversation AND e.stream = b.stream
        AND e.point BETWEEN :first AND :last
    WHERE b.conversation = :conversation AND b.stream = :stream AND b.tenant = :tenant"""


class FeedRow(NamedTuple):
    """A tenant's feed. `position` is the last that it gave out, and it has `begun` once all older data is due."""

    id: int
    position: int
    begun: bool


class DueRow(NamedTuple):
    """A conversation that may have events to number or, if it is `buried`, a tombstone."""

    conversation: int
    buried: bool


class Run(NamedTuple):
    """A branch's points from `first` to `last`, which took the positions that end at `position`.

    A tombstone is a run of the one point 0. `nonce` is random, and tells this run from any that took its place.
    """

    position: int
    conversation: int
    stream: int
    first: int
    last: int
    nonce: int

    @property
    def is_tombstone(self) -> bool:
        return self.last == 0

    def position_of(self, point: int) -> int:
        return self.position - (self.last - point)

    def point_at(self, position: int) -> int:
        return self.last - (self.position - position)


class BranchOutline(NamedTuple):
    """A branch, with the topic and the stored size of each of its rows in some range of points."""

    ref: BranchRef
    tip: BranchTip
    rows: dict[int, tuple[str, int]]


R = TypeVar("R", FeedRow, DueRow, Run)


def _damaged() -> CorruptLog:
    return CorruptLog("The feed is damaged.", "Run `turnstore rebuild --feed`, and start its followers afresh.")


def _checked(kind: type[R], row: Row) -> R:
    if not all(isinstance(value, int) for value in row):
        raise _damaged()
    return kind(*row)


def find(query: Query, tenant: str, *, for_update: bool = False) -> FeedRow | None:
    """On Citus, `for_update` waits for a commit that a worker's crash has delayed past the end of its sender's lock."""
    sql = "SELECT id, position, begun FROM {feeds} f WHERE tenant = :tenant" + " {for_update}" * for_update
    rows = query(sql, {"tenant": tenant})
    return _checked(FeedRow, rows[0]) if rows else None


def lock(transaction: SqlTransaction, tenant: str, *, shared: bool = False) -> None:
    transaction.dialect.lock_derived(transaction, "CAST(:tenant AS TEXT)", {"tenant": tenant}, shared=shared)


def create(transaction: SqlTransaction, tenant: str) -> None:
    """From this moment on, the catalogue's catch-up and erasures note what is due."""
    sql = f"INSERT INTO {{feeds}} VALUES (:tenant, :id, 0, FALSE) {UNLESS_PRESENT}"
    transaction.execute(sql, {"tenant": tenant, "id": secrets.randbits(32)})


def known_conversations(database: Database, tenant: str) -> list[DueRow]:
    """Each conversation that the tenant has or has had."""
    live = database.query("SELECT DISTINCT conversation FROM {branches} WHERE tenant = :tenant", {"tenant": tenant})
    buried = database.query("SELECT conversation FROM {tombstones} t WHERE tenant = :tenant", {"tenant": tenant})
    return [*(DueRow(key, True) for (key,) in buried), *(DueRow(key, False) for (key,) in live)]


def make_due(transaction: SqlTransaction, tenant: str, conversations: Iterable[DueRow]) -> None:
    rows = [(key, tenant, buried) for key, buried in conversations]
    transaction.dialect.insert(transaction, "{feed_due}", rows, UNLESS_PRESENT)


def mark_begun(transaction: SqlTransaction, tenant: str, id: int) -> None:
    sql = "UPDATE {feeds} SET begun = TRUE WHERE tenant = :tenant AND id = :id"
    transaction.execute(sql, {"tenant": tenant, "id": id})


def _is_followed(transaction: SqlTransaction, tenant: str) -> bool:
    """It reads no column, so that a damaged feed can stop no erasure."""
    return bool(transaction.execute("SELECT 1 FROM {feeds} f WHERE tenant = :tenant", {"tenant": tenant}))


def note(transaction: SqlTransaction, tenant: str, conversations: Iterable[int]) -> None:
    """Call it wherever branches stop being stale, since nothing else would then say that they have new events."""
    if _is_followed(transaction, tenant):
        make_due(transaction, tenant, (DueRow(key, False) for key in set(conversations)))


def note_burial(transaction: SqlTransaction, tenant: str, conversation: int) -> None:
    """Call it wherever a tombstone is stored. The conversation's runs go, and its tombstone becomes due."""
    lock(transaction, tenant, shared=True)
    if _is_followed(transaction, tenant):
        params = {"tenant": tenant, "conversation": conversation}
        transaction.execute("DELETE FROM {feed_runs} WHERE tenant = :tenant AND conversation = :conversation", params)
        for table in ("{feed_reach}", "{feed_due}"):
            transaction.execute(f"DELETE FROM {table} WHERE conversation = :conversation", params)
        make_due(transaction, tenant, [DueRow(conversation, True)])


def due(query: Query, tenant: str, limit: int) -> list[DueRow]:
    """Tombstones come first, ahead of any conversation that uses their id again."""
    sql = "SELECT conversation, buried FROM {feed_due} d WHERE tenant = :tenant ORDER BY buried DESC LIMIT :limit"
    return [_checked(DueRow, row) for row in query(sql, {"tenant": tenant, "limit": limit})]


def number(transaction: SqlTransaction, tenant: str, after: int, conversations: Sequence[DueRow]) -> None:
    """Gives the positions that follow `after` to all that is new in these conversations."""
    dialect = transaction.dialect
    among = {"tenant": tenant, **dialect.among(key for key, _ in conversations)}
    transaction.execute("DELETE FROM {feed_due} WHERE conversation {among}", among)
    behind = transaction.execute(_BEHIND, among)
    reached = [(conversation, stream, last) for conversation, stream, _, last in behind]
    # On Citus this write also makes each worker flush the events that are being numbered.
    dialect.insert(
        transaction, "{feed_reach}", reached, "ON CONFLICT (conversation, stream) DO UPDATE SET point = excluded.point"
    )
    tombstones = [(key, 0, 0, 0) for key in _unannounced(transaction, tenant, conversations)]
    runs, position, nonce = [], after, secrets.randbits(32)
    for conversation, stream, first, last in (*tombstones, *behind):
        position += last - first + 1
        runs.append((tenant, *Run(position, conversation, stream, first, last, nonce)))
    if not transaction.execute(_ADVANCE, {"tenant": tenant, "after": after, "position": position}):
        raise _damaged()
    dialect.insert(transaction, "{feed_runs}", runs)


def _unannounced(transaction: SqlTransaction, tenant: str, conversations: Sequence[DueRow]) -> list[int]:
    """A tombstone may come due twice, if it was stored while the feed was beginning."""
    if not (buried := {key for key, is_buried in conversations if is_buried}):
        return []
    sql = "SELECT conversation FROM {feed_runs} WHERE tenant = :tenant AND conversation {among} AND last_point = 0"
    announced = transaction.execute(sql, {"tenant": tenant, **transaction.dialect.among(buried)})
    return sorted(buried - {key for (key,) in announced})


def runs(database: Database, tenant: str, start: int, limit: int) -> list[Run]:
    """The runs that hold the position `start` or any after it, in order."""
    sql = """SELECT position, conversation, stream, first_point, last_point, nonce FROM {feed_runs} r
        WHERE tenant = :tenant AND position >= :start ORDER BY position LIMIT :limit"""
    found = [_checked(Run, row) for row in database.query(sql, {"tenant": tenant, "start": start, "limit": limit})]
    if not all(1 <= run.first <= run.last or run.first == run.last == 0 for run in found):
        raise _damaged()
    return found


def outline(database: Database, tenant: str, run: Run, first: int, last: int) -> BranchOutline | None:
    """None if the run's conversation has been erased since the run was read."""
    params = {"tenant": tenant, "conversation": run.conversation, "stream": run.stream, "first": first, "last": last}
    rows = database.query(_OUTLINE, params)
    return BranchOutline(*branch_in(rows[0]), {row[-3]: (row[-2], row[-1]) for row in rows}) if rows else None


def drop(transaction: SqlTransaction, tenant: str) -> None:
    """Leaves the tenant as if it had never read its feed."""
    own = "SELECT conversation FROM {branches} WHERE tenant = :tenant"
    for table in ("{feed_reach}", "{feed_due}"):
        transaction.execute(f"DELETE FROM {table} WHERE conversation IN ({own})", {"tenant": tenant})
    for table in ("{feed_due}", "{feed_runs}", "{feeds}"):
        transaction.execute(f"DELETE FROM {table} WHERE tenant = :tenant", {"tenant": tenant})
