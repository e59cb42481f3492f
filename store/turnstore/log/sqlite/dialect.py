"""SQLite's own SQL, and its search index."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import ClassVar

from ..database import Database, Dialect, IndexedMessage, Params, Row, SqlTransaction

_BRANCH_COLUMNS = "conversation, stream, tenant, id, parent, forked_at, head, hash, epoch, status, beat, lease, stale"

# Setting the column in every append would rewrite its index, and cost each commit another page.
_MARK_STALE = """CREATE TRIGGER turnstore_mark_stale AFTER UPDATE OF head ON {%(table)s}
    WHEN NOT new.stale BEGIN
        UPDATE {%(table)s} SET stale = TRUE WHERE conversation = new.conversation AND stream = new.stream;
    END"""

# SQLite cannot drop a constraint, so the table is made anew.
_RENAME_BRANCHES = (
    """CREATE TABLE {branches} (
        conversation BIGINT NOT NULL, stream BIGINT NOT NULL,
        tenant TEXT NOT NULL, id TEXT NOT NULL, parent BIGINT, forked_at BIGINT NOT NULL,
        head BIGINT NOT NULL, hash BLOB NOT NULL, epoch BIGINT NOT NULL, status TEXT NOT NULL,
        beat DOUBLE PRECISION NOT NULL DEFAULT 0, lease DOUBLE PRECISION NOT NULL DEFAULT 0,
        stale BOOLEAN NOT NULL DEFAULT TRUE, life BIGINT NOT NULL DEFAULT 0,
        PRIMARY KEY (conversation, stream)) WITHOUT ROWID""",
    f"INSERT INTO {{branches}} ({_BRANCH_COLUMNS}) SELECT {_BRANCH_COLUMNS} FROM {{first_branches}}",
    "DROP TABLE {first_branches}",
    "CREATE INDEX turnstore_branches_stale ON {branches} (tenant) WHERE stale",
    "CREATE INDEX turnstore_branches_tenant ON {branches} (tenant, id)",
    _MARK_STALE % {"table": "branches"},
)


class Fts5:
    """A row that is deleted from FTS5 lingers in its segments. So the index is in shards, and erasure empties one.

    The next search fills it again from the log. The first search makes the shards, so they cost others nothing.
    """

    SHARDS = 16  # a power of two
    tables = (
        """CREATE TABLE IF NOT EXISTS {documents} (
            id INTEGER PRIMARY KEY, conversation BIGINT NOT NULL, stream BIGINT NOT NULL, point BIGINT NOT NULL,
            time BIGINT NOT NULL, tie BIGINT NOT NULL)""",
        "CREATE INDEX IF NOT EXISTS turnstore_documents_conversation ON {documents} (conversation)",
    )
    _NAMES = tuple(f"{{terms_{shard}}}" for shard in range(SHARDS))
    _MADE = "SELECT 1 FROM sqlite_master WHERE name = '{terms_0}'"
    _MATCHES = " UNION ALL ".join(f"SELECT rowid FROM {name} WHERE {name} MATCH :terms" for name in _NAMES)

    def add(self, transaction: SqlTransaction, documents: Sequence[IndexedMessage]) -> None:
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

    def forget(self, transaction: SqlTransaction, conversation: int) -> bool:
        params = {"conversation": conversation, "mask": self.SHARDS - 1}
        if transaction.execute("SELECT 1 FROM {documents} WHERE conversation = :conversation LIMIT 1", params):
            name = self._NAMES[conversation % self.SHARDS]
            in_shard = "conversation & :mask = :conversation & :mask"
            transaction.execute(f"INSERT INTO {name} ({name}) VALUES ('delete-all')")
            transaction.execute(f"DELETE FROM {{documents}} WHERE {in_shard}", params)
            transaction.execute(f"UPDATE {{intake}} SET indexed = 0 WHERE {in_shard}", params)
            return True
        return False

    def matching(self, database: Database, terms: Sequence[str]) -> tuple[str, Params] | None:
        if not database.query(self._MADE, {}):
            return None
        sql = f"SELECT time, tie, point, conversation, stream FROM {{documents}} WHERE id IN ({self._MATCHES})"
        return sql, {"terms": " ".join(terms)}


class SQLiteDialect(Dialect):
    fragments: ClassVar[Mapping[str, str]] = {
        "among": "IN (SELECT value FROM json_each(:among))",
        "bytes": "BLOB",
        "type_of": "typeof",
        "integer_type": "'integer'",
        "text_type": "'text'",
        "bytes_type": "'blob'",
        "real_type": "'real'",
        "boolean_type": "'integer'",
        "name_of_b": "turnstore_name(CAST(b.tenant AS TEXT), CAST(b.id AS TEXT))",
        "if_guarded": "",
        "bytewise": "",
        "clustered": "WITHOUT ROWID",
        "now": "(julianday('now') - 2440587.5) * 86400",
        "state_has_mark": "instr(CAST(state AS BLOB), :mark) > 0",
        "position": "instr",
        "look_up": "CROSS JOIN",
        "by_index": "",
        "for_share": "",
        "for_update": "",
        "unless_locked": "",
        "joined": "group_concat",
        "leases": """(SELECT key AS position, json_extract(value, '$[0]') AS conversation,
            json_extract(value, '$[1]') AS stream, json_extract(value, '$[2]') AS since FROM json_each(:leases))""",
        "then_join": "CROSS JOIN",
        "mark_stale": "",
    }
    index = Fts5()
    migrations: ClassVar[Mapping[str, Sequence[str]]] = {
        "format 1": (*Fts5.tables, _MARK_STALE % {"table": "first_branches"}),
        "ids": _RENAME_BRANCHES,
    }

    def before_migrating(self, transaction: SqlTransaction) -> None:
        """SQLite has one writer anyway."""

    def after_migrating(self, transaction: SqlTransaction) -> None:
        """SQLite has no roles."""

    def among(self, numbers: Iterable[int]) -> Params:
        return {"among": str(list(set(numbers)))}

    def insert(self, transaction: SqlTransaction, table: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        if rows:
            names = [f"c{index}" for index in range(len(rows[0]))]
            named = (dict(zip(names, row, strict=True)) for row in rows)
            transaction.execute_many(f"INSERT INTO {table} VALUES (:{', :'.join(names)}) {on_conflict}", named)

    def lock_derived(self, transaction: SqlTransaction, tenant: str, params: Params, *, shared: bool) -> None:
        """SQLite has one writer anyway."""


DIALECT = SQLiteDialect()
