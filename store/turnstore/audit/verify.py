"""Verifies a database: each conversation as a bundle's would be, then what only a database has."""

from collections.abc import Callable, Iterator, Sequence

from turnstore_projections.audit import verification
from turnstore_projections.audit.verification import Problem, Report
from turnstore_projections.errors import CorruptLog
from turnstore_projections.format.tombstones import BuriedBranch
from turnstore_projections.format.unchecked import tenant_and_id

from ..engine.context import Context
from ..log import blobs, conversations, tombstones
from ..log.branches import Log
from ..log.conversations import StoredConversation
from ..log.database import Database, Row
from ..progress import Progress
from .scope import Meter, scope, tenants_in
from .seals import Expected, SealSource
from .snapshots import SnapshotCheck

__all__ = ["Report", "settled", "verify"]


def verify(
    context: Context,
    tenant: str | None,
    conversations: Sequence[str],
    seal: SealSource | None,
    progress: Progress | None,
) -> Report:
    database, expected, report = context.database, Expected(seal, tenant, conversations), Report()
    log = context.log
    present = [id for id in conversations if log.find(tenant or "", id) or not expected.names(tenant, id)]
    if present or not conversations:
        covered = scope(log, tenant, present or None)
        meter = Meter(progress, covered.events)
        for conversation in covered.conversations:
            if own := _conversation(log, conversation, expected.hashes_of(conversation), meter):
                expected.met(conversation)
                report.add(own)
        for row in covered.tombstones:
            report.add(_tombstone(database, row, expected))
        meter.finish()
    report.fail(*expected.missing(), *(() if conversations else _lost(database, tenant)))
    report.unsealed = expected.unsealed
    return report


def settled(conversation: StoredConversation, check: Callable[[StoredConversation], Report]) -> Report | None:
    """Runs `check`, and again if what it found may be the work of an erasure that came as it read.

    It gives None for a conversation that was buried meanwhile.
    """
    while True:
        try:
            report = check(conversation)
        except CorruptLog as error:
            report = Report(conversations=1)
            report.fail(Problem(conversation.tenant, conversation.id, None, None, error.cause))
        if report.ok:
            return report
        if (now := StoredConversation.read(conversation.log, conversation.key)) is None:
            return None
        if now.root.epoch == conversation.root.epoch:
            return report
        conversation = now


def _tombstone(database: Database, row: Row, expected: Expected) -> Report:
    try:
        tombstone = tombstones.record_in(row)
    except CorruptLog as error:
        (report := Report()).fail(Problem(str(row[1]), None, None, None, error.cause))
        return report
    report = expected.check(tombstone)
    if not all(_is_marked_as_used(database, row[0], branch) for branch in tombstone.branches):
        report.fail(Problem(tombstone.tenant, None, None, None, "An erased branch's id is not marked as used."))
    return report


def _is_marked_as_used(database: Database, conversation: int, branch: BuriedBranch) -> bool:
    """Its id must lead to its tombstone, or to a later life. Otherwise an old bundle could bring it back."""
    holder = tombstones.holder(database.query, bytes.fromhex(branch.name))
    if holder is None or {*map(type, holder)} != {int}:
        return False
    return holder.life > branch.life or (holder.conversation, holder.life) == (conversation, branch.life)


def _conversation(
    log: Log, first_seen: StoredConversation, sealed: dict[tuple[str, int], bytes], meter: Meter
) -> Report | None:
    def check(conversation: StoredConversation) -> Report:
        shortcuts = SnapshotCheck(log, conversation)
        report = verification.verify(conversation, sealed, meter.advance, shortcuts.watch)
        found = [*_columns(conversation, report), *(shortcuts.problems() if report.ok else ())]
        report.fail(*(Problem(conversation.tenant, conversation.id, *problem) for problem in found))
        return report

    with meter.over(first_seen.size):
        return settled(first_seen, check)


def _columns(conversation: StoredConversation, report: Report) -> Iterator[tuple[str | None, int, str]]:
    ids = {member.stream: id for id, member in conversation.members.items()}
    for stream, point in sorted(conversation.mistyped):
        yield ids.get(stream), point, "A column of the event's row has the wrong type."
    for record in conversation.records:
        member = conversation.members[record.id]
        if not conversation.is_findable(record):
            yield record.id, record.forked_at + 1, "The branch's id does not lead to it."
        if not member.well_typed:
            yield record.id, record.forked_at + 1, "A column of the branch's record has the wrong type."
        if (member.tenant, member.epoch) != (conversation.tenant, conversation.root.epoch):
            yield record.id, record.forked_at + 1, "The branch's tenant or epoch is not its conversation's."
    if conversation.codec.locked and conversation.log.keyring.master:
        yield conversation.id, 1, "The conversation's key is gone. If this is an old copy of the store, erase it again."
    if (named := conversation.codec.named) and named - blobs.used_by(conversation.query, conversation.key):
        yield conversation.id, 1, "The conversation names a blob with no record of that use, so the blob could be lost."
    if conversation.root.rows != report.events:
        for stream, point in conversation.strays():
            yield ids.get(stream), point, "From here on there are events that no branch's record accounts for."


def _lost(database: Database, tenant: str | None) -> Iterator[Problem]:
    """Conversations and forks that no longer have a root's record to be found by."""
    for _, listed_under, start in conversations.first_events(database):
        its_tenant, id = tenant_and_id(start or b"")
        misfiled = tenant is not None and tenant == its_tenant != listed_under
        if misfiled or (not isinstance(listed_under, str) and (tenant is None or its_tenant is None)):
            yield Problem(its_tenant, id, id, 1, "There are events of a conversation that has no record.")
    for name in tenants_in(database, tenant):
        for id, forked_at in conversations.rootless(database, name):
            yield Problem(name, None, id, forked_at, "The branch's conversation has no record.")
