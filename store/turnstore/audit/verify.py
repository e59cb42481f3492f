"""Verifies a database: each conversation as a bundle's would be, then what only a database has."""

from collections.abc import Callable, Iterator, Sequence

from turnstore_projections import forgetting, verifying
from turnstore_projections.errors import CorruptLog
from turnstore_projections.verifying import Problem, Report

from ..journal import Journal
from ..log import families
from ..log.branches import Log
from ..log.database import Database
from ..log.families import Family
from ..progress import Progress
from .scope import Meter, scope, tenants_in
from .seals import Expected, SealSource
from .snapshots import Snapshots

__all__ = ["Report", "settled", "verify"]


def verify(
    journal: Journal,
    tenant: str | None,
    conversations: Sequence[str],
    seal: SealSource | None,
    progress: Progress | None,
) -> Report:
    database, expected, report = journal.log.database, Expected(seal, tenant, conversations), Report()
    gone = [id for id in conversations if expected.names(tenant, id) and not journal.log.find(tenant or "", id)]
    present = [id for id in conversations if id not in gone]
    if present or not gone:
        covered = scope(database, tenant, present)
        meter = Meter(progress, covered.events)
        for family in covered.families:
            report.add(_conversation(journal.log, family, expected.take(family), meter))
        meter.finish()
    report.fail(*expected.missing(), *(() if conversations else _lost(database, tenant)))
    report.unsealed = expected.unsealed
    return report


def settled(family: Family, check: Callable[[Family], Report]) -> Report:
    """Runs `check`, and again if what it found may be the work of an erasure that came as it read."""
    while True:
        try:
            report = check(family)
        except CorruptLog as error:
            report = Report(conversations=1)
            report.fail(Problem(family.tenant, family.id, None, None, error.cause))
        now = None if report.ok else Family.read(family.query, family.key)
        if now is None or now.root.epoch == family.root.epoch:
            return report
        family = now


def _conversation(log: Log, first_seen: Family, sealed: dict[tuple[str, int], bytes], meter: Meter) -> Report:
    def check(family: Family) -> Report:
        shortcuts = Snapshots(log, family)
        report = verifying.verify(family, sealed, meter.advance, shortcuts.watch)
        found = [*_columns(family, report), *(shortcuts.problems() if report.ok else ())]
        report.fail(*(Problem(family.tenant, family.id, *problem) for problem in found))
        return report

    with meter.over(first_seen.size):
        return settled(first_seen, check)


def _columns(family: Family, report: Report) -> Iterator[tuple[str | None, int, str]]:
    for record in family.records:
        member = family.members[record.id]
        if (member.tenant, member.epoch) != (family.tenant, family.root.epoch):
            yield record.id, record.forked_at + 1, "The branch's tenant or epoch is not its conversation's."
    if family.root.rows != report.events:
        ids = {member.stream: id for id, member in family.members.items()}
        for stream, point in family.strays():
            yield ids.get(stream), point, "From here on there are events that no branch's record accounts for."


def _lost(database: Database, tenant: str | None) -> Iterator[Problem]:
    """Conversations and forks that no longer have a root's record to be found by."""
    for _, listed_under, start in families.first_events(database):
        envelope = forgetting.envelope_of(start or b"") or []
        owner, id = map(str, envelope[1:]) if len(envelope) == 3 else (None, None)
        misfiled = tenant is not None and tenant == owner != listed_under
        if misfiled or (listed_under is None and (tenant is None or owner is None)):
            yield Problem(owner, id, id, 1, "There are events of a conversation that has no record.")
    for name in tenants_in(database, tenant):
        for id, forked_at in families.rootless(database, name):
            yield Problem(name, None, id, forked_at, "The branch's conversation has no record.")
