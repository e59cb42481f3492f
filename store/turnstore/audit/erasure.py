"""Redacting a message, deleting a branch and erasing conversations. Each leaves a record in the streams it touches."""

import os
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Literal

from turnstore_projections.audit import erasure_plans
from turnstore_projections.audit.erasure_plans import BranchErasure
from turnstore_projections.audit.redaction import redacting
from turnstore_projections.errors import Erased, InvalidInput
from turnstore_projections.format import codec, events as ev, unchecked
from turnstore_projections.format.ranges import ranges_of
from turnstore_projections.history.message import Message, to_datetime, to_microseconds
from turnstore_projections.validation import check_count, check_name

from ..engine import names
from ..engine.context import Context
from ..engine.journal import now
from ..engine.reader import check_live, not_found
from ..log import conversations, rewriting
from ..log.branches import BranchRef, BranchTip
from ..log.conversations import StoredConversation
from ..log.database import SqlTransaction
from .scope import named, owned_by
from .seals import SealedHead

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
    records: list[SealedHead] = field(default_factory=list)  # the erasure events that it appended
    summaries: list[Message] = field(default_factory=list)  # those that covered a redacted message


def redact(context: Context, ref: BranchRef, point: int, reason: str | None) -> list[Message]:
    return redaction(context, ref, point, reason, False).summaries


def redaction(context: Context, ref: BranchRef, point: int, reason: str | None, dry_run: bool) -> Receipt:
    check_count(point, "point")
    erasure = _Eraser(context, "redact", reason, dry_run)

    def plan(conversation: StoredConversation) -> list[BranchErasure]:
        check_live(ref, _tip(conversation, ref))
        losses, covering = redacting(conversation, ref.id, point)
        erasure.receipt.summaries += map(Message, sorted(covering, key=lambda message: (message.point, message.branch)))
        return losses

    return erasure.run([ref.conversation], plan)


def delete(context: Context, ref: BranchRef, reason: str | None, dry_run: bool = False) -> Receipt:
    def plan(conversation: StoredConversation) -> list[BranchErasure]:
        if _tip(conversation, ref).status == "erased":
            raise Erased(f"Conversation {ref.root!r} was erased.", "Nothing of it is left to delete.")
        return erasure_plans.deleting(conversation, ref.id)

    return _Eraser(context, "delete", reason, dry_run).run([ref.conversation], plan)


