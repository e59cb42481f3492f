"""The tables, and the check of their format's version."""

from turnstore_projections.errors import CorruptLog, StoreUnavailable
from turnstore_projections.format.codec import FORMAT

from .database import Row, SqlTransaction

_LOG = (
    """CREATE TABLE IF NOT EXISTS {events} (
        conversation BIGINT NOT NULL, stream BIGINT NOT NULL, point BIGINT NOT NULL,
        topic TEXT NOT NULL, state {bytes} NOT NULL,
        PRIMARY KEY (conversation, stream, point))""",
    # Events that bear on earlier ones, so that a page of a branch can be read without all that follows it.
    """CREATE INDEX IF NOT EXISTS turnstore_events_sparse ON {events} (conversation, topic, stream, point)
        WHERE topic = 'rewind' OR topic = 'outcome' OR topic = 'erasure'""",
    # A root branch has stream 0. `beat` is when a turn's holder last showed life, by the database's clock, and `lease`
    # is how long that holder asked others to bear with its silence.
    # `stale` says that the derived tables have yet to take in the branch's latest events.
    """CREATE TABLE IF NOT EXISTS {branches} (
        conversation BIGINT NOT NULL, stream BIGINT NOT NULL,
        tenant TEXT {bytewise} NOT NULL, id TEXT {bytewise} NOT NULL, parent BIGINT, forked_at BIGINT NOT NULL,
        head BIGINT NOT NULL, hash {bytes} NOT NULL, epoch BIGINT NOT NULL, status TEXT NOT NULL,
        beat DOUBLE PRECISION NOT NULL DEFAULT 0, lease DOUBLE PRECISION NOT NULL DEFAULT 0,
        stale BOOLEAN NOT NULL DEFAULT TRUE,
        PRIMARY KEY (conversation, stream), UNIQUE (tenant, id)) {clustered}""",
    "CREATE INDEX IF NOT EXISTS turnstore_branches_stale ON {branches} (tenant) WHERE stale",
    """CREATE TABLE IF NOT EXISTS {snapshots} (
        conversation BIGINT NOT NULL, stream BIGINT NOT NULL, point BIGINT NOT NULL, epoch BIGINT NOT NULL,
        saved DOUBLE PRECISION NOT NULL, data {bytes} NOT NULL,
        PRIMARY KEY (conversation, stream))""",
    "CREATE TABLE IF NOT EXISTS {format} (version BIGINT PRIMARY KEY)",
    f"INSERT INTO {{format}} SELECT {FORMAT} WHERE NOT EXISTS (SELECT 1 FROM {{format}})",
)

# Dropping and rebuilding these changes no result.
_DERIVED = (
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
    # SQLite's scrubber keeps a row here too.
    "CREATE TABLE IF NOT EXISTS {clearings} (tenant TEXT PRIMARY KEY, times BIGINT NOT NULL) {clustered}",
)

_SHORT_LIVED = (
    # `key` is a hash of tenant and key. `answer` is NULL while the write runs, and empty once erased.
    """CREATE TABLE IF NOT EXISTS {retries} (
        key {bytes} PRIMARY KEY, conversation BIGINT, started DOUBLE PRECISION NOT NULL,
        fingerprint {bytes} NOT NULL, answer {bytes})""",
    "CREATE INDEX IF NOT EXISTS turnstore_retries_started ON {retries} (started)",
    "CREATE INDEX IF NOT EXISTS turnstore_retries_conversation ON {retries} (conversation)",
)

READ_FORMAT = "SELECT version FROM {format}"


def create_tables(transaction: SqlTransaction) -> None:
    for statement in (*_DERIVED, *_SHORT_LIVED, *_LOG, *transaction.dialect.own_tables):
        transaction.execute(statement)


def check_format(rows: list[Row]) -> None:
    version = rows[0][0] if len(rows) == 1 else None
    if isinstance(version, int) and version > FORMAT:
        raise StoreUnavailable(
            f"The database is in format {version}, and this release of turnstore reads format {FORMAT}.",
            "Upgrade turnstore.",
        )
    if version != FORMAT:
        raise CorruptLog("The database's record of its format is damaged.", "Restore it from a backup.")
