"""Redacting a message, deleting a branch and erasing conversations. Each leaves a record in the streams it touches."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Literal

from turnstore_projections import chain, events as ev, forgetting
from turnstore_projections.errors import Erased, InvalidInput
from turnstore_projections.forgetting import Loss
from turnstore_projections.message import Message, to_datetime, to_microseconds
from turnstore_projections.names import check_count, check_name
from turnstore_projections.records import ranges_of

from ..journal import Journal, now
from ..log import families, rewriting
from ..log.branches import Ref, Tip
from ..log.database import Transaction
from ..log.families import Family
from ..reader import check_live, not_found
from .scope import named
from .seals import Head

Action = Literal["redact", "delete", "erase"]
MAX_REASON = 2000


@dataclass(slots=True)
class Receipt:
    """What an erasure destroyed, or on a dry run would destroy. A repeated one finds nothing."""

    action: Action
    time: datetime
    reason: str | None
    dry_run: bool
    conversations: list[str] = field(default_factory=list)
    branches: list[str] = field(default_factory=list)
    events: int = 0
    messages: int = 0
    requests: int = 0
    records: list[Head] = field(default_factory=list)  # the erasure events that it appended
    summaries: list[Message] = field(default_factory=list)  # those that covered a redacted message


def redact(journal: Journal, ref: Ref, point: int, reason: str | None) -> list[Message]:
    return redaction(journal, ref, point, reason, False).summaries


def redaction(journal: Journal, ref: Ref, point: int, reason: str | None, dry_run: bool) -> Receipt:
    check_count(point, "point")
    erasure = _Erasure(journal, "redact", reason, dry_run)

    def plan(family: Family) -> list[Loss]:
        check_live(ref, _tip(family, ref))
        losses, covering = forgetting.redacting(family, ref.id, point)
        erasure.receipt.summaries += map(Message, sorted(covering, key=lambda said: (said.point, said.branch)))
        return losses

    return erasure.run([ref.conversation], plan)


def delete(journal: Journal, ref: Ref, reason: str | None, dry_run: bool = False) -> Receipt:
    def plan(family: Family) -> list[Loss]:
        if _tip(family, ref).status == "erased":
            raise Erased(f"Conversation {ref.root!r} was erased.", "Nothing of it is left to delete.")
        return forgetting.deleting(family, ref.id)

    return _Erasure(journal, "delete", reason, dry_run).run([ref.conversation], plan)


def erase(
    journal: Journal,
    tenant: str,
    conversation: str | None,
    owner: str | None,
    before: datetime | None,
    reason: str | None,
    dry_run: bool,
) -> Receipt:
    """Finds its conversations in the events themselves, so that no state of a derived table can hide one."""
    if [conversation, owner, before].count(None) != 2:
        raise InvalidInput("An erasure takes exactly one selector.", "Name a conversation, an owner or a time.")
    erasure, database = _Erasure(journal, "erase", reason, dry_run), journal.log.database
    if conversation is not None:
        return erasure.run([named(database, tenant, conversation).key], forgetting.erasing)
    if owner is not None:
        mark = forgetting.owner_mark(check_name(owner, "owner"))
        return erasure.run(families.marked(database, tenant, mark), forgetting.erasing)
    if not isinstance(before, datetime):
        raise InvalidInput(f"`before` is of type {type(before).__name__}.", "Pass a datetime.")
    time = to_microseconds(before)
    quiet = (key for key, row in families.latest_rows(database, tenant) if not forgetting.active_since(row, time))
    return erasure.run(quiet, partial(_erasing_if_idle, time))


def _erasing_if_idle(time: int, family: Family) -> list[Loss]:
    """Decided under the conversation's lock, so a write that comes first saves it."""
    rows = (row for branch in family.records for row in family.rows(branch))
    return [] if any(forgetting.active_since(row, time) for row in rows) else forgetting.erasing(family)


def _tip(family: Family, ref: Ref) -> Tip:
    record = next((record for record in family.records if record.id == ref.id), None)
    if record is None:
        raise not_found(ref.id)
    return Tip(record.head, record.hash, family.root.epoch, record.status)  # type: ignore[arg-type]


class _Erasure:
    def __init__(self, journal: Journal, action: Action, reason: str | None, dry_run: bool) -> None:
        self.journal, self.database, self.time = journal, journal.log.database, now()
        reason = None if reason is None else check_name(reason, "reason", MAX_REASON)
        self.receipt = Receipt(action, to_datetime(self.time), reason, bool(dry_run))

    def run(self, keys: Iterable[int], plan: Callable[[Family], list[Loss]]) -> Receipt:
        """One transaction a conversation, so that a long sweep holds up no writer for long."""
        for key in keys:
            if self.receipt.dry_run:
                if family := Family.read(self.database.query, key):
                    self._count(family, plan(family))
                continue
            with self.database.transaction() as transaction:
                if family := rewriting.lock(transaction, key):
                    self._apply(transaction, family, plan(family))
            self.journal.cache.forget(key)
        if not self.receipt.dry_run:
            self.database.purge()
        self.receipt.conversations.sort()
        return self.receipt

    def _apply(self, transaction: Transaction, family: Family, losses: list[Loss]) -> None:
        for loss in losses:
            doomed = (row for row in family.rows(loss.branch) if row[0] in loss.topics) if loss.topics else ()
            blanks = ((point, topic, forgetting.destroyed(state)) for point, topic, state in doomed)
            rewriting.overwrite(transaction, self.database.kind, family.stream(loss.branch), blanks)
        if losses and self.receipt.action == "erase":
            self._destroy_strays(transaction, family)
        for loss in losses:
            self._record(transaction, family, loss)
        if losses:
            rewriting.invalidate(transaction, self.database.kind, family.key)
        self._count(family, losses)

    def _destroy_strays(self, transaction: Transaction, family: Family) -> None:
        """Rows that damage has parted from their branch's record hold content too."""
        for stream in ({"conversation": family.key, "stream": row[0]} for row in family.strays()):
            rows = families.stream_rows(transaction.execute, stream)
            rewriting.overwrite(
                transaction, self.database.kind, stream, ((p, topic, forgetting.destroyed(s)) for p, topic, s in rows)
            )

    def _record(self, transaction: Transaction, family: Family, loss: Loss) -> None:
        branch, stream, receipt = loss.branch, family.stream(loss.branch), self.receipt
        # The two differ only after damage, which following the later of them does not hide.
        head, link = max((branch.head, branch.hash), rewriting.last_row(transaction, stream), key=lambda end: end[0])
        fields = (receipt.action, loss.message, ranges_of(loss.topics), receipt.reason)
        event = ev.Erasure(head + 1, branch.id, False, self.time, *fields)
        topic, state = chain.encode(event, link, os.urandom(chain.SALT_SIZE))
        moved = branch._replace(head=event.point, hash=state[: chain.HASH_SIZE], status=loss.status)
        rewriting.insert(transaction, self.database.kind, stream, [(event.point, topic, state)])
        rewriting.move_branch(transaction, stream, moved)
        receipt.records.append(Head.of(family, moved))

    def _count(self, family: Family, losses: list[Loss]) -> None:
        receipt, topics = self.receipt, Counter(topic for loss in losses for topic in loss.topics.values())
        receipt.conversations += [family.id] if losses else []
        receipt.branches += sorted(loss.branch.id for loss in losses)
        receipt.events += topics.total()
        receipt.messages += topics[ev.TOPICS[ev.Said]]
        receipt.requests += topics[ev.TOPICS[ev.Requested]]
