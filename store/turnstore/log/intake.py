"""The statements that say what the derived tables have yet to take in, record what they have, and clear them."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from . import feed, ledger
from .branches import BRANCH_COLUMNS, BranchRef, BranchTip, branch_in
from .database import Database, Query, Row, SqlTransaction

# The search index and the ledger follow the catalogue, which follows the log.
Stage = Literal["listed", "indexed", "costed"]

_JOINED = "{branches} b LEFT JOIN {intake} i ON i.conversation = b.conversation AND i.stream = b.stream"
_BEHIND = {"listed": "b.stale", "indexed": "i.indexed < i.listed", "costed": "i.costed < i.listed"}
_GOAL = {"listed": "b.head", "indexed": "i.listed", "costed": "i.listed"}
# Documents bear their conversation's owner, whom the catalogue knows only once it has taken in the root.
_ROOT_LISTED = "EXISTS (SELECT 1 FROM {intake} r WHERE r.conversation = b.conversation AND r.stream = 0)"
_READY = {"listed": "", "indexed": f"AND (root.id IS NULL OR {_ROOT_LISTED})", "costed": ""}
# SQLite lets a damaged row hold a value of any type. No stage can take such a branch in, so it stays behind.
_WELL_FORMED = """(b.stream = CAST(b.stream AS BIGINT) AND b.head = CAST(b.head AS BIGINT) AND b.head > 0
    AND b.forked_at = CAST(b.forked_at AS BIGINT) AND b.id = CAST(b.id AS TEXT)
    AND (root.id IS NULL OR root.id = CAST(root.id AS TEXT)))"""
_ROOT = "LEFT JOIN {branches} root ON root.conversation = b.conversation AND root.stream = 0"
_BACKLOG = {
    "listed": f"SELECT b.conversation, b.stream, b.head, coalesce(i.listed, 0) FROM {_JOINED} "
    "WHERE b.tenant = :tenant AND b.stale AND b.conversation = CAST(b.conversation AS BIGINT)",
    "indexed": "SELECT conversation, stream, listed, indexed FROM {intake} WHERE tenant = :tenant AND indexed < listed",
    "costed": "SELECT conversation, stream, listed, costed FROM {intake} WHERE tenant = :tenant AND costed < listed",
}

_ADVANCE = "ON CONFLICT (conversation, stream) DO UPDATE SET %s = excluded.%s"
# A locked row is being written, so it may as well stay stale. To wait for it could deadlock with an erasure.
_MARK_FRESH = f"""UPDATE {{branches}} SET stale = FALSE WHERE conversation {{in_shard}} AND (conversation, stream) IN (
    SELECT b.conversation, b.stream FROM {_JOINED} AND i.conversation {{in_shard}}
    WHERE b.conversation {{among}} AND b.stale AND b.head = i.listed {{unless_locked}})"""
_COUNT = "INSERT INTO {clearings} AS c %s ON CONFLICT (tenant) DO UPDATE SET times = c.times + 1"


class Lag(NamedTuple):
    """A branch that a stage has taken in through `done`, and is to take in through `through`."""

    ref: BranchRef
    tip: BranchTip
    done: int
    through: int
    owner: str | None  # It is as the catalogue stores it, and so may be encrypted.

    @property
    def key(self) -> tuple[int, int]:
        return self.ref.conversation, self.ref.stream


def backlog(database: Database, stage: Stage, tenant: str) -> list[Row]:
    """Lists the tenant's branches that are behind: each one's keys, the point to reach and the point reached."""
    return database.query(_BACKLOG[stage], {"tenant": tenant})


def clearings(database: Database, stage: Stage, tenant: str) -> list[Row]:
    """Gives a value that changes whenever this stage's rows are cleared, to be made again."""
    sql = "SELECT tenant, times FROM {clearings} WHERE tenant IN (:tenant, :shared) ORDER BY tenant"
    return database.query(sql, {"tenant": tenant, "shared": "" if stage == "indexed" else tenant})


