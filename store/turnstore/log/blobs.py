"""The statements that store, read and release blobs, and a process's memory of them."""

from collections.abc import Callable, Iterable, Sequence
from threading import Lock
from typing import TypeVar, cast

from turnstore_projections.bounded import BoundedCache
from turnstore_projections.format.blobs import Blob
from turnstore_projections.format.contents import SharedPart

from ..process_fork import ForkAware
from .database import UNLESS_PRESENT, Query, Row, SqlTransaction, promised

T = TypeVar("T")

ONE_READ = 16 * 1024 * 1024  # An audit or a replay keeps so many bytes of blobs, for itself alone.
_BYTES_AN_ENTRY = 400


class BlobCache(ForkAware):
    """A blob never changes, and only a row that names it leads to it, so nothing here can be stale."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self.clear()
        self.watch_forks()

    def clear(self) -> None:
        self._lock, self._entries = Lock(), BoundedCache[object, object](self._limit)

    after_fork_in_child = clear

    def packed(self, tenant: str, part: bytes, pack: Callable[[], SharedPart]) -> SharedPart:
        return self._remembered((tenant, part), pack, lambda _: 2 * len(part)) if len(part) < self._limit else pack()

    def read(self, name: bytes, read: Callable[[], bytes]) -> bytes:
        return self._remembered(name, read, len)

    def _remembered(self, key: object, make: Callable[[], T], size: Callable[[T], int]) -> T:
        with self._lock:
            if (known := self._entries.get(key)) is not None:
                return cast(T, known)
        value = make()
        if (
            4 * (weight := size(value) + _BYTES_AN_ENTRY) <= self._limit
        ):  # One attachment must not push out all prompts.
            with self._lock:
                self._entries.put(key, value, weight)
        return value


def fetch(query: Query, name: bytes) -> bytes | None:
    rows = promised(query, "SELECT data FROM {blobs} b WHERE name = :name", {"name": name})
    return rows[0][0] if rows and isinstance(rows[0][0], bytes) else None


def rows_for(conversation: int, blobs: Iterable[Blob]) -> Sequence[tuple[str, Sequence[Row]]]:
    """What to insert, by table, for a conversation to use these blobs. All writers take them in one order."""
    ordered = sorted(dict(blobs).items())
    return [("{blobs}", ordered), ("{blob_uses}", [(conversation, name) for name, _ in ordered])] if ordered else []


def add(transaction: SqlTransaction, conversation: int, blobs: Iterable[Blob]) -> None:
    for table, rows in rows_for(conversation, blobs):
        transaction.dialect.insert(transaction, table, rows, UNLESS_PRESENT)


def used_by(query: Query, conversation: int) -> set[bytes]:
    sql = "SELECT name FROM {blob_uses} u WHERE conversation = :conversation"
    return {row[0] for row in query(sql, {"conversation": conversation})}


def release(transaction: SqlTransaction, conversation: int, names: Iterable[bytes]) -> None:
    """Ends the conversation's use of these blobs, and deletes each that no other conversation uses.

    A new use holds its blob's row through the foreign key. So it either shows to the last statement here, or finds the
    blob gone and is tried again.
    """
    for name in sorted(names, key=repr):
        params = {"conversation": conversation, "name": name}
        transaction.execute("DELETE FROM {blob_uses} WHERE conversation = :conversation AND name = :name", params)
        transaction.execute("SELECT 1 FROM {blobs} WHERE name = :name {for_update}", params)
        transaction.execute(
            "DELETE FROM {blobs} WHERE name = :name AND NOT EXISTS (SELECT 1 FROM {blob_uses} WHERE name = :name)",
            params,
        )
