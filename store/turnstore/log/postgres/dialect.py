"""PostgreSQL's own SQL, and its search index."""

from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar

from ..database import Database, Dialect, IndexedMessage, Params, Row, SqlTransaction

_COLUMNS = "time, tie, point, conversation, stream"

# For each of our tables that has no grants yet, those that the table of branches has.
_GRANTS = """SELECT format('GRANT %s ON %s TO %s', given.privilege_type, CAST(new.oid AS regclass),
        CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(given.grantee AS regrole) AS TEXT) END)
    FROM pg_class old, aclexplode(old.relacl) given, pg_class new
    WHERE old.relname = 'turnstore_heads'
        AND old.relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = (SELECT tableoid FROM {format}))
        AND new.relnamespace = old.relnamespace AND new.relkind = 'r' AND starts_with(new.relname, 'turnstore_')
        AND new.relacl IS NULL AND NOT new.relispartition"""


class Tsvector:
    """A tsvector holds at most a megabyte, so a message with more terms takes several rows, each marked as a part."""

    ROW = 9 * 100_000  # characters of terms
    tables = (
        """CREATE TABLE IF NOT EXISTS {documents} (
            conversation BIGINT NOT NULL, stream BIGINT NOT NULL, point BIGINT NOT NULL,
            time BIGINT NOT NULL, tie BIGINT NOT NULL, terms TSVECTOR NOT NULL)""",
        "CREATE INDEX IF NOT EXISTS turnstore_documents_conversation ON {documents} (conversation)",
        "ALTER TABLE {documents} ALTER terms SET STATISTICS 0",
        # Every search reads the whole pending list, so it is kept short.
        """CREATE INDEX IF NOT EXISTS turnstore_documents_terms ON {documents} USING GIN (terms)
            WITH (gin_pending_list_limit = 512)""",
    )
    _MATCHES = f"""SELECT {_COLUMNS} FROM {{documents}} WHERE terms @@ CAST(:either AS TSQUERY) GROUP BY {_COLUMNS}
        HAVING sum(length(terms) - length(ts_delete(terms, string_to_array(:terms, ' ')))) = :count"""

    def add(self, transaction: SqlTransaction, documents: Sequence[IndexedMessage]) -> None:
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

    def forget(self, transaction: SqlTransaction, conversation: int) -> bool:
        params = {"conversation": conversation}
        transaction.execute("DELETE FROM {documents} WHERE conversation = :conversation", params)
        return False

    def matching(self, database: Database, terms: Sequence[str]) -> tuple[str, Params] | None:
        either = f"({' & '.join(terms)}) | (part & ({' | '.join(terms)}))"
        return self._MATCHES, {"either": either, "terms": " ".join(terms), "count": len(terms)}


