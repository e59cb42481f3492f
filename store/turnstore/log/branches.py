"""The statements that find, extend and read branches."""

import secrets
from collections.abc import Sequence
from functools import partial
from typing import Literal, NamedTuple
from uuid import UUID

from eventsourcing.persistence import IntegrityError, StoredEvent

from turnstore_projections.errors import CorruptLog
from turnstore_projections.format.blobs import Blob
from turnstore_projections.format.codec import hash_of
from turnstore_projections.format.contents import ContentCodec
from turnstore_projections.format.tombstones import TombstoneRecord, name_of

from . import blobs, tombstones
from .database import STATE_HASH, Database, Guard, Params, Row, stream_id
from .keys import Keyring

_NOBODY = tombstones.IdHolder(-1, -1, 0)


def new_key() -> int:
    """A conversation's key. It is random, so that no writer waits for another."""
    return secrets.randbits(63)


class BranchRef(NamedTuple):
    """What never changes about a branch. `conversation` and `stream` are its keys in this database alone."""

    tenant: str
    id: str
    root: str  # the conversation's id
    conversation: int
    stream: int
    parent: int | None  # a stream
    forked_at: int  # 0 on a root
    uuid: UUID
    life: int  # how many earlier branches have had this id, and been buried

    @classmethod
    def of(
        cls,
        tenant: str,
        id: str,
        root: str,
        conversation: int,
        stream: int,
        parent: int | None,
        forked_at: int,
        life: int,
    ) -> "BranchRef":
        return cls(tenant, id, root, conversation, stream, parent, forked_at, stream_id(conversation, stream), life)

    @classmethod
    def new_root(cls, tenant: str, id: str, life: int = 0) -> "BranchRef":
        return cls.of(tenant, id, id, new_key(), 0, None, 0, life)

    def new_fork(self, id: str, at: int, life: int = 0) -> "BranchRef":
        return self.of(self.tenant, id, self.root, self.conversation, secrets.randbits(62) + 1, self.stream, at, life)

    @property
    def columns(self) -> Params:
        """What its rows among the branches and the ids say of it."""
        return {**self._asdict(), "name": name_of(self.tenant, self.id)}

    @property
    def key(self) -> Params:
        return {"conversation": self.conversation, "stream": self.stream}


class BranchTip(NamedTuple):
    """Where a branch stands. Each erasure in the conversation raises the epoch of all its branches."""

    head: int
    hash: bytes
    epoch: int
    status: Literal["live", "deleted", "erased"]

    @classmethod
    def under(cls, tombstone: TombstoneRecord) -> "BranchTip":
        return cls(0, b"", -1, tombstone.status)

    @property
    def buried(self) -> bool:
        """Whether its conversation's rows have given way to a tombstone."""
        return self.epoch == -1


# What `branch_in` reads, from the row `b` and its root's row.
BRANCH_COLUMNS = """b.tenant, b.id, coalesce(root.id, b.id), b.conversation, b.stream, b.parent, b.forked_at,
    {life_of_b}, b.head, b.hash, b.epoch, b.status"""
_SELECT_BRANCHES = f"""SELECT {BRANCH_COLUMNS}
    FROM {{branches}} b LEFT JOIN {{branches}} root ON root.conversation = b.conversation AND root.stream = 0"""

THIS_BRANCH = "conversation = :conversation AND stream = :stream"

_ADVANCE = f"""UPDATE {{branches}} SET head = :head, hash = :hash {{mark_stale}} %s
    WHERE {THIS_BRANCH} AND hash = :previous AND epoch = :epoch"""
_BEAT = "beat = {now}, lease = :lease"
# A store on Citus keeps these in functions, so a change to them needs a migration.
ADVANCE_BY = {True: _ADVANCE % f", {_BEAT}", False: _ADVANCE % ""}

# An id that has had a life is taken only for a later one, which its callers ask for only once they have seen it buried.
_TAKE_ID = """INSERT INTO {ids} AS i SELECT :name, :conversation, :stream, :life %s
    ON CONFLICT (name) DO UPDATE
    SET conversation = excluded.conversation, stream = excluded.stream, life = excluded.life
    WHERE i.life < excluded.life"""
TAKE_ID = _TAKE_ID % "WHERE TRUE"
# Locking the parent's row makes an erasure wait for this fork, or this fork see the erasure's epoch.
_TAKE_FORK_ID = (
    _TAKE_ID
    % f"""FROM {{branches}}
    WHERE conversation = :conversation AND stream = :parent AND epoch = :epoch AND EXISTS (
        SELECT 1 FROM {{events}} WHERE conversation = :conversation AND stream = :parent AND point = :forked_at
        AND {STATE_HASH} = :previous) {{for_share}}"""
)

INSERT_BRANCH = """INSERT INTO {branches}
        (conversation, stream, tenant, id, parent, forked_at, head, hash, epoch, status, life)
    SELECT :conversation, :stream, :tenant, :id, :parent, :forked_at, :head, :hash, :epoch, :status, :life"""


