"""The search index: FTS5 on SQLite, a tsvector on PostgreSQL.

Both are given terms that are already cut, folded and hashed, so both find the same messages and neither holds text.
"""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple, Protocol

from .database import Database, Row, Transaction


class IndexedMessage(NamedTuple):
    """A message. `terms` are distinct, of eight characters each and parted by spaces; `scopes` are further terms."""

    conversation: int
    stream: int
    point: int
    time: int
    tie: int
    terms: str
    scopes: str


class SearchPosition(NamedTuple):
    """A document's place in the order of results."""

    time: int
    tie: int
    point: int


class Engine(Protocol):
    def add(self, transaction: Transaction, documents: Sequence[IndexedMessage]) -> None: ...

    def forget(self, transaction: Transaction, conversation: int) -> bool:
        """True if other conversations' documents had to go too."""

    def matching(self, database: Database, terms: Sequence[str]) -> tuple[str, dict[str, str | int]] | None:
        """A statement, with its parameters, for the `_COLUMNS` of the documents that hold every term."""


_COLUMNS = "time, tie, point, conversation, stream"
_BY_CONVERSATION = "CREATE INDEX IF NOT EXISTS turnstore_documents_conversation ON {documents} (conversation)"


class Fts5:
    """A row that is deleted from FTS5 lingers in its segments. So the index is in shards, and erasure empties one.

    The next search fills it again from the log. The first search makes the shards, so they cost others nothing.
    """

    SHARDS = 16  # a power of two
    tables = (
        """CREATE TABLE IF NOT EXISTS {documents} (
            id INTEGER PRIMARY KEY, conversation BIGINT NOT NULL, stream BIGINT NOT NULL, point BIGINT NOT NULL,
            time BIGINT NOT NULL, tie BIGINT NOT NULL)""",
        _BY_CONVERSATION,
    )
    _NAMES = tuple(f"{{terms_{shard}}}" for shard in range(SHARDS))
    _MADE = "SELECT 1 FROM sqlite_master WHERE name = '{terms_0}'"
    _MATCHES = " UNION ALL ".join(f"SELECT rowid FROM {name} WHERE {name} MATCH :terms" for name in _NAMES)

    def add(self, transaction: Transaction, documents: Sequence[IndexedMessage]) -> None:
        if not transaction.execute(self._MADE):
            for name in self._NAMES:
                options = "content = '', columnsize = 0, detail = none, tokenize = ascii"
                transaction.execute(f"CREATE VIRTUAL TABLE {name} USING fts5(terms, {options})")
        [(last,)] = transaction.execute("SELECT coalesce(max(id), 0) FROM {documents}")
        ordered = sorted(documents, key=lambda document: document.conversation % self.SHARDS)
        rows = [{**document._asdict(), "id": id} for id, document in enumerate(ordered, last + 1)]
        transaction.execute_many(
            "INSERT INTO {documents} VALUES (:id, :conversation, :stream, :point, :time, :tie)", rows
        )
        for name, own in groupby(rows, lambda row: self._NAMES[row["conversation"] % self.SHARDS]):
            transaction.execute_many(f"INSERT INTO {name} (rowid, terms) VALUES (:id, :terms || ' ' || :scopes)", own)

    def forget(self, transaction: Transaction, conversation: int) -> bool:
        params = {"conversation": conversation, "mask": self.SHARDS - 1}
        if transaction.execute("SELECT 1 FROM {documents} WHERE conversation = :conversation LIMIT 1", params):
            name = self._NAMES[conversation % self.SHARDS]
            in_shard = "conversation & :mask = :conversation & :mask"
            transaction.execute(f"INSERT INTO {name} ({name}) VALUES ('delete-all')")
            transaction.execute(f"DELETE FROM {{documents}} WHERE {in_shard}", params)
            transaction.execute(f"UPDATE {{intake}} SET indexed = 0 WHERE {in_shard}", params)
            return True
        return False

    def matching(self, database: Database, terms: Sequence[str]) -> tuple[str, dict[str, str | int]] | None:
        if not database.query(self._MADE, {}):
            return None
        return f"SELECT {_COLUMNS} FROM {{documents}} WHERE id IN ({self._MATCHES})", {"terms": " ".join(terms)}


class Tsvector:
    """A tsvector holds at most a megabyte, so a message with more terms takes several rows, each marked as a part."""

    ROW = 9 * 100_000  # characters of terms
    tables = (
        """CREATE TABLE IF NOT EXISTS {documents} (
            conversation BIGINT NOT NULL, stream BIGINT NOT NULL, point BIGINT NOT NULL,
            time BIGINT NOT NULL, tie BIGINT NOT NULL, terms TSVECTOR NOT NULL)""",
        _BY_CONVERSATION,
        "ALTER TABLE {documents} ALTER terms SET STATISTICS 0",
        # Every search reads the whole pending list, so it is kept short.
        """CREATE INDEX IF NOT EXISTS turnstore_documents_terms ON {documents} USING GIN (terms)
            WITH (gin_pending_list_limit = 512)""",
    )
    _MATCHES = f"""SELECT {_COLUMNS} FROM {{documents}} WHERE terms @@ CAST(:either AS TSQUERY) GROUP BY {_COLUMNS}
        HAVING sum(length(terms) - length(ts_delete(terms, string_to_array(:terms, ' ')))) = :count"""

    def add(self, transaction: Transaction, documents: Sequence[IndexedMessage]) -> None:
        rows = []
        for document in documents:
            terms, *more = (document.terms[at : at + self.ROW] for at in range(0, len(document.terms), self.ROW))
            parts = [f"{terms} {document.scopes}", *more]
            rows += [(*document[:5], f"{part} part" if more else part) for part in parts]
        transaction.execute(
            """INSERT INTO {documents} SELECT * FROM unnest(
                :conversation, :stream, :point, :time, :tie, CAST(:terms AS TSVECTOR[]))""",
            dict(zip(IndexedMessage._fields, map(list, zip(*rows, strict=True)), strict=False)),
        )

    def forget(self, transaction: Transaction, conversation: int) -> bool:
        params = {"conversation": conversation}
        transaction.execute("DELETE FROM {documents} WHERE conversation = :conversation", params)
        return False

    def matching(self, database: Database, terms: Sequence[str]) -> tuple[str, dict[str, str | int]] | None:
        either = f"({' & '.join(terms)}) | (part & ({' | '.join(terms)}))"
        return self._MATCHES, {"either": either, "terms": " ".join(terms), "count": len(terms)}


ENGINES: dict[str, Engine] = {"sqlite": Fts5(), "postgres": Tsvector()}


def candidates(database: Database, terms: Sequence[str], before: SearchPosition, limit: int) -> list[Row]:
    """The newest documents that hold every term: each one's place, then its branch as in SELECT_BRANCHES."""
    if (matching := ENGINES[database.kind].matching(database, terms)) is None:
        return []
    newest = "ORDER BY time DESC, tie DESC, point DESC"
    return database.query(
        f"""SELECT time, tie, point, b.tenant, b.id, root.id, b.conversation, b.stream, b.parent, b.forked_at,
            b.head, b.hash, b.epoch, b.status
        FROM (SELECT * FROM ({matching[0]}) m WHERE (time, tie, point) < (:time, :tie, :point) {newest} LIMIT :limit) d
        LEFT JOIN {{branches}} b ON b.conversation = d.conversation AND b.stream = d.stream
        LEFT JOIN {{branches}} root ON root.conversation = d.conversation AND root.stream = 0 {newest}""",
        {**matching[1], **before._asdict(), "limit": limit},
    )
