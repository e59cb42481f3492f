"""The statements that read conversations whole and unchecked, for audits and erasure. Memory stays bounded."""

from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import groupby
from typing import Literal, NamedTuple

from turnstore_projections.errors import Erased
from turnstore_projections.format.contents import ContentCodec, Encryption
from turnstore_projections.format.conversation import BranchRecord, EventRow
from turnstore_projections.format.tombstones import name_of

from . import blobs
from .branches import Log
from .database import Database, Params, Query, Row, promised

PAGE = 1000  # rows
LOWEST, HIGHEST = -(2**63), 2**63 - 1
_ROOTS_A_PAGE = 200


def _have_types(**columns: str) -> str:
    """A condition that the columns, listed by type, hold what readers expect."""
    return " AND ".join(
        f"{{type_of}}({name}) = {{{kind}_type}}" for kind, names in columns.items() for name in names.split()
    )


_EVENT_TYPES = _have_types(integer="conversation stream point", text="topic", bytes="state")
_BRANCH_TYPES = "{type_of}({life_of_b}) = {integer_type} AND " + _have_types(
    integer="b.conversation b.stream coalesce(b.parent,b.stream) b.forked_at b.head b.epoch",
    text="b.tenant b.id b.status",
    bytes="b.hash",
    real="b.beat b.lease",
    boolean="b.stale",
)

# SQLite lets a damaged column hold any type. The casts let such a row be exported and erased. Readers use no casts, so
# the types are checked too. A large state is fetched alone, to bound a page.
_STATE = "CAST(state AS {bytes})"
_ROWS = f"""SELECT CAST(point AS BIGINT), CAST(topic AS TEXT), CASE WHEN length(state) <= 32768 THEN {_STATE} END,
        stream, {_EVENT_TYPES}
    FROM {{events}} WHERE conversation = :conversation"""
_PAGE_OF_STREAM = f"""{_ROWS} AND stream = :stream AND point > :after AND point <= :through
    ORDER BY point LIMIT {PAGE}"""
_ALL_STREAMS = f"{_ROWS} ORDER BY stream, point LIMIT {2 * PAGE}"
_ONE_ROW = f"""SELECT point, CAST(topic AS TEXT), {_STATE} FROM {{events}}
    WHERE conversation = :conversation AND stream = :stream AND point = :point"""

# The count comes from the same statement as the heads, so the two agree however busy the conversation is.
_MEMBERS = f"""SELECT b.conversation, b.stream, CAST(b.tenant AS TEXT), b.epoch,
        CASE WHEN b.stream = 0 THEN (SELECT count(*) FROM {{events}} e WHERE e.conversation = b.conversation) END,
        EXISTS (SELECT 1 FROM {{snapshots}} s WHERE s.conversation = b.conversation),
        EXISTS (SELECT 1 FROM {{milestones}} m WHERE m.conversation = b.conversation),
        (SELECT s.point FROM {{snapshots}} s WHERE s.conversation = b.conversation AND s.stream = b.stream),
        {_BRANCH_TYPES}, {{b_is_in_ids}},
        CAST(b.id AS TEXT), b.parent, CAST(b.forked_at AS BIGINT), CAST(b.head AS BIGINT), CAST(b.hash AS {{bytes}}),
        CAST(b.status AS TEXT), CAST({{life_of_b}} AS BIGINT)
    FROM {{branches}} b"""
_ROOTS = "FROM {branches} r WHERE r.tenant = :tenant AND r.stream = 0 AND r.id > :after"

_STRAYS = """SELECT e.stream, min(e.point) FROM {events} e
    LEFT JOIN {branches} b ON b.conversation = e.conversation AND b.stream = e.stream
    WHERE e.conversation = :conversation AND (b.id IS NULL OR e.point > b.head OR e.point <= b.forked_at)
    GROUP BY e.stream"""

# Steps from one conversation's key to the next through the index, without reading the events between.
_STEPPED_KEYS = f"""WITH RECURSIVE steps (conversation, step) AS (
        SELECT (SELECT min(conversation) FROM {{events}} WHERE conversation > :after), 1
        UNION ALL
        SELECT (SELECT min(conversation) FROM {{events}} e WHERE e.conversation > steps.conversation), step + 1
        FROM steps WHERE steps.conversation IS NOT NULL AND step < {PAGE})
    SELECT conversation FROM steps WHERE conversation IS NOT NULL"""
_SCANNED_KEYS = "SELECT DISTINCT conversation FROM {events} WHERE conversation > :after"  # Citus cannot step.
_FIRST_EVENTS = f"""SELECT found.conversation,
        (SELECT tenant FROM {{branches}} b WHERE b.conversation = found.conversation AND b.stream = 0),
        (SELECT substr({_STATE}, 1, 4200) FROM {{events}} e
            WHERE e.conversation = found.conversation AND e.stream = 0 AND e.point = 1)
    FROM (%s) found ORDER BY found.conversation LIMIT {PAGE}"""


