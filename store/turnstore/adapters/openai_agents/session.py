"""A `Session` for the OpenAI Agents SDK."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar, cast

from agents.memory import SessionSettings
from agents.memory.session_settings import coerce_session_settings, resolve_session_limit

from turnstore_projections.commands.edits import FIRST_POINT
from turnstore_projections.commands.inputs import Annotated
from turnstore_projections.errors import BranchBusy, Conflict, InvalidInput
from turnstore_projections.format.events import MessageAdded
from turnstore_projections.history.message import items_in
from turnstore_projections.payloads.profile import Profile

from ...store import Store
from ..backend import WORKERS, Hold, SessionBackend
from ..window import Change, Window, annotated
from . import private
from .runs import Run, let_go

if TYPE_CHECKING:
    from agents import TResponseInputItem

T = TypeVar("T")


class TurnstoreSession(SessionBackend, private.NativeSession):
    """A run holds the branch from its first read to its end."""

    framework, wire = "openai-agents", "openai-responses"

    def __init__(
        self,
        session_id: str,
        store: Store,
        *,
        owner: str | None = None,
        profile: Profile | None = None,
        session_settings: SessionSettings | dict[str, Any] | None = None,
    ) -> None:
        private.connect()
        super().__init__(session_id, store, owner=owner, profile=profile)
        self.session_settings = coerce_session_settings(session_settings or {})

    async def get_items(self, limit: int | None = None) -> "list[TResponseInputItem]":
        count = resolve_session_limit(limit, self.session_settings)
        self._report_limit(count)

        def read(run: Run | None) -> list[Any]:
            if run:
                run.take(self.branch)
            view = self._window.read()
            if run:
                run.saw(view.stored)
            if count is None or count < 0:
                return _items(view.entries)
            return _items(view.entries[-count:])[-count:] if count else []

        return await self._call(read)

    async def add_items(self, items: "list[TResponseInputItem]") -> None:
        if not all(isinstance(item, dict) for item in items):
            raise InvalidInput("A session's items are dicts.", "Pass Responses input items.")

        def add(hold: Hold) -> list[MessageAdded]:
            return self._window.append(hold, cast(Any, items), {})

        def write(run: Run | None) -> None:
            if run:
                return run.wrote(self._holding(run, add))
            try:
                add(Hold(self.branch))
            except BranchBusy:
                if self.branch.status != "suspended":
                    raise
                self._holding(None, add)

        if items:
            await self._call(write)

    async def pop_item(self) -> "TResponseInputItem | None":
        """Takes back the latest item. It stays in the log and the transcript."""
        return cast("TResponseInputItem | None", await self._call(lambda run: self._holding(run, self._pop)))

    async def clear_session(self) -> None:
        """Rewinds to the start, which destroys nothing: `store.erase` does that."""

        def clear(run: Run | None) -> None:
            self._holding(run, lambda hold: hold.release())
            self.branch.rewind(FIRST_POINT)

        await self._call(clear)

    async def fork(
        self, at: int | None = None, *, before: int | None = None, boundary: str | None = None, id: str | None = None
    ) -> Self:
        """A session on a new branch, as `Branch.fork` makes it. Its `session_id` opens it again."""
        fork = await WORKERS.run(partial(self._forked, at, before, boundary, id))
        fork.session_settings = self.session_settings
        return fork

    async def _read_for_compaction(self, limit: int | None) -> tuple[private.Reading, bool]:
        seen = await self._call(lambda _: self._window.read())
        count, items = resolve_session_limit(limit, self.session_settings), _items(seen.entries)
        skipped = 0 if count is None or count < 0 else max(len(items) - count, 0)

        def replace(hold: Hold, start: int, output: list[Any]) -> None:
            if self._window.read().entries[: len(seen.entries)] != seen.entries:
                raise Conflict(f"Session {self.session_id!r} changed while it was compacted.", "Compact it again.")
            entries = seen.entries[:]
            while start > 0:
                start -= len(items_in(entries.pop(0).data))
            change = Change([message.point for message in entries], [Annotated(output)] if output else [])
            self._window.rewrite(seen, [change])

        async def replace_from(start: int, output: list[Any]) -> None:
            await self._call(lambda run: self._holding(run, lambda hold: replace(hold, skipped + start, output)))

        return private.Reading(items[skipped:], replace_from), not skipped

    @cached_property
    def _window(self) -> Window:
        return Window(self.branch, self.wire)

    async def _call(self, work: Callable[[Run | None], T]) -> T:
        return await WORKERS.finish(partial(work, Run.using(self.store, self.session_id)))

    def _holding(self, run: Run | None, work: Callable[[Hold], T]) -> T:
        """Works under the run's hold, or else under a brief one."""
        if run:
            return work(run.take(self.branch, unchanged=True))
        hold = Hold(self.branch)
        hold.take(resume=True)
        try:
            return work(hold)
        finally:
            let_go(hold)

    def _pop(self, hold: Hold) -> Any:
        view = self._window.read()
        if not view.entries:
            return None
        last = view.entries[-1]
        *kept, item = (
            item for message in view.entries if message.point == last.point for item in annotated(message).message
        )
        if kept or last.answers or last.point in view.covers:
            self._window.rewrite(view, [Change([last.point], [Annotated(kept)] if kept else [])])
        if not kept and not last.answers:
            if self.branch.open_calls:
                hold.release()  # closes them, as an exclusion needs
            self.branch.exclude(last.point)
        return item


def _items(entries: list[MessageAdded]) -> list[Any]:
    return items_in(b",".join([message.data for message in entries]))