def _look_up(table: str, key: str) -> str:
    """Joins each row of `line` to the rows `found` by index. Left to choose, a planner scans the table for each.

    Every term of `key` should name `line`: for one that does not, SQLite scans the table to build a filter.
    """
    condition = f"found.conversation = line.conversation AND {key} {{routed}}"
    return f"{{look_up}} {{{table}}} found WHERE {condition} {{by_index}}"


# The streams that hold a branch's points up to :through, each with the last point that it gives.
LINEAGE = f"""WITH RECURSIVE line (conversation, id, stream, parent, forked_at, last) AS (
        SELECT conversation, id, stream, parent, forked_at, CAST(:through AS BIGINT) FROM {{branches}}
        WHERE {THIS_BRANCH}
        UNION ALL
        SELECT found.conversation, found.id, found.stream, found.parent, found.forked_at,
            CASE WHEN line.last < line.forked_at THEN line.last ELSE line.forked_at END
        FROM line {_look_up("branches", "found.stream = line.parent AND found.forked_at < line.forked_at AND %s")})"""

_ANCESTRY = f"""{LINEAGE % "line.forked_at >= :first"}
    SELECT found.point, line.id, found.topic, found.state
    FROM line {_look_up("events", "found.stream = line.stream AND found.point BETWEEN :first AND line.last")}"""

_SIZES = f"""{LINEAGE % "line.forked_at >= :first"}
    SELECT found.point, length(found.state)
    FROM line {_look_up("events", "found.stream = line.stream AND found.point BETWEEN :first AND line.last")}"""

# The topic is written out, or no planner would use the partial index.
_OF_TOPIC = "found.stream = line.stream AND found.topic = '%(topic)s'"
_SPARSE = f"""SELECT found.point, line.id, found.topic, found.state,
        (SELECT {STATE_HASH} FROM {{events}} p
            WHERE p.conversation = line.conversation AND p.stream = line.stream AND p.point = found.point - 1
            {{routed}}),
        line.last
    FROM line {_look_up("events", _OF_TOPIC)}"""
_OWN_SPARSE = f"""WITH line AS (
        SELECT conversation, id, stream, CAST(:through AS BIGINT) AS last FROM {{branches}} WHERE {THIS_BRANCH})
    {_SPARSE}"""
# Most conversations have no such event, and then a long line of ancestors is not walked.
_ANY_OF_TOPIC = """EXISTS (SELECT 1 FROM {events} e
    WHERE e.conversation = line.conversation AND e.topic = '%(topic)s' {routed})"""
_INHERITED_SPARSE = f"{LINEAGE % f'line.forked_at >= :first AND {_ANY_OF_TOPIC}'} {_SPARSE}"


def branch_in(row: Row) -> tuple[BranchRef, BranchTip]:
    """Reads the BRANCH_COLUMNS at the start of a row."""
    if type(row[4]) is not int:  # Not even a reference can be made with a stream of another type.
        raise CorruptLog(f"The record of branch {row[1]!r} is damaged.")
    return BranchRef.of(*row[:8]), BranchTip(*row[8:12])


def check_well_formed(ref: BranchRef, tip: BranchTip) -> None:
    """SQLite lets a damaged row hold a value of any type, with which nothing could be read or even compared."""
    if type(ref.id) is not str or type(ref.forked_at) is not int or type(tip.head) is not int:
        raise CorruptLog(f"The record of branch {ref.id!r} is damaged.")