class BranchKeys(NamedTuple):
    """The columns of a branch's row that hold in this database alone."""

    conversation: int
    stream: int
    tenant: str
    epoch: int
    rows: int | None  # on the root, how many the whole conversation has
    snapshots: bool  # whether the conversation has any
    milestones: bool
    snapshot_at: int | None
    well_typed: bool
    findable: bool | None  # whether its id leads to it, unless that takes a statement of its own


class StoredConversation:
    """A conversation's branches as they stood at one moment, and their rows up to that moment."""

    def __init__(self, log: Log, query: Query, rows: Sequence[Row]) -> None:
        self.log, self.query = log, query
        ids = {row[1]: row[10] for row in rows}
        self.members = {row[10]: BranchKeys(*row[:10]) for row in rows}
        self.records = [
            BranchRecord(row[10], None if row[11] is None else ids.get(row[11], ""), *row[12:]) for row in rows
        ]
        self.id: str = ids.get(0) or rows[0][10]
        self.root = self.members[self.id]
        self.key, self.tenant = self.root.conversation, self.root.tenant
        self.mistyped: set[tuple[int, int]] = set()  # the stream and point of each such row that has been read
        self._small: dict[int, list[Row]] | None = None

    @classmethod
    def read(cls, log: Log, key: int, query: Query | None = None) -> "StoredConversation | None":
        """Inside a transaction, pass its `execute` as the `query`."""
        query = query or log.database.query
        rows = query(f"{_MEMBERS} WHERE b.conversation = :conversation", {"conversation": key})
        return cls(log, query, rows) if rows else None

    @cached_property
    def codec(self) -> ContentCodec:
        """It is locked where the store has no key, or where this conversation's own is gone."""
        try:
            encryption = self.log.keyring.encryption(self.key) if self.log.keyring.master else None
        except Erased:
            encryption = None
        if encryption is None and self.log.keyring.encrypted:
            encryption = Encryption()
        return ContentCodec(self.tenant, partial(blobs.fetch, self.query), blobs.BlobCache(blobs.ONE_READ), encryption)

    @property
    def size(self) -> int:
        """How many events its records name."""
        return sum(record.head - record.forked_at for record in self.records)

    def stream(self, branch: BranchRecord) -> Params:
        return {"conversation": self.key, "stream": self.members[branch.id].stream}

    def rows(self, branch: BranchRecord) -> Iterator[EventRow]:
        if (self.root.rows or HIGHEST) > PAGE:
            return self.stream_rows(self.stream(branch), branch.forked_at, branch.head)
        if self._small is None:
            found = self.query(_ALL_STREAMS, {"conversation": self.key})
            self._small = {stream: list(rows) for stream, rows in groupby(found, lambda row: row[3])}
        own = [r for r in self._small.get(self.members[branch.id].stream, ()) if branch.forked_at < r[0] <= branch.head]
        if len(own) < branch.head - branch.forked_at:  # damage, or so many new rows that they crowded these out
            return self.stream_rows(self.stream(branch), branch.forked_at, branch.head)
        return self._filled(self.stream(branch), own)

    def stream_rows(self, stream: Params, after: int = LOWEST, through: int = HIGHEST) -> Iterator[EventRow]:
        while after < through:
            page = self.query(_PAGE_OF_STREAM, {**stream, "after": after, "through": through})
            yield from self._filled(stream, page)
            after = page[-1][0] if len(page) == PAGE else through

    def _filled(self, stream: Params, page: list[Row]) -> Iterator[EventRow]:
        for point, topic, state, _, well_typed in page:
            if not well_typed:
                self.mistyped.add((stream["stream"], point))
            if state is not None:
                yield point, topic, state
            else:
                yield from ((point, row[1], row[2]) for row in self.query(_ONE_ROW, {**stream, "point": point}))

    def row(self, branch: BranchRecord, point: int) -> EventRow | None:
        rows = self.query(_ONE_ROW, {**self.stream(branch), "point": point})
        return (point, rows[0][1], rows[0][2]) if rows else None

    def is_findable(self, branch: BranchRecord) -> bool:
        """Whether the branch's id leads to it."""
        member = self.members[branch.id]
        if member.findable is not None:
            return member.findable
        sql = """SELECT 1 FROM {ids}
            WHERE name = :name AND conversation = :conversation AND stream = :stream AND life = :life"""
        params = {**self.stream(branch), "name": name_of(member.tenant, branch.id), "life": branch.life}
        return bool(promised(self.query, sql, params))

    def strays(self) -> list[Row]:
        """The stream and first point of rows that no branch's record accounts for."""
        return self.query(_STRAYS, {"conversation": self.key})

    def saved(self, table: Literal["snapshots", "milestones"]) -> Iterator[Row]:
        """The stream, point, epoch and data of each, one at a time, the earliest point first."""
        sql = f"""SELECT stream, point, epoch, data FROM {{{table}}} s
            WHERE conversation = :conversation AND (point, stream) > (:point, :stream) ORDER BY point, stream LIMIT 1"""
        after = {"conversation": self.key, "stream": LOWEST, "point": LOWEST}
        while getattr(self.root, table) and (rows := self.query(sql, after)):
            yield rows[0]
            after.update(stream=rows[0][0], point=rows[0][1])


