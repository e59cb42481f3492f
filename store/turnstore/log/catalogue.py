"""The statements that keep and page the list of conversations."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from .bulk import AMONG, among, insert
from .database import Database, Row, Transaction


class CatalogueRow(NamedTuple):
    conversation: int
    owner: str  # "" for none
    tally: bytes
    metadata: bytes
    updated: int
    tie: int
    labels: Iterable[bytes]


def entries(transaction: Transaction, kind: str, conversations: Iterable[int]) -> dict[int, Row]:
    """Owner, tally and metadata, by conversation."""
    sql = f"SELECT conversation, owner, tally, metadata FROM {{catalogue}} WHERE conversation {AMONG[kind]}"
    return {row[0]: row[1:] for row in transaction.execute(sql, among(kind, conversations))}


def save(transaction: Transaction, kind: str, changed: Sequence[CatalogueRow]) -> None:
    conversations = among(kind, (entry.conversation for entry in changed))
    for table in ("{catalogue}", "{labels}"):
        transaction.execute(f"DELETE FROM {table} WHERE conversation {AMONG[kind]}", conversations)
    insert(transaction, kind, "{catalogue}", [entry[:4] for entry in changed])
    labels = [(entry.conversation, label, entry.updated, entry.tie) for entry in changed for label in entry.labels]
    insert(transaction, kind, "{labels}", labels)


def latest(database: Database, labels: Sequence[bytes], since: int, before: Sequence[int], limit: int) -> list[Row]:
    """Updated, tie, owner, tally and metadata of the conversations that bear every label. Put the rarest first."""
    names = [f"label{index}" for index in range(len(labels))]
    others = f"""AND (SELECT count(*) FROM {{labels}} other WHERE other.conversation = l.conversation
        AND other.label IN (:{", :".join(names)})) = {len(names)}"""
    newest = "ORDER BY updated DESC, tie DESC"
    return database.query(
        f"""SELECT updated, tie, owner, tally, metadata FROM (
            SELECT conversation, updated, tie FROM {{labels}} l
            WHERE label = :label0 AND updated >= :since AND (updated, tie) < (:updated, :tie)
            {others if len(names) > 1 else ""} {newest} LIMIT :limit) page
        JOIN {{catalogue}} c ON c.conversation = page.conversation {newest}""",
        dict(zip(names, labels, strict=True), since=since, updated=before[0], tie=before[1], limit=limit),
    )
