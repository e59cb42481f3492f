"""What the log needs of a database: eventsourcing's recorder, with guarded inserts, and plain SQL for the rest.

Statements are written once for both databases. `:name` is a parameter. `{name}` is a fragment from the driver's
dialect or, failing that, a table.
"""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, ClassVar, NamedTuple, Protocol
from uuid import UUID

from eventsourcing.persistence import AggregateRecorder, StoredEvent

Params = Mapping[str, Any]
Row = Sequence[Any]

_HALF = 1 << 63


def stream_id(conversation: int, stream: int) -> UUID:
    """A stream's id for the recorder. Its halves are the key columns, so a conversation falls in one partition."""
    return UUID(int=(conversation + _HALF) << 64 | (stream + _HALF))


def stream_columns(originator_id: UUID | str) -> tuple[int, int]:
    number = (UUID(originator_id) if isinstance(originator_id, str) else originator_id).int
    return (number >> 64) - _HALF, (number & (2 * _HALF - 1)) - _HALF


class Guard(NamedTuple):
    """An INSERT or UPDATE that must change one row, in the same transaction, for events to be inserted."""

    sql: str
    params: Params


class Transaction(Protocol):
    def execute(self, sql: str, params: Params = ...) -> list[Row]: ...

    def execute_many(self, sql: str, params: Iterable[Params]) -> None: ...


class Dialect(dict[str, str]):
    def __init__(self, table_prefix: str, **fragments: str) -> None:
        super().__init__(fragments)
        self.table_prefix = table_prefix

    def __missing__(self, table: str) -> str:
        return self.table_prefix + table


class Database(AggregateRecorder):
    """Every method raises StoreUnavailable or CorruptLog in place of the driver's own errors."""

    kind: ClassVar[str]  # "sqlite" or "postgres"

    @abstractmethod
    def insert_events(
        self, stored_events: Sequence[StoredEvent], *, guard: Guard | None = None, durable: bool = True, **_: Any
    ) -> None:
        """All or nothing. Raises eventsourcing's IntegrityError if the guard fails or a key is taken.

        Once a `durable` insert returns, it is on disk with all before it. Any other is visible at once and survives
        a killed process.
        """

    @abstractmethod
    def query(self, sql: str, params: Params) -> list[Row]:
        """One statement that only reads."""

    @abstractmethod
    def transaction(self, *, durable: bool = True) -> AbstractContextManager[Transaction]:
        """For writing. It raises eventsourcing's IntegrityError where a key is taken."""

    @abstractmethod
    def purge(self) -> None:
        """Clears what overwritten and deleted rows left in the database's files, as far as it can."""

    @abstractmethod
    def close(self) -> None: ...

    def write(self, sql: str, params: Params) -> None:
        """One statement that is safe to repeat, and need not be durable."""
        with self.transaction(durable=False) as transaction:
            transaction.execute(sql, params)

    def is_stored(self, conversation: int, stream: int, point: int, hash: bytes) -> bool:
        sql = """SELECT 1 FROM {events} WHERE conversation = :conversation AND stream = :stream AND point = :point
            AND substr(state, 1, 32) = :hash"""
        return bool(self.query(sql, {"conversation": conversation, "stream": stream, "point": point, "hash": hash}))

    def select_events(
        self,
        originator_id: UUID | str,
        *,
        gt: int | None = None,
        lte: int | None = None,
        desc: bool = False,
        limit: int | None = None,
    ) -> Sequence[StoredEvent]:
        span = (-1 if gt is None else gt, _HALF - 1 if lte is None else lte)
        rows = self.select_rows(*stream_columns(originator_id), *span, desc=desc, limit=limit)
        return [StoredEvent(originator_id, *row) for row in rows]

    def select_rows(
        self, conversation: int, stream: int, after: int, through: int, *, desc: bool = False, limit: int | None = None
    ) -> list[Row]:
        """As `select_events`, without the cost of an object a row: each is its point, topic and state."""
        params = {"conversation": conversation, "stream": stream, "after": after, "through": through}
        return self.query(
            f"""SELECT point, topic, state FROM {{events}}
            WHERE conversation = :conversation AND stream = :stream AND point > :after AND point <= :through
            ORDER BY point {"DESC" if desc else "ASC"} LIMIT :limit""",
            {**params, "limit": _HALF - 1 if limit is None else limit},
        )
