"""The statements that store and find tombstones, and that say who holds an id."""

from collections.abc import Iterator
from typing import NamedTuple

from turnstore_projections.errors import CorruptLog
from turnstore_projections.format.tombstones import TombstoneRecord, name_of

from .database import Query, Row, SqlTransaction

_PAGE = 500  # tombstones
_COLUMNS = "conversation, tenant, name, life, data"


class IdHolder(NamedTuple):
    """The last branch to have had an id. It has been buried if its conversation has a tombstone."""

    conversation: int
    stream: int
    life: int


def holder(query: Query, name: bytes) -> IdHolder | None:
    rows = query("SELECT conversation, stream, life FROM {ids} i WHERE name = :name", {"name": name})
    return IdHolder(*rows[0]) if rows else None


def at(query: Query, conversation: int) -> TombstoneRecord | None:
    sql = f"SELECT {_COLUMNS} FROM {{tombstones}} t WHERE conversation = :conversation"
    rows = query(sql, {"conversation": conversation})
    return record_in(rows[0]) if rows else None


def rows_named(query: Query, tenant: str, name: bytes) -> list[Row]:
    """A row for each buried conversation that has had the id with this digest, the earliest first."""
    sql = f"SELECT {_COLUMNS} FROM {{tombstones}} t WHERE tenant = :tenant AND name = :name ORDER BY life"
    return query(sql, {"tenant": tenant, "name": name})


def rows_of(query: Query, tenant: str | None, ids: list[str] | None = None) -> Iterator[Row]:
    """The tombstones of these conversations, or else of one tenant's, or with a tenant of None every tenant's."""
    if ids is not None:
        yield from (row for id in ids for row in rows_named(query, tenant or "", name_of(tenant or "", id)))
        return
    sql = f"""SELECT {_COLUMNS} FROM {{tombstones}} t WHERE conversation > :after
        {"" if tenant is None else "AND tenant = :tenant"} ORDER BY conversation LIMIT {_PAGE}"""
    after = -1
    while rows := query(sql, {"tenant": tenant, "after": after}):
        yield from rows
        if len(rows) < _PAGE:
            return
        after = rows[-1][0]


def record_in(row: Row) -> TombstoneRecord:
    """Raises CorruptLog unless the row's columns agree with the record in it."""
    conversation, tenant, name, life, data = row
    record = TombstoneRecord.unpacked(data if isinstance(data, bytes) else b"")
    named = (record.tenant, bytes.fromhex(record.root.name), record.root.life)
    if (tenant, name, life) != named or {type(conversation), type(life)} != {int}:
        raise CorruptLog("A tombstone is damaged.")
    return record


def add(transaction: SqlTransaction, conversation: int, record: TombstoneRecord) -> None:
    row = (conversation, record.tenant, bytes.fromhex(record.root.name), record.root.life, record.packed())
    transaction.dialect.insert(transaction, f"{{tombstones}} ({_COLUMNS})", [row])
