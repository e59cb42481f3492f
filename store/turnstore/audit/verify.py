"""Verifies a database: each conversation as a bundle's would be, then what only a database has."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields

from turnstore_projections import events as ev
from turnstore_projections import forgetting, snapshots, verifying
from turnstore_projections.errors import CorruptLog
from turnstore_projections.history import History, surviving
from turnstore_projections.records import Record
from turnstore_projections.verifying import Problem, Report
from turnstore_projections.views import View, Views

from ..journal import Journal
from ..log import families
from ..log.branches import Log, Ref, Tip
from ..log.database import Database
from ..log.families import Family
from ..reader import Overtaken, Reader
from .scope import Meter, Progress, scope, tenants_in
from .seals import Expected, SealSource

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
        report = verifying.verify(family, sealed, meter.advance)
        found = [*_columns(family, report), *(_snapshots(log, family) if report.ok else ())]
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


def _snapshots(log: Log, family: Family) -> Iterator[tuple[str | None, int, str]]:
    """Snapshots are derived, but requests are built from them."""
    records = {family.members[record.id].stream: record for record in family.records}
    for stream, point, epoch, blob in family.snapshots():
        record = records.get(stream)
        if record and epoch == family.root.epoch and (not snapshots.is_current(blob) or point > record.head):
            continue  # of another release, and never used; or saved since this audit began
        try:
            sound = record and epoch == family.root.epoch and _is_true(_reader(log, family, record), point, blob)
        except (Overtaken, CorruptLog, LookupError, TypeError, ValueError, AttributeError):
            sound = False
        if not sound:
            yield record.id if record else None, point, "A snapshot is not what the log gives. Run `turnstore rebuild`."


def _reader(log: Log, family: Family, record: Record) -> Reader:
    parent = family.members[record.parent].stream if record.parent else None
    stream = family.members[record.id].stream
    ref = Ref.of(family.tenant, record.id, family.id, family.key, stream, parent, record.forked_at)
    return Reader(log, ref, Tip(record.head, record.hash, family.root.epoch, "live"))


def _is_true(reader: Reader, point: int, blob: bytes) -> bool:
    if (unpacked := snapshots.unpack(blob)) is None:
        return False
    saved, views, link = unpacked
    history = _fold(reader, point)
    # The round trip gives both the same types.
    true = snapshots.unpack(snapshots.pack(history, Views(), reader.read(point, point).hash))
    if true is None or (_state(saved), link) != (_state(true[0]), true[2]):
        return False
    return all(_renders_as(view, history) for view in views)


def _fold(reader: Reader, through: int) -> History:
    rewinds = surviving([event for event in reader.sparse("rewind") if event.point <= through])[0]
    undone = [range(event.to + 1, event.point) for event in reversed(rewinds) if isinstance(event, ev.Rewound)]
    history = History()
    for event in reader.scan(1, through, window=families.PAGE):
        while undone and event.point >= undone[-1].stop:
            undone.pop()
        if not (undone and event.point in undone[-1]) or type(event) is ev.Erasure:
            history.fold([event])
    return history


def _state(history: History) -> list[object]:
    sent = [(key, s._replace(items=s.items[: s.length])) for key, s in history.sent.items()]
    return [sent, *(getattr(history, field.name) for field in fields(History) if field.name != "sent")]


def _renders_as(saved: View, history: History) -> bool:
    claimed, saved.digests, lane = saved.digests, {}, saved.lane
    setup = history.active._replace(
        wire=lane.wire, signer=lane.signer, toolless=lane.toolless, marker_room=lane.markers, cache_key=None
    )._replace(binding=saved.binding or "")
    views = Views([saved]).current(history, setup), Views().current(history, setup)
    ours, true = ((v.buffer, v.items, v.omitted, v.role, v.last, v.markers, v.restarted_at) for v in views)
    return ours == true and all(views[1].digest(size) == claimed[size] for size in sorted(claimed))