class Log:
    """The stored branches of one database, as rows. It checks no hash: `Reader` does."""

    def __init__(self, database: Database, keyring: Keyring, cache_bytes: int) -> None:
        self.database, self.keyring, self.blob_cache = database, keyring, blobs.BlobCache(cache_bytes)
        self.lease = 0.0  # the seconds that each sign of life from this process asks for

    def codec(self, tenant: str, conversation: int, cached: bool = True) -> ContentCodec:
        """A conversation's codec. Unless it is `cached`, it reads each blob from the database."""
        memory = self.blob_cache if cached else blobs.BlobCache(blobs.ONE_READ)
        return ContentCodec(
            tenant, partial(blobs.fetch, self.database.query), memory, self.keyring.encryption(conversation)
        )

    def find(self, tenant: str, id: str) -> tuple[BranchRef, BranchTip] | None:
        """The last branch to have had an id, even if it has been buried."""
        if found := self.find_stored(tenant, id):
            return found
        if (holder := tombstones.holder(self.database.query, name_of(tenant, id))) is None:
            return None
        if (tombstone := tombstones.at(self.database.query, holder.conversation)) is None:
            self.database.query("SELECT {await_commits}", {})  # It has just been created, or is about to have been.
            return self.find_stored(tenant, id)
        return BranchRef.of(tenant, id, id, holder.conversation, 0, None, 0, holder.life), BranchTip.under(tombstone)

    def find_stored(self, tenant: str, id: str) -> tuple[BranchRef, BranchTip] | None:
        sql = f"{_SELECT_BRANCHES} WHERE {{b_has_the_id}} AND b.tenant = :tenant AND b.id = :id"
        rows = self.database.query(sql, self.id_params(tenant, id))
        return branch_in(rows[0]) if rows else None

    def id_params(self, tenant: str, id: str) -> Params:
        """The parameters of `{b_has_the_id}`. On Citus the id must first say which worker to ask."""
        named = {"tenant": tenant, "id": id, "name": (name := name_of(tenant, id))}
        if not self.database.dialect.distributed:
            return named
        return {**named, **(tombstones.holder(self.database.query, name) or _NOBODY)._asdict()}

    def branches(self, ref: BranchRef) -> list[tuple[BranchRef, BranchTip]]:
        """Every branch of the conversation, parents first."""
        sql = f"{_SELECT_BRANCHES} WHERE b.conversation = :conversation ORDER BY b.forked_at, b.id"
        return [branch_in(row) for row in self.database.query(sql, ref.key)]

    def tip(self, ref: BranchRef) -> BranchTip | None:
        rows = self.database.query(f"SELECT head, hash, epoch, status FROM {{branches}} WHERE {THIS_BRANCH}", ref.key)
        if rows:
            return BranchTip(*rows[0])
        tombstone = tombstones.at(self.database.query, ref.conversation)
        return BranchTip.under(tombstone) if tombstone else None

    def holds(self, ref: BranchRef, tip: BranchTip) -> bool:
        """Whether the event that a tip named is still stored."""
        return self.database.is_stored(ref.conversation, ref.stream, tip.head, tip.hash)

    def append(
        self,
        ref: BranchRef,
        events: Sequence[StoredEvent],
        previous: bytes,
        epoch: int,
        durable: bool,
        holder: bool,
        used: Sequence[Blob] = (),
    ) -> bool:
        """Stores the events if the branch still ends with the hash `previous`, in this epoch.

        If the writer is the `holder` of the branch's turn, the write also renews its lease.
        """
        last = events[-1]
        params = {
            "conversation": ref.conversation,
            "stream": ref.stream,
            "head": last.originator_version,
            "hash": hash_of(last.state),
            "previous": previous,
            "epoch": epoch,
            "lease": self.lease,
        }
        return self._insert(
            events,
            Guard(ADVANCE_BY[holder], params, None, blobs.rows_for(ref.conversation, used) if used else ()),
            durable,
        )

    def start(
        self, ref: BranchRef, events: Sequence[StoredEvent], previous: bytes, epoch: int, used: Sequence[Blob] = ()
    ) -> bool:
        """Stores a new branch if its id is free and, for a fork, its parent's point is still there in this epoch."""
        last = events[-1]
        params = {**ref.columns, "head": last.originator_version, "hash": hash_of(last.state)}
        params.update(epoch=epoch, previous=previous, status="live")
        take_id = TAKE_ID if ref.parent is None else _TAKE_FORK_ID
        return self._insert(
            events,
            Guard(take_id, params, f"{INSERT_BRANCH} {{if_guarded}}", blobs.rows_for(ref.conversation, used)),
            True,
        )

    def _insert(self, events: Sequence[StoredEvent], guard: Guard, durable: bool) -> bool:
        try:
            self.database.insert_events(events, guard=guard, durable=durable)
        except IntegrityError:
            return False
        return True

    def rows(self, ref: BranchRef, first: int, through: int) -> list[Row]:
        """Point, branch id, topic and state of each row in the range, inherited ones too, in order, in one query."""
        if first > ref.forked_at:
            own = self.database.select_rows(ref.conversation, ref.stream, first - 1, through)
            return [(point, ref.id, topic, state) for point, topic, state in own]
        rows = self.database.query(_ANCESTRY, {**ref.key, "first": first, "through": through})
        rows.sort(key=lambda row: row[0])
        return rows

    def sizes(self, ref: BranchRef, first: int, through: int) -> dict[int, int]:
        """The stored size of each row in the range, by point. Neither database reads a large row to tell its size."""
        return {row[0]: row[1] for row in self.database.query(_SIZES, {**ref.key, "first": first, "through": through})}

    def sparse(
        self, ref: BranchRef, topic: Literal["rewind", "outcome", "erasure", "exclusion"], first: int, through: int
    ) -> list[Row]:
        """All rows of one rare topic in the streams that hold this range of the branch's history.

        Each is as `rows` gives it, followed by the hash before it and the last point that its stream gives the range.
        Exclusions have no index, so to find those the database looks at the topic of each row in the streams.
        """
        sql = _OWN_SPARSE if first > ref.forked_at else _INHERITED_SPARSE
        return self.database.query(sql % {"topic": topic}, {**ref.key, "first": first, "through": through})

    def lapsed(self, ref: BranchRef) -> float | None:
        """The holder's lease, if it has been silent for that long. A clock that was set back counts as time gone by."""
        sql = f"SELECT lease FROM {{branches}} WHERE {THIS_BRANCH} AND abs({{now}} - beat) > lease"
        rows = self.database.query(sql, ref.key)
        return float(rows[0][0]) if rows else None

    def await_writable(self, ref: BranchRef) -> None:
        """Returns once no lock keeps the branch's row from being written."""
        self.database.write(f"UPDATE {{branches}} SET beat = beat WHERE {THIS_BRANCH}", ref.key)
