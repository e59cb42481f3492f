"""The statements that keep and page the list of conversations, and that page the search index."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .branches import BRANCH_COLUMNS
from .database import Database, Row, SqlTransaction


class CatalogueRow(NamedTuple):
    conversation: int
    owner: str  # "" for none
    tally: bytes
    metadata: bytes
    updated: int
    tie: int
    labels: Iterable[bytes]


class SearchPosition(NamedTuple):
    """A document's place in the order of results."""

    time: int
    tie: int
    point: int


def entries(transaction: SqlTransaction, conversations: Iterable[int]) -> dict[int, Row]:
    """Owner, tally and metadata, by conversation."""
    sql = "SELECT conversation, owner, tally, metadata FROM {catalogue} WHERE conversation {among}"
    return {row[0]: row[1:] for row in transaction.execute(sql, transaction.dialect.among(conversations))}


def save(transaction: SqlTransaction, changed: Sequence[CatalogueRow]) -> None:
    conversations = transaction.dialect.among(entry.conversation for entry in changed)
    for table in ("{catalogue}", "{labels}"):
        transaction.execute(f"DELETE FROM {table} WHERE conversation {{among}}", conversations)
    transaction.dialect.insert(transaction, "{catalogue}", [entry[:4] for entry in changed])
    labels = [(entry.conversation, label, entry.updated, entry.tie) for entry in changed for label in entry.labels]
    transaction.dialect.insert(transaction, "{labels}", labels)


def latest(database: Database, labels: Sequence[bytes], since: int, before: Sequence[int], limit: int) -> list[Row]:
    """Updated, tie, key, owner, tally and metadata of the conversations that bear every label. Put the rarest first."""
    names = [f"label{index}" for index in range(len(labels))]
    others = f"""AND (SELECT count(*) FROM {{labels}} other WHERE other.conversation = l.conversation
        AND other.label IN (:{", :".join(names)})) = {len(names)}"""
    newest = "ORDER BY updated DESC, tie DESC"
    return database.query(
        f"""SELECT updated, tie, c.conversation, owner, tally, metadata FROM (
            SELECT conversation, updated, tie FROM {{labels}} l
            WHERE label = :label0 AND updated >= :since AND (updated, tie) < (:updated, :tie)
            {others if len(names) > 1 else ""} {newest} LIMIT :limit) page
        JOIN {{catalogue}} c ON c.conversation = page.conversation {newest}""",
        dict(zip(names, labels, strict=True), since=since, updated=before[0], tie=before[1], limit=limit),
    )


def candidates(database: Database, terms: Sequence[str], before: SearchPosition, limit: int) -> list[Row]:
    """The newest documents that hold every term: each one's place, then its branch for `branch_in`."""
    if (matching := database.dialect.index.matching(database, terms)) is None:
        return []
    newest = "ORDER BY time DESC, tie DESC, point DESC"
    return database.query(
        f"""SELECT time, tie, point, {BRANCH_COLUMNS}
        FROM (SELECT * FROM ({matching[0]}) m WHERE (time, tie, point) < (:time, :tie, :point) {newest} LIMIT :limit) d
        LEFT JOIN {{branches}} b ON b.conversation = d.conversation AND b.stream = d.stream
        LEFT JOIN {{branches}} root ON root.conversation = d.conversation AND root.stream = 0 {newest}""",
        {**matching[1], **before._asdict(), "limit": limit},
    )
