"""AsyncStore, AsyncBranch and AsyncTurn. See the sync classes for what each method does."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, ParamSpec, Self, TypeVar

from turnstore_projections.commands.inputs import Input
from turnstore_projections.errors import BranchBusy, TurnstoreError
from turnstore_projections.history.message import Message
from turnstore_projections.jsonio import Object
from turnstore_projections.payloads.profile import Profile
from turnstore_projections.wires.neutral import ToolCall

from ..branch import Branch, TurnOpening, enter
from ..clients.loop import MAX_PARALLEL, MAX_STEPS, RunTool, ToolLoop
from ..engine.leases import LONGEST_PAUSE
from ..engine.pages import Page
from ..engine.requests import Request
from ..store import Store, context_of, open
from ..turn import Turn
from ..waiting import Retry
from . import loop
from .proxies import AsyncProxy, Known, Later, Queried, awaited, finished, opening, wrapped
from .sending import read_whole, send
from .streams import AsyncStream
from .workers import Workers

if TYPE_CHECKING:
    from ..notifications import FeedLog  # noqa: F401

P = ParamSpec("P")
T = TypeVar("T")


class AsyncTurn(AsyncProxy[Turn]):
    id = Known[int]()
    branch = Known[str]()
    token = Known[str]()
    wire = Known[str]()
    model = Known[str]()
    profile = Known[Profile]()
    params = Known[Mapping[str, Any]]()
    reply = Known[Message | None]()
    done = Known[bool]()
    open_calls = Queried[list[ToolCall]]()
    interrupted = Queried[bool]()

    issue = awaited(Turn.issue)
    record_decoded = finished(Turn.record_decoded)
    fail = finished(Turn.fail)
    tool_result = finished(Turn.tool_result)  # the tool has run
    append = awaited(Turn.append)
    transact = awaited(Turn.transact)
    compact = awaited(Turn.compact)
    suspend = awaited(Turn.suspend)
    close = finished(Turn.close)
    detach = finished(Turn.detach)
    renew = awaited(Turn.renew)
    settle = finished(Turn.settle)

    async def request(self, **options: Any) -> Request:
        """As `Turn.request`."""
        return await self.issue(options)

    async def record(self, response: Any, *, close: bool = False) -> Message:
        """As `Turn.record`. It also takes an async stream, and reads it to its end."""
        return await self._workers.finish(partial(self._sync.record, await read_whole(response), close=close))

    async def send(self, client: Any, **options: Any) -> Message:
        """As `Turn.send`, with an async client. A sync one, such as boto3's, runs in a thread of its own."""
        return await send(self._sync, client, options, self._workers)

    def stream(self, client: Any, **options: Any) -> AsyncStream:
        """As `Turn.stream`, for `async for` and `async with`."""
        return AsyncStream(self._sync, client, options, self._workers)

    async def run(
        self,
        client: Any,
        *,
        run_tool: RunTool | None = None,
        max_steps: int = MAX_STEPS,
        max_parallel: int = MAX_PARALLEL,
        **options: Any,
    ) -> Message:
        """As `Turn.run`. The client and `run_tool` may be async."""
        rules = ToolLoop(client, run_tool, max_steps, max_parallel, options, awaited=True)
        started = await self._run(partial(loop.start, self._sync, rules, self._workers), loop.abandon)
        return await loop.finish(started, rules, self._workers)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self.close(failed=kind is not None)


def _put_back(turn: Turn) -> None:
    """A cancelled entry frees the branch. Where it took up calls that await an approval, they wait on."""
    if turn.open_calls:
        turn.suspend()
    else:
        turn.close(failed=True)


def _loaded(listing: Callable[P, Page[Request, int]]) -> Callable[P, Page[Request, int]]:
    """A listing's first body reads what all its bodies are made from. That must not happen on the event loop."""

    @wraps(listing)
    def load(*args: P.args, **kwargs: P.kwargs) -> Page[Request, int]:
        page = listing(*args, **kwargs)
        for request in page[:1]:
            with suppress(TurnstoreError):  # it is raised again when that body is read
                _ = request.payload
        return page

    return load


def _branch(branch: Branch, workers: Workers, wait: float) -> "AsyncBranch":
    return AsyncBranch(branch, workers, wait)


