"""The statements by which erasure and restore change a whole conversation, inside one transaction."""

from collections.abc import Iterable, Iterator

from turnstore_projections.format import conversation
from turnstore_projections.format.conversation import BranchRecord

from . import derived
from .branches import BranchRef
from .conversations import PAGE, StoredConversation
from .database import Params, Transaction

_BYTES_A_BATCH = 4 * 1024 * 1024
_THIS_STREAM = "conversation = :conversation AND stream = :stream"
_INTO = "INSERT INTO {events} (conversation, stream, point, topic, state)"
_INSERT = {
    "sqlite": f"{_INTO} VALUES (:conversation, :stream, :point, :topic, :state)",
    "postgres": f"{_INTO} SELECT :conversation, :stream, * FROM unnest(:points, :topics, :states)",
}
# As an UPDATE it would be a join, which PostgreSQL plans badly for a table whose statistics are out of date.
_IN_PLACE = "ON CONFLICT (conversation, stream, point) DO UPDATE SET state = excluded.state"


def lock(transaction: Transaction, key: int) -> StoredConversation | None:
    """The conversation, which from now on nobody else can extend or fork.

    A fork that was under way holds its parent's row, and its own row shows only to a later statement. Hence the loop.
    """
    sql = "SELECT stream FROM {branches} WHERE conversation = :conversation ORDER BY stream {for_update}"
    while True:
        locked = transaction.execute(sql, {"conversation": key})
        conversation = StoredConversation.read(transaction.execute, key)
        if conversation is None or len(conversation.records) == len(locked):
            return conversation


def insert(transaction: Transaction, kind: str, stream: Params, rows: Iterable[conversation.Row]) -> None:
    _write(transaction, kind, _INSERT[kind], stream, rows)


def overwrite(transaction: Transaction, kind: str, stream: Params, rows: Iterable[conversation.Row]) -> None:
    _write(transaction, kind, f"{_INSERT[kind]} {_IN_PLACE}", stream, rows)


def _write(transaction: Transaction, kind: str, sql: str, stream: Params, rows: Iterable[conversation.Row]) -> None:
    for batch in _batches(rows):
        if kind == "postgres":  # as arrays, or each row would cost a round trip
            points, topics, states = map(list, zip(*batch, strict=True))
            transaction.execute(sql, {**stream, "points": points, "topics": topics, "states": states})
        else:
            transaction.execute_many(sql, [{**stream, "point": p, "topic": t, "state": s} for p, t, s in batch])


def last_row(transaction: Transaction, stream: Params) -> tuple[int, bytes]:
    """The point and hash of the stream's last row, whatever its branch's record says."""
    sql = f"""SELECT CAST(point AS BIGINT), substr(CAST(state AS {{bytes}}), 1, 32) FROM {{events}}
        WHERE {_THIS_STREAM} ORDER BY point DESC LIMIT 1"""
    rows = transaction.execute(sql, stream)
    return (rows[0][0], rows[0][1] or b"") if rows else (0, b"")


def add_branch(transaction: Transaction, ref: BranchRef, record: BranchRecord, epoch: int) -> None:
    transaction.execute(
        """INSERT INTO {branches} (conversation, stream, tenant, id, parent, forked_at, head, hash, epoch, status)
        VALUES (:conversation, :stream, :tenant, :id, :parent, :forked_at, :head, :hash, :epoch, :status)""",
        {**record._asdict(), **ref.key, "tenant": ref.tenant, "parent": ref.parent, "epoch": epoch},
    )


def move_branch(transaction: Transaction, stream: Params, record: BranchRecord) -> None:
    transaction.execute(
        f"UPDATE {{branches}} SET head = :head, hash = :hash, status = :status, stale = TRUE WHERE {_THIS_STREAM}",
        {**stream, "head": record.head, "hash": record.hash, "status": record.status},
    )


def invalidate(transaction: Transaction, kind: str, key: int) -> None:
    """Voids every copy of the conversation: the caches of all processes, writes under way, and the derived tables."""
    transaction.execute(
        "UPDATE {branches} SET epoch = epoch + 1 WHERE conversation = :conversation", {"conversation": key}
    )
    derived.forget(transaction, kind, key)


def _batches(rows: Iterable[conversation.Row]) -> Iterator[list[conversation.Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[2])
        if len(batch) == PAGE or size > _BYTES_A_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