def lags(database: Database, stage: Stage, conversations: Iterable[int]) -> list[Lag]:
    """The branches of these conversations that are behind, each root before its forks."""
    rows = database.query(
        f"""SELECT {BRANCH_COLUMNS}, coalesce(i.{stage}, 0), {_GOAL[stage]}, nullif(c.owner, '')
        FROM {_JOINED} {_ROOT}
        LEFT JOIN {{catalogue}} c ON c.conversation = b.conversation
        WHERE b.conversation {{among}} AND {_BEHIND[stage]} {_READY[stage]} AND {_WELL_FORMED}
        ORDER BY b.conversation, b.stream""",
        database.dialect.among(conversations),
    )
    return [Lag(*branch_in(row), *row[-3:]) for row in rows]


def malformed(query: Query, tenant: str) -> list[Row]:
    """The conversation's key and id, and the branch's id, of each branch that is behind because its row is damaged."""
    sql = f"""SELECT b.conversation, coalesce(root.id, b.id), b.id FROM {{branches}} b {_ROOT}
        WHERE b.tenant = :tenant AND b.stale AND b.conversation = CAST(b.conversation AS BIGINT)
        AND NOT {_WELL_FORMED}"""
    return query(sql, {"tenant": tenant})


def claim(transaction: SqlTransaction, stage: Stage, read: Sequence[Lag]) -> set[tuple[int, int]]:
    """Records these stretches as taken in, less those that another intake or an erasure has overtaken."""
    dialect = transaction.dialect
    dialect.lock_derived(transaction, "CAST(:tenant AS TEXT)", {"tenant": read[0].ref.tenant}, shared=False)
    conversations = dialect.among(lag.ref.conversation for lag in read)
    rows = transaction.execute(
        f"""SELECT b.conversation, b.stream, b.epoch, coalesce(i.{stage}, 0), coalesce({_GOAL[stage]}, 0)
        FROM {_JOINED} WHERE b.conversation {{among}} AND {_BEHIND[stage]}""",
        conversations,
    )
    goals = {tuple(row[:4]): row[4] for row in rows}
    won = [lag for lag in read if lag.through <= goals.get((*lag.key, lag.tip.epoch, lag.done), -1)]
    advanced: list[Row] = [(*lag.key, lag.ref.tenant, lag.through, lag.through * (stage == "indexed")) for lag in won]
    table = "{intake} (conversation, stream, tenant, listed, indexed)"  # These are all the columns of format 1.
    if stage == "costed":
        table, advanced = "{intake}", [(*row, lag.through) for row, lag in zip(advanced, won, strict=True)]
    dialect.insert(transaction, table, advanced, _ADVANCE % (stage, stage))
    if stage == "listed":
        for shard in dialect.by_shard(transaction.execute, {lag.ref.conversation for lag in read}):
            transaction.execute(_MARK_FRESH, dialect.among(shard))
        feed.note(transaction, read[0].ref.tenant, (lag.ref.conversation for lag in read))
    return {lag.key for lag in won}


def forget_tenant(database: Database, tenant: str) -> None:
    ledger.forget_tenant(database, tenant)
    roots = database.query("SELECT DISTINCT conversation FROM {branches} WHERE tenant = :tenant", {"tenant": tenant})
    for (conversation,) in roots:
        with database.transaction(durable=False) as transaction:
            clear(transaction, conversation)


def clear(transaction: SqlTransaction, conversation: int) -> None:
    """Removes all that was derived from a conversation, and marks its branches to be taken in again."""
    params = {"conversation": conversation}
    tenant = "(SELECT tenant FROM {branches} WHERE conversation = :conversation AND stream = 0)"
    transaction.dialect.lock_derived(transaction, tenant, params, shared=True)
    transaction.execute("UPDATE {branches} SET stale = TRUE WHERE conversation = :conversation", params)
    if transaction.dialect.index.forget(transaction, conversation):
        transaction.execute(_COUNT % "VALUES ('', 1)")
    for table in ("{snapshots}", "{milestones}", "{intake}", "{catalogue}", "{labels}"):
        transaction.execute(f"DELETE FROM {table} WHERE conversation = :conversation", params)
    ledger.forget(transaction, conversation)
    surviving = "SELECT DISTINCT tenant, 1 FROM {branches} WHERE conversation = :conversation AND status = 'live'"
    transaction.execute(_COUNT % surviving, params)
