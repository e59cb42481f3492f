"""Which conversations an audit covers: some by id or owner, one tenant's, or with a tenant of None every tenant's."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from turnstore_projections.errors import CorruptLog, InvalidInput
from turnstore_projections.format.codec import GENESIS
from turnstore_projections.format.events import TOPICS, ConversationCreated
from turnstore_projections.format.unchecked import owner_mark
from turnstore_projections.validation import check_name

from ..engine.reader import not_found
from ..log import conversations, tombstones
from ..log.branches import Log
from ..log.conversations import StoredConversation
from ..log.database import Database, Row
from ..progress import Progress


class Scope(NamedTuple):
    """The conversations to go through, and how many events they have in all.

    The `tombstones` are read only as they are taken. Take them last, so that no erasure meanwhile is missed.
    """

    conversations: Iterable[StoredConversation]
    events: int
    tombstones: Iterable[Row]


def scope(log: Log, tenant: str | None, ids: Iterable[str] | None = None, owner: str | None = None) -> Scope:
    """Only where both `ids` and `owner` are None does it cover everything."""
    if ids is not None or owner is not None:
        if tenant is None:
            raise InvalidInput("An id or an owner holds within one tenant.", "Name that tenant, not all of them.")
        chosen = None if ids is None else _distinct(ids)
        found = deque(_selected(log, tenant, chosen, owner))
        buried = tombstones.rows_of(log.database.query, tenant, chosen) if owner is None else ()
        return Scope((found.popleft() for _ in range(len(found))), sum(each.size for each in found), buried)
    tenants = tenants_in(log.database, tenant)
    every = (conversation for name in tenants for conversation in conversations.of_tenant(log, name))
    events = sum(conversations.count_events(log.database, name) for name in tenants)
    return Scope(every, events, tombstones.rows_of(log.database.query, tenant))


def _distinct(ids: Iterable[str]) -> list[str]:
    if isinstance(ids, str | bytes) or not isinstance(ids, Iterable):
        raise InvalidInput(f"`ids` is of type {type(ids).__name__}.", "Pass a list of conversation ids.")
    return list(dict.fromkeys(check_name(id, "conversation id") for id in ids))


def _selected(log: Log, tenant: str, ids: list[str] | None, owner: str | None) -> list[StoredConversation]:
    if ids is None:
        keys = owned_by(log, tenant, owner or "")
        return [found for key in keys if (found := StoredConversation.read(log, key))]
    chosen = [named(log, tenant, id) for id in ids if owner is not None or not is_buried(log, tenant, id)]
    if owner is not None:
        for conversation in chosen:
            first = conversation.row(next(r for r in conversation.records if r.id == conversation.id), 1)
            if first is None or not _has_owner(log, tenant, conversation.key, first[2], owner):
                raise not_found(conversation.id)
    return chosen


def owned_by(log: Log, tenant: str, owner: str) -> Iterator[int]:
    """The keys of an owner's conversations. They are found in the events, so that no derived table can hide one."""
    check_name(owner, "owner")
    if not log.keyring.encrypted:  # The database can then do the looking.
        yield from conversations.marked(log.database, tenant, owner_mark(owner))
        return
    for page in conversations.first_rows(log.database, tenant):
        readable = log.keyring.with_keys(key for key, _ in page)
        yield from (key for key, state in page if key in readable and _has_owner(log, tenant, key, state or b"", owner))


def _has_owner(log: Log, tenant: str, key: int, first_row: bytes, owner: str) -> bool:
    if not log.keyring.encrypted:
        return owner_mark(owner) in first_row
    with suppress(CorruptLog):
        created = log.codec(tenant, key).decode(1, "", TOPICS[ConversationCreated], first_row, GENESIS)
        return isinstance(created, ConversationCreated) and created.owner == owner
    return False


def tenants_in(database: Database, tenant: str | None) -> list[str]:
    return conversations.tenants(database) if tenant is None else [tenant]


def is_buried(log: Log, tenant: str, id: str) -> bool:
    """Whether the id is that of a conversation of which only a tombstone is left."""
    found = log.find(tenant, id)
    return bool(found and found[1].buried)


def named(log: Log, tenant: str, id: str) -> StoredConversation:
    key = conversations.key_of(log.database.query, tenant, check_name(id, "conversation id"))
    conversation = None if key is None else StoredConversation.read(log, key)
    if conversation is None or conversation.tenant != tenant:
        raise not_found(id)
    if conversation.id != id and conversation.root.stream == 0:
        raise InvalidInput(f"{id!r} is a fork, not a conversation.", f"Name its conversation, {conversation.id!r}.")
    return conversation


class Meter:
    """Tells a caller's `progress` how far the work has come."""

    def __init__(self, progress: Progress | None, total: int) -> None:
        self.progress, self.total, self.done = progress, total, 0
        self.advance(0)

    def advance(self, count: int) -> None:
        self.done += count
        if self.progress:
            self.progress(min(self.done, self.total), self.total)

    @contextmanager
    def over(self, count: int) -> Iterator[None]:
        """A piece of the work, which counts in full at its end whatever was told on the way."""
        end = self.done + count
        yield
        self.advance(end - self.done)

    def finish(self) -> None:
        self.advance(self.total - self.done)
