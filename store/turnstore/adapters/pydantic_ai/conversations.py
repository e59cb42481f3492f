"""pydantic-ai's storage primitives, over a mirror of each conversation's branch."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from pydantic_ai import Conversation, UserError
from pydantic_ai._conversation_marks import mark_stored
from pydantic_ai.conversation_store import (
    ConversationConflict,
    ConversationDetails,
    ConversationEntry,
    ConversationRecord,
    ConversationStore,
)

from turnstore_projections.errors import Conflict, Erased, NotFound
from turnstore_projections.payloads.profile import Profile

from ...branch import Branch
from ...recording_client import recording_to
from ...store import Store
from ..backend import WORKERS
from ..mirror import CACHE_BYTES, Mirrors
from .dialogue import DETAILS, Dialogue, json_of

T = TypeVar("T")


class TurnstoreConversationStore(ConversationStore):
    """Keeps each conversation as the branch of that id in `store`, with its scope as the owner.

    `profile` is only needed for `branch.payload()`.
    """

    def __init__(self, store: Store, *, profile: Profile | None = None, cache_bytes: int = CACHE_BYTES) -> None:
        self.store = store
        self._dialogues = Mirrors(store, "pydantic-ai", profile, Dialogue, cache_bytes)

    async def load(
        self, conversation_id: str, *, limit: int | None = None, scope: str | None = None
    ) -> Conversation | None:
        """As the base class's, in one visit to the store and without making entries."""
        if limit is not None and limit < 0:
            raise UserError("`limit` must not be negative.")

        def read(dialogue: Dialogue) -> Conversation | None:
            record = dialogue.record()
            if record is None or scope not in (None, record.scope):
                return None
            conversation = Conversation(
                messages=dialogue.copies(dialogue.line(record.head_id, limit)),
                usage=record.usage,
                conversation_id=record.conversation_id,
                deferred_tool_requests=record.deferred_tool_requests,
                revision=record.revision,
            )
            mark_stored(conversation, conversation.messages)
            return conversation

        return await WORKERS.run(partial(self._with, conversation_id, read))

    async def read_record(self, conversation_id: str) -> ConversationRecord | None:
        return await WORKERS.run(partial(self._with, conversation_id, Dialogue.record))

    async def read_records(self, *, scope: str | None = None, limit: int | None = None) -> Sequence[ConversationRecord]:
        def read() -> list[ConversationRecord]:
            records: list[ConversationRecord] = []
            for time, name in sorted(self._dialogues.activity(scope), reverse=True):
                if limit is not None and len(records) >= limit and (not limit or records[limit - 1].updated_at >= time):
                    break  # no record is newer than its branch's last event
                with suppress(Erased):
                    records += filter(None, [self._with(name, Dialogue.record)])
                records.sort(key=lambda record: record.updated_at, reverse=True)
            return records[:limit]

        return await WORKERS.run(read)

    async def _history_of(
        self, record: ConversationRecord, *, limit: int | None = None, up_to: str | None = None
    ) -> list[ConversationEntry] | None:
        """The base class reads every history through this, which unlike `read_history` is told the conversation."""

        def read(dialogue: Dialogue) -> list[ConversationEntry] | None:
            current = dialogue.revision == record.revision
            return dialogue.history(record.head_id if up_to is None else up_to, limit) if current else None

        return await WORKERS.run(partial(self._with, record.conversation_id, read))

    async def read_history(self, head_id: str | None, *, limit: int | None = None) -> list[ConversationEntry]:
        """An entry's id does not say where it is, so this looks through the conversations, the latest first."""

        def read(dialogue: Dialogue) -> list[ConversationEntry] | None:
            return dialogue.history(head_id, limit) if head_id in dialogue.entries else None

        def search() -> Iterator[list[ConversationEntry] | None]:
            for name in self._dialogues.names(None):
                with suppress(Erased):
                    yield self._with(name, read)

        found = await WORKERS.run(lambda: next((f for f in search() if f is not None), None)) if head_id else []
        if found is None:
            raise KeyError(head_id)
        return found

    async def read_entry(self, entry_id: str) -> ConversationEntry:
        return (await self.read_history(entry_id, limit=1))[0]

    async def write_record(
        self,
        record: ConversationRecord,
        *,
        new_entries: Sequence[ConversationEntry] = (),
        expected_revision: str | None,
    ) -> None:
        forks = expected_revision is None and record.forked_from and record.head_id and not new_entries
        await WORKERS.finish(
            partial(self._fork, record) if forks else partial(self._save, record, new_entries, expected_revision)
        )

    def _save(self, record: ConversationRecord, new: Sequence[ConversationEntry], expected: str | None) -> None:
        id = record.conversation_id

        def save(dialogue: Dialogue) -> bool:
            needed = {record.head_id, *(entry.parent_id for entry in new)} - {None, *(entry.id for entry in new)}
            if dialogue.revision != expected or not all(entry in dialogue.entries for entry in needed):
                return False
            dialogue.save(record, new)
            return True

        try:
            saved = (self._dialogues.read if expected else self._dialogues.write)(id, record.scope, save)
        except NotFound:
            raise ConversationConflict(id, message=f"Conversation {id!r} belongs to another scope.") from None
        if not saved:
            raise ConversationConflict(id)

    def _fork(self, record: ConversationRecord) -> None:
        """Within a scope a fork shares its parent's rows. Across scopes it is a copy, so that each is erased alone."""
        id, parent, head = record.conversation_id, record.forked_from or "", record.head_id or ""
        branch_id, status = self._dialogues.locate(id)

        def start(source: Dialogue) -> Dialogue | list[ConversationEntry] | None:
            if head not in source.entries:
                return None
            if status or source.owner != record.scope:
                return source.history(head)
            with suppress(Conflict):
                source.branch.fork(source.entries[head].point, id=branch_id)
                return source
            return None

        source = self._with(parent, start)
        if isinstance(source, list):
            return self._save(record, source, None)
        if source is None:
            raise ConversationConflict(id)
        return self._with(id, lambda fork: fork.save(record, (), source.bequest(head, fork)))

    async def write_details(
        self,
        conversation_id: str,
        details: ConversationDetails,
        *,
        expected_revision: str,
        expected: ConversationDetails | None = None,
    ) -> ConversationRecord:
        if unknown := {*details, *(expected or ())} - set(DETAILS):
            raise NotImplementedError(f"A conversation has no detail {min(unknown)!r}.")

        def write(dialogue: Dialogue) -> ConversationRecord | None:
            record = dialogue.record()
            wanted = {"revision": expected_revision, **(expected or {})}
            if record is None or any(getattr(record, name) != value for name, value in wanted.items()):
                return None
            fields = json_of(replace(record, **details))
            dialogue.append({"fields": {name: fields[name] for name in details}})
            return replace(record, **{name: fields[name] for name in details})

        if written := await WORKERS.finish(partial(self._with, conversation_id, write)):
            return written
        raise ConversationConflict(conversation_id)

    async def delete(self, conversation_id: str, *, scope: str | None = None) -> None:
        """Destroys all of it that no fork inherits. Its id can be used again, even after `store.erase`."""
        try:
            await super().delete(conversation_id, scope=scope)
        except Erased:
            await WORKERS.finish(partial(self._dialogues.free, conversation_id))

    async def delete_record(self, conversation_id: str, *, expected_revision: str) -> None:
        def delete(dialogue: Dialogue) -> object:
            return dialogue.revision == expected_revision and dialogue.branch.delete()

        with suppress(NotFound):
            if await WORKERS.finish(partial(self._with, conversation_id, delete)):
                return
        raise ConversationConflict(conversation_id)

    async def open_branch(self, conversation_id: str, *, scope: str | None = None) -> Branch:
        """The conversation's branch, which is created for `scope` if need be."""
        return await WORKERS.run(lambda: self._dialogues.write(conversation_id, scope, lambda found: found.branch))

    async def recording(
        self, conversation_id: str, *, scope: str | None = None, **options: Any
    ) -> AbstractContextManager[None]:
        """A block in which any `turnstore.recording()` client records to this conversation, as in `recording_to`."""
        return recording_to(await self.open_branch(conversation_id, scope=scope), messages=False, **options)

    def _with(self, conversation_id: str, use: Callable[[Dialogue], T]) -> T | None:
        return self._dialogues.read(conversation_id, None, use)
