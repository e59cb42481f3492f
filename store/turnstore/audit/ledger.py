"""Reads a conversation for its cache ledger."""

from typing import TYPE_CHECKING

from turnstore_projections.events import Event
from turnstore_projections.ledger import Ledger, Stream, reckon

from ..journal import Journal
from ..log.branches import Ref, Tip
from ..reader import Reader
from .prices import Prices

if TYPE_CHECKING:
    from ..store import Store


def ledger_named(store: "Store", id: str, forks: bool | None) -> Ledger:
    """`forks` is by default on for a conversation's id. That id names the forks even if its branch is deleted."""
    if forks is not False and store.status(id) == "deleted":
        root = store.tree(id)
        survivor = next((node for node in root if not node.deleted), None)
        if survivor and root.id == id:
            id, forks = survivor.id, True
    branch = store.branch(id)
    return branch.ledger(forks=branch.forked_at is None if forks is None else forks)


def ledger_of(journal: Journal, ref: Ref, forks: bool) -> Ledger:
    def streams(_: Reader) -> list[Stream]:
        family = journal.log.family(ref)
        ids: dict[int | None, str] = {member.stream: member.id for member, _ in family}
        return [
            Stream(m.id, ids.get(m.parent), _own_events(journal, m, tip), tip.status != "live") for m, tip in family
        ]

    return reckon(ref.root, journal.scan(ref, streams), lambda branch: forks or branch == ref.id, Prices())


def _own_events(journal: Journal, ref: Ref, tip: Tip) -> list[Event]:
    return Reader(journal.log, ref, tip).read(ref.forked_at + 1, tip.head).events