class PostgresDialect(Dialect):
    fragments: ClassVar[Mapping[str, str]] = {
        "among": "= ANY (:among)",
        "bytes": "BYTEA",
        "type_of": "pg_typeof",
        "integer_type": "'bigint'::regtype",
        "text_type": "'text'::regtype",
        "bytes_type": "'bytea'::regtype",
        "real_type": "'float8'::regtype",
        "boolean_type": "'boolean'::regtype",
        "name_of_b": "sha256(convert_to(b.tenant || chr(10) || b.id, 'UTF8'))",
        "if_guarded": "FROM guard",
        "bytewise": 'COLLATE "C"',
        "clustered": "",
        "now": "date_part('epoch', clock_timestamp())",
        "state_has_mark": "position(:mark in state) > 0",
        "position": "pg_catalog.position",
        "look_up": "CROSS JOIN LATERAL (SELECT * FROM",
        "by_index": "OFFSET 0) found",
        "for_share": "FOR SHARE",
        "for_update": "FOR UPDATE",
        "unless_locked": "FOR NO KEY UPDATE OF b SKIP LOCKED",
        "joined": "string_agg",
        "leases": """(SELECT n - 1 AS position, CAST(value ->> 0 AS BIGINT) AS conversation,
            CAST(value ->> 1 AS BIGINT) AS stream, CAST(value ->> 2 AS BIGINT) AS since
            FROM json_array_elements(CAST(:leases AS JSON)) WITH ORDINALITY given (value, n))""",
        "then_join": "JOIN",
        "mark_stale": ", stale = TRUE",
    }
    index = Tsvector()
    migrations: ClassVar[Mapping[str, Sequence[str]]] = {
        "format 1": (
            *Tsvector.tables,
            "ALTER TABLE {first_branches} SET (fillfactor = 80)",  # so that moving a head touches no index
            # The planner's statistics would keep samples of content, out of erasure's reach.
            """ALTER TABLE {catalogue}
                ALTER owner SET STATISTICS 0, ALTER tally SET STATISTICS 0, ALTER metadata SET STATISTICS 0""",
            "ALTER TABLE {retries} ALTER fingerprint SET STATISTICS 0, ALTER answer SET STATISTICS 0",
        ),
        "milestones": ("ALTER TABLE {milestones} ALTER data SET STATISTICS 0",),
        "blobs": ("ALTER TABLE {blobs} ALTER data SET STORAGE EXTERNAL, ALTER data SET STATISTICS 0",),
        "ledger": (
            "ALTER TABLE {ledger_lines} ALTER owner SET STATISTICS 0, ALTER lines SET STATISTICS 0",
            """ALTER TABLE {ledger_hours}
                ALTER kinds SET STATISTICS 0, ALTER owners SET STATISTICS 0, ALTER shared SET STATISTICS 0""",
        ),
        "keys": (
            "ALTER TABLE {keys} ALTER wrapped SET STATISTICS 0",
            "ALTER TABLE {keyring} ALTER secret SET STATISTICS 0",
        ),
        "ids": (
            "ALTER TABLE {first_branches} RENAME TO turnstore_heads",
            # Changing a column's type to its own drops the samples of ids that the planner has taken.
            """ALTER TABLE {branches} DROP CONSTRAINT turnstore_branches_tenant_id_key,
                ADD life BIGINT NOT NULL DEFAULT 0, ALTER id TYPE TEXT COLLATE "C", ALTER id SET STATISTICS 0""",
            "CREATE INDEX turnstore_branches_tenant ON {branches} (tenant, id)",
        ),
    }

    def before_migrating(self, transaction: SqlTransaction) -> None:
        transaction.execute("LOCK TABLE {format} IN ACCESS EXCLUSIVE MODE")
        # No id may be added between the copying of the ids and the renaming of their table.
        if transaction.execute("SELECT 1 FROM {format} WHERE version = 1"):
            transaction.execute("LOCK TABLE {first_branches} IN ACCESS EXCLUSIVE MODE")

    def after_migrating(self, transaction: SqlTransaction) -> None:
        for (grant,) in transaction.execute(_GRANTS):
            transaction.execute(grant)

    def among(self, numbers: Iterable[int]) -> Params:
        return {"among": list(set(numbers))}

    def insert(self, transaction: SqlTransaction, table: str, rows: Sequence[Row], on_conflict: str = "") -> None:
        columns = {f"c{index}": list(column) for index, column in enumerate(zip(*rows, strict=True))}
        if columns:
            arrays = ", ".join(f":{name}" for name in columns)
            transaction.execute(f"INSERT INTO {table} SELECT * FROM unnest({arrays}) {on_conflict}", columns)

    def lock_derived(self, transaction: SqlTransaction, tenant: str, params: Params, *, shared: bool) -> None:
        lock = "pg_advisory_xact_lock_shared" if shared else "pg_advisory_xact_lock"
        transaction.execute(f"SELECT {lock}(hashtextextended('turnstore derived ' || {tenant}, 0))", params)


DIALECT = PostgresDialect()
