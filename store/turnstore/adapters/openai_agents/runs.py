"""Holds a branch for exactly one run of the OpenAI Agents SDK."""

from concurrent.futures import wait
from contextvars import ContextVar

from turnstore_projections.errors import Conflict
from turnstore_projections.format.events import MessageAdded

from ...branch import Branch
from ...store import Store
from ..backend import WORKERS, Hold
from . import private

_PARTING = 0.05  # seconds for which a run that ends with no answer waits to let go, in case the store is closed next

_enclosing: "ContextVar[Run | None]" = ContextVar("turnstore_run", default=None)


class Run:
    def __init__(self, record: object, store: Store, session_id: str) -> None:
        self._record, self._session = record, (store, session_id)
        self._hold: Hold | None = None
        self._latest: int | None = None  # the last message that it knows of
        self._writes = 0
        self.conversation: str | None = None

    @classmethod
    def using(cls, store: Store, session_id: str) -> "Run | None":
        """The current run, if this is the first session that it used. A run inside it shares its hold."""
        record = private.current_run()
        if record is None:
            return None
        for run in (private.watcher_of(record), _enclosing.get()):
            if run and run._session == (store, session_id) and not private.has_ended(run._record):
                return run
        if private.watcher_of(record):
            return None
        run = cls(record, store, session_id)
        private.watch(record, run)
        _enclosing.set(run)
        return run

    def take(self, branch: Branch, *, unchanged: bool = False) -> Hold:
        """With `unchanged`, it is a `Conflict` if another turn came while this run had let go."""
        hold = self._hold = self._hold or Hold(branch)
        self.conversation = branch.conversation
        with hold.lock:
            if hold.turn is None:
                hold.take(resume=True)
                overtaken = unchanged and self._latest is not None and _last_point(branch) > self._latest
                if overtaken or private.has_ended(self._record):
                    let_go(hold)
                if overtaken:
                    raise Conflict(f"Another turn came on session {branch.id!r} during this run.", "Run it again.")
        return hold

    def saw(self, messages: list[MessageAdded]) -> None:
        self._latest = messages[-1].point if messages else 0

    def wrote(self, added: list[MessageAdded]) -> None:
        """Lets go at the answer, which spares the event loop any wait when the run ends."""
        self.saw(added)
        self._writes += 1
        answered = self._writes > 1 and added[-1].role == "assistant" and not added[-1].calls
        if answered and self._hold and private.current_run() is self._record:
            self._hold.release()

    def end(self) -> None:
        hold = self._hold
        if hold and hold.turn:
            wait([WORKERS.start(lambda: let_go(hold))], _PARTING)


def let_go(hold: Hold) -> None:
    """The SDK stores a call before its result only while it waits for approval, so open calls suspend the turn."""
    with hold.lock:
        hold.release(suspend=bool(hold.turn and hold.turn.open_calls))


def _last_point(branch: Branch) -> int:
    return max((message.point for message in branch.transcript(limit=1, reverse=True) if not message.notice), default=0)
