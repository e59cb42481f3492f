"""Tables that are derived from the log: dropping and rebuilding them changes no result."""

from . import fulltext, idempotency
from .database import Transaction

_SHARED = (
    # The points through which the catalogue and the search index have taken in each branch.
    """CREATE TABLE IF NOT EXISTS {intake} (
        conversation BIGINT NOT NULL, stream BIGINT NOT NULL, tenant TEXT NOT NULL,
        listed BIGINT NOT NULL, indexed BIGINT NOT NULL,
        PRIMARY KEY (conversation, stream)) {clustered}""",
    "CREATE INDEX IF NOT EXISTS turnstore_intake_behind ON {intake} (tenant) WHERE indexed < listed",
    """CREATE TABLE IF NOT EXISTS {catalogue} (
        conversation BIGINT PRIMARY KEY, owner TEXT NOT NULL, tally {bytes} NOT NULL, metadata {bytes} NOT NULL)""",
    # A row for each filter that a conversation matches, so that any filter's page is one range of an index.
    """CREATE TABLE IF NOT EXISTS {labels} (
        conversation BIGINT NOT NULL, label {bytes} NOT NULL, updated BIGINT NOT NULL, tie BIGINT NOT NULL,
        PRIMARY KEY (conversation, label)) {clustered}""",
    "CREATE INDEX IF NOT EXISTS turnstore_labels_latest ON {labels} (label, updated, tie)",
    # How often rows that queries still need were cleared. Tenant "" counts the shards of the index, which all share.
    "CREATE TABLE IF NOT EXISTS {clearings} (tenant TEXT PRIMARY KEY, times BIGINT NOT NULL) {clustered}",
)

# The planner's statistics would keep samples of content, out of erasure's reach.
_UNSAMPLED = """ALTER TABLE {catalogue}
    ALTER owner SET STATISTICS 0, ALTER tally SET STATISTICS 0, ALTER metadata SET STATISTICS 0"""

TABLES: dict[str, tuple[str, ...]] = {
    "sqlite": (*_SHARED, *idempotency.TABLES, *fulltext.Fts5.tables),
    "postgres": (*_SHARED, _UNSAMPLED, *idempotency.TABLES, idempotency.UNSAMPLED, *fulltext.Tsvector.tables),
}

_LOCK = "SELECT pg_advisory_xact_lock%s(hashtextextended('turnstore derived ' || %s, 0))"
_COUNT = "INSERT INTO {clearings} AS c %s ON CONFLICT (tenant) DO UPDATE SET times = c.times + 1"


def lock(transaction: Transaction, kind: str, tenant: str) -> None:
    """Waits for the tenant's erasures and other intakes. SQLite has one writer anyway."""
    if kind == "postgres":
        transaction.execute(_LOCK % ("", "CAST(:tenant AS TEXT)"), {"tenant": tenant})


def forget(transaction: Transaction, kind: str, conversation: int) -> None:
    """For an erasure: leaves none of the conversation's content outside the log."""
    clear(transaction, kind, conversation)
    idempotency.forget(transaction, conversation)


def clear(transaction: Transaction, kind: str, conversation: int) -> None:
    """Removes all that was derived from a conversation, and marks its branches to be taken in again."""
    params = {"conversation": conversation}
    if kind == "postgres":
        root = " FROM {branches} WHERE conversation = :conversation AND stream = 0"
        transaction.execute(_LOCK % ("_shared", "tenant") + root, params)
    transaction.execute("UPDATE {branches} SET stale = TRUE WHERE conversation = :conversation", params)
    if fulltext.ENGINES[kind].forget(transaction, conversation):
        transaction.execute(_COUNT % "VALUES ('', 1)")
    for table in ("{snapshots}", "{intake}", "{catalogue}", "{labels}"):
        transaction.execute(f"DELETE FROM {table} WHERE conversation = :conversation", params)
    surviving = "SELECT DISTINCT tenant, 1 FROM {branches} WHERE conversation = :conversation AND status = 'live'"
    transaction.execute(_COUNT % surviving, params)