class AsyncBranch(AsyncProxy[Branch]):
    id = Known[str]()
    conversation = Known[str]()
    forked_at = Known[int | None]()
    head = Queried[int]()
    owner = Queried[str | None]()
    metadata = Queried[Object]()
    helper = Queried[bool]()
    profile = Queried[Profile]()
    open_calls = Queried[list[ToolCall]]()
    queued = Queried[list[Message]]()
    status = Queried[str]()

    turn = opening(wrapped(Branch.turn, AsyncTurn, _put_back))
    enqueue = awaited(Branch.enqueue)
    rejoin = opening(wrapped(Branch.rejoin, AsyncTurn, Turn.detach))
    interrupt = awaited(Branch.interrupt)
    append = awaited(Branch.append)
    transact = awaited(Branch.transact)
    fork = wrapped(Branch.fork, _branch)
    update = awaited(Branch.update)
    compact = awaited(Branch.compact)
    rewind = awaited(Branch.rewind)
    exclude = awaited(Branch.exclude)
    clear_results = awaited(Branch.clear_results)
    redact = awaited(Branch.redact)
    delete = awaited(Branch.delete)

    payload = awaited(Branch.payload)
    messages = awaited(Branch.messages)
    message = awaited(Branch.message)
    siblings = awaited(Branch.siblings)
    all_siblings = awaited(Branch.all_siblings)
    state = awaited(Branch.state)
    states = awaited(Branch.states)
    state_names = awaited(Branch.state_names)
    transcript = awaited(Branch.transcript)
    events = awaited(Branch.events)
    requests = awaited(_loaded(Branch.requests))
    changes = awaited(Branch.changes)
    tree = awaited(Branch.tree)
    ledger = awaited(Branch.ledger)

    @opening
    async def resume(self, *, actor: str | None = None, abandoned: bool = False) -> AsyncTurn:
        """As `Branch.resume`. If it is cancelled, the turn is left to be resumed in the same way."""
        take_up = partial(self._sync.resume, actor=actor, abandoned=abandoned)
        return AsyncTurn(
            await self._run(take_up, Turn.detach if abandoned else Turn.suspend), self._workers, self._wait
        )

    async def ask(
        self,
        client: Any,
        *input: Input,
        run_tool: RunTool | None = None,
        context: Input | None = None,
        profile: Profile | None = None,
        key: str | None = None,
        actor: str | None = None,
        interrupt: bool = False,
        max_steps: int = MAX_STEPS,
        max_parallel: int = MAX_PARALLEL,
        **options: Any,
    ) -> Message:
        """As `Branch.ask`. The client and `run_tool` may be async. A plain function gets a thread of its own."""
        rules = ToolLoop(client, run_tool, max_steps, max_parallel, options, awaited=True)
        given = TurnOpening(input, context, profile, key, actor, interrupt)

        def start() -> loop.StartedLoop:
            return loop.start(enter(self._sync, given, rules.first_request), rules, self._workers)

        return await loop.finish(await self._run(start, loop.abandon), rules, self._workers)

    async def _run(self, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
        """Waits for a busy branch here, where waiting takes no thread from its holder and can be cancelled."""
        retry = Retry(self._wait, LONGEST_PAUSE)
        while True:
            try:
                return await self._workers.run(work, undo)
            except BranchBusy:
                if (pause := retry.next_pause()) is None or await self.status == "suspended":
                    raise
            await asyncio.sleep(pause)


class AsyncStore(AsyncProxy[Store]):
    tenant_name = Known[str]()
    notification_log = Known["FeedLog"]()  # Its calls block, as eventsourcing's followers expect.

    conversation = wrapped(Store.conversation, AsyncBranch)
    branch = wrapped(Store.branch, AsyncBranch)
    status = awaited(Store.status)
    tree = awaited(Store.tree)
    replay = awaited(Store.replay)
    replay_as = awaited(Store.replay_as)
    conversations = awaited(Store.conversations)
    search = awaited(Store.search)
    changes = awaited(Store.changes)
    ledger = awaited(Store.ledger)
    rebuild = awaited(Store.rebuild)
    verify = awaited(Store.verify)
    seal = awaited(Store.seal)
    export = awaited(Store.export)
    restore = awaited(Store.restore)
    rekey = awaited(Store.rekey)
    erase = awaited(Store.erase)
    migrate = awaited(Store.migrate)

    def tenant(self, name: str) -> "AsyncStore":
        """As `Store.tenant`. It needs no `await`."""
        return AsyncStore(self._sync.tenant(name), self._workers, self._wait)

    async def close(self) -> None:
        await self._workers.finish(self._sync.close)
        self._workers.retire()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _opener(open_sync: Callable[P, Store]) -> Callable[P, Later[AsyncStore]]:
    @wraps(open_sync, assigned=())
    async def open_async(*args: P.args, **kwargs: P.kwargs) -> AsyncStore:
        """As `open`, for asyncio. Await it, or use it in `async with`."""
        workers = Workers()
        store = await workers.run(partial(open_sync, *args, **kwargs), Store.close)
        leases = context_of(store).leases
        wait, leases.wait = leases.wait, 0  # AsyncBranch does the waiting
        return AsyncStore(store, workers, wait)

    return open_async


open_async = opening(_opener(open))
