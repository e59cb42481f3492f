"""Which conversations an audit covers: some by name, one tenant's, or with a tenant of None every tenant's."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from turnstore_projections.errors import InvalidInput
from turnstore_projections.names import check_name

from ..log import families
from ..log.database import Database
from ..log.families import Family
from ..progress import Progress
from ..reader import not_found


class Scope(NamedTuple):
    families: Iterable[Family]
    events: int


def scope(database: Database, tenant: str | None, conversations: Sequence[str] = ()) -> Scope:
    if conversations:
        if tenant is None:
            raise InvalidInput("A conversation's id holds within one tenant.", "Name that tenant, not all of them.")
        ids = dict.fromkeys(check_name(id, "conversation id") for id in conversations)
        found = [named(database, tenant, id) for id in ids]
        return Scope((found.pop(0) for _ in ids), sum(family.size for family in found))
    tenants = tenants_in(database, tenant)
    every = (family for name in tenants for family in families.families(database, name))
    return Scope(every, sum(families.count_events(database, name) for name in tenants))


def tenants_in(database: Database, tenant: str | None) -> list[str]:
    return families.tenants(database) if tenant is None else [tenant]


def named(database: Database, tenant: str, id: str) -> Family:
    key = families.key_of(database.query, tenant, check_name(id, "conversation id"))
    family = None if key is None else Family.read(database.query, key)
    if family is None or family.tenant != tenant:
        raise not_found(id)
    if family.id != id and family.root.stream == 0:
        raise InvalidInput(f"{id!r} is a fork, not a conversation.", f"Name its conversation, {family.id!r}.")
    return family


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