def key_of(query: Query, tenant: str, id: str) -> int | None:
    """The key of the conversation that has a branch with this id."""
    rows = query(
        "SELECT conversation FROM {branches} WHERE tenant = :tenant AND id = :id", {"tenant": tenant, "id": id}
    )
    return rows[0][0] if rows else None


def tenants(database: Database) -> list[str]:
    """The tenants that have conversations or tombstones."""
    sql = "SELECT DISTINCT CAST(tenant AS TEXT) FROM %s t"
    return sorted({row[0] for table in ("{branches}", "{tombstones}") for row in database.query(sql % table, {})})


def count_events(database: Database, tenant: str) -> int:
    sql = "SELECT sum(CAST(head - forked_at AS DOUBLE PRECISION)) FROM {branches} WHERE tenant = :tenant"
    return int(database.query(sql, {"tenant": tenant})[0][0] or 0)


def _pages_of_roots(database: Database, tenant: str) -> Iterator[Params]:
    """Bounds for `_ROOTS` with `r.id <= :through`, so that no statement runs long."""
    sql = f"SELECT max(id) FROM (SELECT r.id {_ROOTS} ORDER BY r.id LIMIT {_ROOTS_A_PAGE}) page"
    params = {"tenant": tenant, "after": ""}
    while (through := database.query(sql, params)[0][0]) is not None:
        yield {**params, "through": through}
        params = {"tenant": tenant, "after": through}


def of_tenant(log: Log, tenant: str) -> Iterator[StoredConversation]:
    database = log.database
    sql = f"{_MEMBERS} WHERE b.conversation IN (SELECT r.conversation {_ROOTS} AND r.id <= :through)"
    for page in _pages_of_roots(database, tenant):
        rows = sorted(database.query(sql, page), key=lambda row: repr(row[0]))  # Damage may give a key any type.
        found = [
            StoredConversation(log, database.query, list(members)) for _, members in groupby(rows, lambda row: row[0])
        ]
        if log.keyring.master:
            log.keyring.with_keys(conversation.key for conversation in found)
        found.sort(key=lambda conversation: conversation.id, reverse=True)
        while found:
            yield found.pop()  # and so let go of its rows


def marked(database: Database, tenant: str, mark: bytes) -> Iterator[int]:
    """The conversations whose first event holds these bytes."""
    sql = f"""SELECT r.conversation {_ROOTS} AND r.id <= :through AND (
        SELECT {{state_has_mark}} FROM {{events}} e
        WHERE e.conversation = r.conversation AND e.stream = 0 AND e.point = 1)"""
    for page in _pages_of_roots(database, tenant):
        yield from (row[0] for row in database.query(sql, {**page, "mark": mark}))


def first_rows(database: Database, tenant: str) -> Iterator[list[Row]]:
    """Pages of each conversation's key and first row."""
    sql = f"""SELECT r.conversation, (SELECT {_STATE} FROM {{events}} e
        WHERE e.conversation = r.conversation AND e.stream = 0 AND e.point = 1) {_ROOTS} AND r.id <= :through"""
    return (database.query(sql, page) for page in _pages_of_roots(database, tenant))


def latest_rows(database: Database, tenant: str) -> Iterator[tuple[int, EventRow]]:
    """Each conversation, with the start of its root's last row."""
    head = "FROM {events} e WHERE e.conversation = r.conversation AND e.stream = 0 AND e.point = r.head"
    sql = f"""SELECT r.conversation, r.head, (SELECT topic {head}), (SELECT substr({_STATE}, 1, 512) {head})
        {_ROOTS} AND r.id <= :through"""
    for page in _pages_of_roots(database, tenant):
        yield from ((key, (point, topic, state or b"")) for key, point, topic, state in database.query(sql, page))


def first_events(database: Database) -> Iterator[Row]:
    """For every conversation that has events: its key, its root's tenant, and the start of its first row."""
    after, sql = LOWEST, _FIRST_EVENTS % (_SCANNED_KEYS if database.dialect.distributed else _STEPPED_KEYS)
    while rows := database.query(sql, {"after": after}):
        yield from rows
        after = rows[-1][0]


def rootless(database: Database, tenant: str) -> list[Row]:
    """The id and fork point of the tenant's branches whose conversation has no root for that tenant."""
    sql = """SELECT b.id, b.forked_at FROM {branches} b WHERE b.tenant = :tenant AND b.stream <> 0 AND NOT EXISTS (
        SELECT 1 FROM {branches} r WHERE r.conversation = b.conversation AND r.stream = 0 AND r.tenant = b.tenant)"""
    return database.query(sql, {"tenant": tenant})
