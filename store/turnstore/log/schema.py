"""The tables of the log, and the check of its format version."""

from turnstore_projections.errors import CorruptLog, StoreUnavailable
from turnstore_projections.format.codec import FORMAT

from . import derived
from .database import Row, Transaction

_TABLES = (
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

READ_FORMAT = "SELECT version FROM {format}"


def create_tables(transaction: Transaction, kind: str) -> None:
    for statement in (*derived.TABLES[kind], *_TABLES):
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
