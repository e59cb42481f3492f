"""Reads a conversation for its cache ledger."""

from turnstore_projections.events import Event
from turnstore_projections.ledger import Ledger, Stream, reckon

from ..journal import Journal
from ..log.branches import Ref, Tip
from ..reader import Reader
from .prices import Prices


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
