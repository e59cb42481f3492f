"""The statements by which erasure and restore change a whole conversation, inside one transaction."""

from collections.abc import Iterable, Iterator

from eventsourcing.persistence import IntegrityError

from turnstore_projections.format.codec import HASH_SIZE
from turnstore_projections.format.contents import names_in
from turnstore_projections.format.conversation import BranchRecord, EventRow
from turnstore_projections.format.tombstones import TombstoneRecord

from . import blobs, clues, feed, idempotency, intake, tombstones
from .branches import INSERT_BRANCH, TAKE_ID, THIS_BRANCH, BranchRef, Log
from .conversations import PAGE, StoredConversation
from .database import Params, SqlTransaction

_BYTES_A_BATCH = 4 * 1024 * 1024
# As an UPDATE it would be a join, which PostgreSQL plans badly for a table whose statistics are out of date.
_IN_PLACE = "ON CONFLICT (conversation, stream, point) DO UPDATE SET state = excluded.state"


def lock(log: Log, transaction: SqlTransaction, key: int) -> StoredConversation | None:
    """The conversation, which from now on nobody else can extend or fork.

    A fork that was under way holds its parent's row, and its own row shows only to a later statement. Hence the loop.
    """
    sql = "SELECT stream FROM {branches} WHERE conversation = :conversation ORDER BY stream {for_update}"
    while True:
        locked = transaction.execute(sql, {"conversation": key})
        conversation = StoredConversation.read(log, key, transaction.execute)
        if conversation is None or len(conversation.records) == len(locked):
            return conversation


def insert(transaction: SqlTransaction, stream: Params, rows: Iterable[EventRow], on_conflict: str = "") -> None:
    keys = stream["conversation"], stream["stream"]
    for batch in _batches(rows):
        transaction.dialect.insert(transaction, "{events}", [(*keys, *row) for row in batch], on_conflict)


def overwrite(transaction: SqlTransaction, stream: Params, rows: Iterable[EventRow]) -> None:
    """The transaction must come from `Database.erasing`."""
    insert(transaction, stream, rows, _IN_PLACE)


def last_row(transaction: SqlTransaction, stream: Params) -> tuple[int, bytes]:
    """The point and hash of the stream's last row, whatever its branch's record says."""
    sql = f"""SELECT CAST(point AS BIGINT), substr(CAST(state AS {{bytes}}), 1, {HASH_SIZE}) FROM {{events}}
        WHERE {THIS_BRANCH} ORDER BY point DESC LIMIT 1"""
    rows = transaction.execute(sql, stream)
    return (rows[0][0], rows[0][1] or b"") if rows else (0, b"")


def add_branch(transaction: SqlTransaction, ref: BranchRef, record: BranchRecord, epoch: int) -> None:
    """Raises eventsourcing's IntegrityError if its id is taken."""
    params = {**record._asdict(), **ref.columns, "epoch": epoch}
    if not transaction.execute(f"{TAKE_ID} RETURNING 1", params):
        raise IntegrityError("the id is taken")
    transaction.execute(INSERT_BRANCH, params)


def move_branch(transaction: SqlTransaction, stream: Params, record: BranchRecord) -> None:
    transaction.execute(
        f"UPDATE {{branches}} SET head = :head, hash = :hash, status = :status, stale = TRUE WHERE {THIS_BRANCH}",
        {**stream, "head": record.head, "hash": record.hash, "status": record.status},
    )


def invalidate(log: Log, transaction: SqlTransaction, key: int) -> None:
    """Voids every copy of the conversation: the caches of all processes, writes under way, and the derived tables.

    Call it once the rows have been destroyed, since it also releases the blobs that only they named.
    """
    transaction.execute(
        "UPDATE {branches} SET epoch = epoch + 1 WHERE conversation = :conversation", {"conversation": key}
    )
    intake.clear(transaction, key)
    idempotency.forget(transaction, key)
    clues.forget(transaction, key)
    unnamed = blobs.used_by(transaction.execute, key)
    if unnamed and (conversation := StoredConversation.read(log, key, transaction.execute)):
        states = (state for branch in conversation.records for _, _, state in conversation.rows(branch))
        while unnamed and (state := next(states, None)) is not None:
            unnamed.difference_update(names_in(state))
    blobs.release(transaction, key, unnamed)
    log.blob_cache.clear()


def bury(log: Log, transaction: SqlTransaction, key: int, tombstone: TombstoneRecord) -> None:
    """Puts a tombstone in the place of all that a locked conversation has in any table.

    The transaction must come from `Database.erasing`. Call `Keyring.destroy_doomed` once it has committed.
    """
    params = {"conversation": key}
    transaction.execute("DELETE FROM {events} WHERE conversation = :conversation", params)
    transaction.execute("UPDATE {branches} SET status = 'erased' WHERE conversation = :conversation", params)
    invalidate(log, transaction, key)
    transaction.execute("DELETE FROM {branches} WHERE conversation = :conversation", params)
    add_tombstone(transaction, key, tombstone)
    log.keyring.doom(transaction, key)


def add_tombstone(transaction: SqlTransaction, key: int, tombstone: TombstoneRecord) -> None:
    """Stores it, and tells the tenant's feed."""
    tombstones.add(transaction, key, tombstone)
    feed.note_burial(transaction, tombstone.tenant, key)


def _batches(rows: Iterable[EventRow]) -> Iterator[list[EventRow]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row[2])
        if len(batch) == PAGE or size > _BYTES_A_BATCH:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
