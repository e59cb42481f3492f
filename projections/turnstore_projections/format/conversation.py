"""A whole conversation as stored rows, wherever they are kept: what audits and erasures work on."""

from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple, Protocol

from ..errors import CorruptLog
from . import codec
from .contents import ContentCodec
from .events import LogEvent

EventRow = tuple[int, str, bytes]  # point, topic, state


class BranchRecord(NamedTuple):
    """What is noted about a branch beside its events. All of it can be checked against them."""

    id: str
    parent: str | None
    forked_at: int  # 0 on a root
    head: int
    hash: bytes
    status: str
    life: int = 0  # how many earlier branches have had this id, and been buried


class ConversationRows(Protocol):
    """One conversation in a database or a bundle, with nothing checked yet."""

    tenant: str
    id: str
    records: list[BranchRecord]

    @property
    def codec(self) -> ContentCodec: ...

    def rows(self, branch: BranchRecord) -> Iterable[EventRow]:
        """The branch's own rows, through its head."""

    def row(self, branch: BranchRecord, point: int) -> EventRow | None: ...


def descent(records: list[BranchRecord]) -> list[BranchRecord]:
    """Each branch, then its forks from the latest to the earliest. Those that no root leads to come last.

    In this order a branch overwrites only points that no later one inherits, so one table by point serves them all.
    """
    forks: dict[str | None, list[BranchRecord]] = {}
    for record in sorted(records, key=lambda record: (record.forked_at, record.id)):
        forks.setdefault(record.parent, []).append(record)
    ordered, pending = [], forks.pop(None, [])
    while pending:
        ordered.append(record := pending.pop())
        pending += forks.pop(record.id, ())
    return ordered + [record for rest in forks.values() for record in rest]


def life_of(conversation: ConversationRows) -> int:
    """How many earlier conversations or branches have had its id."""
    return next((record.life for record in conversation.records if record.id == conversation.id), 0)


def hash_at(conversation: ConversationRows, branch: BranchRecord, point: int) -> bytes | None:
    row = conversation.row(branch, point)
    return codec.hash_of(row[2]) if row else None


def event_at(conversation: ConversationRows, branch: BranchRecord, point: int) -> LogEvent | None:
    """Reads and checks one of the branch's own events. It gives None for the first, which only opens the branch."""
    if point == branch.forked_at + 1:
        return None
    row, previous = conversation.row(branch, point), hash_at(conversation, branch, point - 1)
    if row is None or previous is None:
        raise CorruptLog(f"The event at point {point - (row is not None)} of branch {branch.id!r} is missing.")
    return conversation.codec.decode(point, branch.id, row[1], row[2], previous)


def readable_events(
    conversation: ConversationRows, branch: BranchRecord, parent: BranchRecord | None, topics: Container[str]
) -> Iterator[LogEvent]:
    """The branch's own events of some topics, less any that are damaged. Erasure must work on what is left."""
    link = (hash_at(conversation, parent, branch.forked_at) if parent else None) or codec.GENESIS
    for point, topic, state in conversation.rows(branch):
        if topic in topics:
            with suppress(CorruptLog):
                yield conversation.codec.decode(point, branch.id, topic, state, link)
        link = codec.hash_of(state)
