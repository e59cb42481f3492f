"""Reads a conversation for its cache ledger."""

from turnstore_projections.format.events import LogEvent
from turnstore_projections.ledger import BranchEvents, Ledger, build_ledger

from ..engine.context import Context
from ..engine.reader import Reader
from ..engine.tree import branches_of
from ..log.branches import BranchRef, BranchTip
from .prices import Prices


def ledger_of(context: Context, ref: BranchRef, forks: bool) -> Ledger:
    def streams(_: Reader) -> list[BranchEvents]:
        branches = branches_of(context.log, ref)
        ids: dict[int | None, str] = {member.stream: member.id for member, _ in branches}
        return [
            BranchEvents(m.id, ids.get(m.parent), _own_events(context, m, tip), tip.status != "live")
            for m, tip in branches
        ]

    return build_ledger(
        ref.root, context.journal.scan(ref, streams), lambda branch: forks or branch == ref.id, Prices()
    )


def _own_events(context: Context, ref: BranchRef, tip: BranchTip) -> list[LogEvent]:
    return Reader(context.log, ref, tip).read(ref.forked_at + 1, tip.head).events
