"""Which conversations an audit covers: some by name, one tenant's, or with a tenant of None every tenant's."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from turnstore_projections.errors import InvalidInput
from turnstore_projections.validation import check_name

from ..engine.reader import not_found
from ..log import conversations
from ..log.conversations import StoredConversation
from ..log.database import Database
from ..progress import Progress


class Scope(NamedTuple):
    conversations: Iterable[StoredConversation]
    events: int


def scope(database: Database, tenant: str | None, ids: Sequence[str] = ()) -> Scope:
    if ids:
        if tenant is None:
            raise InvalidInput("A conversation's id holds within one tenant.", "Name that tenant, not all of them.")
        ids = list(dict.fromkeys(check_name(id, "conversation id") for id in ids))
        found = [named(database, tenant, id) for id in ids]
        return Scope((found.pop(0) for _ in ids), sum(conversation.size for conversation in found))
    tenants = tenants_in(database, tenant)
    every = (conversation for name in tenants for conversation in conversations.of_tenant(database, name))
    return Scope(every, sum(conversations.count_events(database, name) for name in tenants))


def tenants_in(database: Database, tenant: str | None) -> list[str]:
    return conversations.tenants(database) if tenant is None else [tenant]


def named(database: Database, tenant: str, id: str) -> StoredConversation:
    key = conversations.key_of(database.query, tenant, check_name(id, "conversation id"))
    conversation = None if key is None else StoredConversation.read(database.query, key)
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