def erase(
    context: Context,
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
    erasure, database = _Eraser(context, "erase", reason, dry_run), context.database
    if conversation is not None:
        return _erase_named(erasure, tenant, check_name(conversation, "conversation id"))
    if owner is not None:
        return erasure.run(owned_by(context.log, tenant, owner), erasure_plans.erasing)
    if not isinstance(before, datetime):
        raise InvalidInput(f"`before` is of type {type(before).__name__}.", "Pass a datetime.")
    time = to_microseconds(before)
    quiet = (key for key, row in conversations.latest_rows(database, tenant) if not unchecked.active_since(row, time))
    return erasure.run(quiet, partial(_erasing_if_idle, time))


def _erase_named(erasure: "_Eraser", tenant: str, id: str) -> Receipt:
    """A backend may have used the id again after deleting it. Of a use that is a fork, only that branch goes."""
    log, receipt = erasure.context.log, erasure.receipt
    found = log.find(tenant, id)
    reused = [] if found and found[1].status == "live" else names.reuses_of(log, tenant, id)
    if not reused or (found and not found[0].forked_at):
        erasure.run([named(log, tenant, id).key], erasure_plans.erasing)
    for ref in reused:
        receipt.action = "delete" if ref.forked_at else "erase"
        erasure.run([ref.conversation], partial(_deleting, ref) if ref.forked_at else erasure_plans.erasing)
    receipt.action = "erase"
    return receipt


def _deleting(ref: BranchRef, conversation: StoredConversation) -> list[BranchErasure]:
    return erasure_plans.deleting(conversation, ref.id)


def _erasing_if_idle(time: int, conversation: StoredConversation) -> list[BranchErasure]:
    """Decided under the conversation's lock, so a write that comes first saves it."""
    rows = (row for branch in conversation.records for row in conversation.rows(branch))
    return [] if any(unchecked.active_since(row, time) for row in rows) else erasure_plans.erasing(conversation)


def _tip(conversation: StoredConversation, ref: BranchRef) -> BranchTip:
    record = next((record for record in conversation.records if record.id == ref.id), None)
    if record is None:
        raise not_found(ref.id)
    return BranchTip(record.head, record.hash, conversation.root.epoch, record.status)  # type: ignore[arg-type]


class _Eraser:
    """Carries out one call's plans, and fills in its receipt."""

    def __init__(self, context: Context, action: Action, reason: str | None, dry_run: bool) -> None:
        context.keyring.check_unlocked()
        self.context, self.database, self.time = context, context.database, now()
        reason = None if reason is None else check_name(reason, "reason", MAX_REASON)
        self.receipt = Receipt(action, to_datetime(self.time), reason, bool(dry_run))

    def run(self, keys: Iterable[int], plan: Callable[[StoredConversation], list[BranchErasure]]) -> Receipt:
        """One transaction a conversation, so that a long sweep holds up no writer for long."""
        for key in keys:
            if self.receipt.dry_run:
                if conversation := StoredConversation.read(self.context.log, key):
                    self._count(conversation, plan(conversation))
                continue
            with self.database.erasing() as transaction:
                if conversation := rewriting.lock(self.context.log, transaction, key):
                    self._apply(transaction, conversation, plan(conversation))
            self.context.journal.cache.forget(key)
        if not self.receipt.dry_run:
            self.context.keyring.destroy_doomed()
            self.database.purge()
        self.receipt.conversations.sort()
        return self.receipt

    def _apply(
        self, transaction: SqlTransaction, conversation: StoredConversation, losses: list[BranchErasure]
    ) -> None:
        for loss in losses:
            doomed = (row for row in conversation.rows(loss.branch) if row[0] in loss.topics) if loss.topics else ()
            rewriting.overwrite(transaction, conversation.stream(loss.branch), map(unchecked.destroyed, doomed))
        if losses and self.receipt.action == "erase":
            self._destroy_strays(transaction, conversation)
        for loss in losses:
            self._record(transaction, conversation, loss)
        if losses and self.receipt.action == "erase":
            self.context.keyring.doom(transaction, conversation.key)
        if losses:
            rewriting.invalidate(self.context.log, transaction, conversation.key)
        self._count(conversation, losses)

    def _destroy_strays(self, transaction: SqlTransaction, conversation: StoredConversation) -> None:
        """Rows that damage has parted from their branch's record hold content too."""
        for stream in ({"conversation": conversation.key, "stream": row[0]} for row in conversation.strays()):
            rewriting.overwrite(transaction, stream, map(unchecked.destroyed, conversation.stream_rows(stream)))

    def _record(self, transaction: SqlTransaction, conversation: StoredConversation, loss: BranchErasure) -> None:
        branch, stream, receipt = loss.branch, conversation.stream(loss.branch), self.receipt
        # The two differ only after damage, which following the later of them does not hide.
        head, link = max((branch.head, branch.hash), rewriting.last_row(transaction, stream), key=lambda end: end[0])
        event = ev.ContentErased(
            point=head + 1,
            branch=branch.id,
            erased=False,
            time=self.time,
            action=receipt.action,
            message=loss.message,
            destroyed=ranges_of(loss.topics),
            reason=receipt.reason,
        )
        topic, state, _ = conversation.codec.encode(event, link, os.urandom(codec.SALT_SIZE))
        moved = branch._replace(head=event.point, hash=codec.hash_of(state), status=loss.status)
        rewriting.insert(transaction, stream, [(event.point, topic, state)])
        rewriting.move_branch(transaction, stream, moved)
        receipt.records.append(SealedHead.of(conversation, moved))

    def _count(self, conversation: StoredConversation, losses: list[BranchErasure]) -> None:
        receipt, topics = self.receipt, Counter(topic for loss in losses for topic in loss.topics.values())
        receipt.conversations += [conversation.id] if losses else []
        receipt.branches += sorted(loss.branch.id for loss in losses)
        receipt.events += topics.total()
        receipt.messages += topics[ev.TOPICS[ev.MessageAdded]]
        receipt.requests += topics[ev.TOPICS[ev.RequestIssued]]
