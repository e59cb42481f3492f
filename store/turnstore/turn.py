"""One turn: from an input to the model's final reply."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from types import TracebackType
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar, cast

from turnstore_projections.commands import edits, outcomes, turns
from turnstore_projections.commands.draft import Draft
from turnstore_projections.commands.inputs import Input
from turnstore_projections.commands.outcomes import AwaitedRequest
from turnstore_projections.commands.replies import admit_reply
from turnstore_projections.commands.steps import IssuedRequest, next_request
from turnstore_projections.commands.transaction import Transaction, transact
from turnstore_projections.errors import Conflict, Interrupted, InvalidInput, StoreUnavailable
from turnstore_projections.format import events as ev
from turnstore_projections.history.fold import TurnState
from turnstore_projections.history.message import Message
from turnstore_projections.jsonio import Json, serialise
from turnstore_projections.payloads.layout import params_of
from turnstore_projections.payloads.profile import Profile, profile_of
from turnstore_projections.wires import wire_named
from turnstore_projections.wires.base import ResponsePending
from turnstore_projections.wires.neutral import ToolCall

from .clients.decoding import decode, gathered
from .clients.failures import describe, kept, with_error_scrubbed
from .clients.loop import MAX_PARALLEL, MAX_STEPS, RunTool, ToolLoop, run_tools
from .engine import requests
from .engine.context import Context
from .engine.loading import LoadedBranch
from .engine.requests import Request
from .log.branches import BranchRef
from .log.leases import Lease

if TYPE_CHECKING:
    from .clients.streams import Stream

T = TypeVar("T")


class Turn:
    """Holds its branch until it is closed or suspended. Its methods may be called from several threads."""

    token: str

    def __init__(
        self,
        context: Context,
        ref: BranchRef,
        token: str,
        entered: turns.EnteredTurn,
        first: IssuedRequest | None = None,
    ) -> None:
        """`first` is a request that was stored with the input. The first call of `issue` hands it out."""
        self._leases, self._journal, self._ref = context.leases, context.journal, ref
        self.token = token
        self._entered, self._reply, self._awaited = entered, entered.reply, entered.request
        self._issued: Request | None = None  # This turn handed it out for `_awaited`, so it needs no checking.
        self._lease = Lease(token, ref.conversation, ref.stream, entered.held_at)
        self._unread: tuple[str, Any] | None = None  # why `record` could not read a response to it, and that response
        self._holding = bool(entered.held_at)
        self.end_stream: Callable[[], None] | None = None  # It is set while a stream is being read.
        self._unsent = self._await(first) if first else None
        self._closes_with_reply = False
        if self._holding:
            self._leases.renewal.attach(self, self._lease)

    @property
    def id(self) -> int:
        """The point at which the turn began."""
        return self._entered.id

    @property
    def branch(self) -> str:
        return self._ref.id

    @property
    def wire(self) -> str:
        return self._entered.profile.wire

    @property
    def model(self) -> str:
        return self._entered.profile.model

    @property
    def profile(self) -> Profile:
        return profile_of(self._entered.profile)

    @property
    def params(self) -> Mapping[str, Json]:
        """The fields that this turn's requests have beside their model, system prompt, tools and history."""
        return params_of(self._entered.profile)

    @property
    def reply(self) -> Message | None:
        """The model's latest reply in this turn."""
        return Message(self._reply) if self._reply else None

    @property
    def done(self) -> bool:
        """Whether the model has given its final reply."""
        return bool(self._reply and self._reply.traits & ev.FINAL)

    @property
    def open_calls(self) -> list[ToolCall]:
        """The tool calls that still need a result."""
        return self._journal.read(self._ref, open_calls) if self._holding else []

    @property
    def interrupted(self) -> bool:
        """Whether the turn has been stopped or taken over. It asks the database."""
        return self._holding and not self._journal.read(
            self._ref, lambda loaded: turns.is_held(loaded.history, self.token)
        )

    def request(self, **options: Any) -> Request:
        """Records the next request and returns it. An option replaces the param of its name; None drops it."""
        return self.issue(options)

    def issue(self, options: Mapping[str, Any], path: str | None = None) -> Request:
        """As `request`, for a client that posts to another path than the wire's own."""
        if self._unsent:
            request, self._unsent = self._unsent, None
            return request
        self.settle()
        self._keep_unread()
        return self._await(self._write(lambda draft, _: next_request(draft, self._entered.profile, options, path)))

    def record(self, response: Any, *, close: bool = False) -> Message:
        """Stores the response to the latest request: bytes, a dict, an SDK's object, or a stream that was read.

        Of a stream that was cut, only the text enters the history, and the message returned is `partial`.
        A response that gives no reply raises InvalidInput, and is kept with its request's failure.
        With `close`, a final reply also closes the turn, in the same commit.
        """
        self._closes_with_reply = close
        self.settle()
        response = gathered(response)
        try:
            decoded = decode(wire_named(self.wire), response)
        except InvalidInput as error:  # The caller may yet pass it in a better form, so the request still waits.
            self._unread = (describe(error, ()), response) if self._awaited else None
            raise
        return self.record_decoded(*decoded)

    def record_decoded(
        self,
        response: dict[str, Any],
        whole: bool,
        request: Request | None = None,
        *,
        secrets: Callable[[], Iterable[str]] = tuple,
    ) -> Message:
        """As `record`, for a client that has parsed the response, and knows which request it answers.

        `secrets` gives the client's credentials, which the log must not quote from an error.
        """
        awaited = self._answered_by(request)
        try:
            admitted = admit_reply(wire_named(awaited.profile.wire), with_error_scrubbed(response, secrets), whole)
        except InvalidInput as error:
            if isinstance(error, ResponsePending) and request is None:  # The caller will fetch the finished one.
                raise
            self.fail(describe(error, secrets()), response, request, secrets=secrets())
            raise InvalidInput(error.cause, f"The failed request keeps this response. {error.remedy}") from None

        def in_time(draft: Draft, turn: TurnState) -> ev.MessageAdded:
            if not admitted.whole:
                return outcomes.record_unfinished(draft, awaited, admitted, "cut")
            reply = outcomes.record_reply(draft, turn, awaited, admitted)
            if self._closes_with_reply and reply.traits & ev.FINAL:
                turns.leave(draft, turn, "closed")
            return reply

        try:
            message = self._reply = self._write(in_time)
        except (Interrupted, Conflict):
            outcome: Literal["cut", "late"] = "late" if admitted.whole else "cut"
            self._journal.write(self._ref, lambda draft: outcomes.record_unfinished(draft, awaited, admitted, outcome))
            self._stop_awaiting(awaited)
            raise
        self._stop_awaiting(awaited)
        if self._closes_with_reply and self.done:
            self.detach()
        return Message(message)

    def fail(
        self, error: str, response: Any = None, request: Request | None = None, *, secrets: Iterable[str] = ()
    ) -> None:
        """Records that a request, by default the latest, failed. The turn keeps its input, and may send again.

        `response` is what came, as JSON or bytes. It is kept without `secrets`, or anything shaped like a key.
        """
        if request is None and self._awaited is None and self._journal.write(self._ref, _ends_in_refusal):
            return  # `record` has logged this failure already.
        awaited = self._answered_by(request)
        text = serialise(str(error)[:2000], "error").value
        raw = kept(self._unread[1] if response is None and self._unread else response, secrets)
        self._journal.write(
            self._ref, lambda draft: outcomes.end_request(draft, awaited.point, "failed", error=text, response=raw)
        )
        self._stop_awaiting(awaited)

    def send(self, client: Any, **options: Any) -> Message:
        """Sends the next request through an official SDK's client, and records the reply."""
        from .clients.sending import send

        return send(self, client, options)

    def stream(self, client: Any, **options: Any) -> "Stream":
        """As `send`, yielding the provider's events as they come."""
        from .clients.streams import Stream

        return Stream(self, client, options)

    def run(
        self,
        client: Any,
        *,
        run_tool: RunTool | None = None,
        max_steps: int = MAX_STEPS,
        max_parallel: int = MAX_PARALLEL,
        **options: Any,
    ) -> Message:
        """Runs the rest of the turn as `Branch.ask` does, starting with any open calls, and closes it."""
        return run_loop(self, ToolLoop(client, run_tool, max_steps, max_parallel, options))

    def tool_result(self, call_id: str, content: Json, is_error: bool = False) -> Message:
        """Answers an open call with text, any JSON value, the wire's own blocks, or Images and Documents."""
        profile = self._entered.profile
        return Message(
            self._write(lambda draft, turn: draft.answer(call_id, content, bool(is_error), profile, turn.id))
        )

    def append(self, *messages: Input, state: Mapping[str, Json] | None = None, repair: bool = False) -> list[Message]:
        """As `Branch.append`, within this turn."""

        def work(transaction: Transaction) -> list[Message]:
            added = transaction.append(*messages, repair=repair)
            transaction.set_state(state)
            return added

        return self.transact(work)

    def transact(self, work: Callable[[Transaction], T], *, expect: int | None = None) -> T:
        """As `Branch.transact`, within this turn."""

        def decide(draft: Draft, turn: TurnState) -> tuple[T, list[ev.LogEvent]]:
            return transact(draft, work, expect, self._entered.profile, turn), draft.events

        self.settle()
        result, events = self._write(decide)
        if any(type(event) is ev.BranchRewound for event in events):
            self._entered = self._write(lambda draft, turn: turns.as_it_stands(draft.history, turn))
            self._reply = self._awaited = None
        elif self.done and any(type(e) is ev.MessageAdded and e.kind not in ("orphan", "summary") for e in events):
            self._reply = None
        return result

    def compact(self, summary: str, through: int | None = None, *, as_of: int | None = None) -> Message:
        self.settle()
        return Message(self._write(lambda draft, _: edits.compact(draft, summary, through, as_of)))

    def suspend(self) -> None:
        """Leaves the turn, with its calls open, until `Branch.resume`. The branch stays taken, with no expiry."""
        self.settle()
        self._write(lambda draft, _: draft.add(ev.TurnLeft, status="suspended"))
        self.detach()

    def close(self, *, failed: bool = False) -> None:
        """Releases the branch. Calls that are still open get results saying that their outcome is unknown."""
        self.settle()
        if not self._holding:
            return
        self.detach()
        status: Literal["closed", "failed"] = "failed" if failed else "closed"
        self._leases.leave(self._ref, self.token, lambda d: turns.leave(d, turns.held(d, self.token), status))

    def detach(self, keep: float = 0) -> None:
        """Lets go without leaving the turn, for `Branch.rejoin` to carry on with it before the lease runs out.

        This process goes on renewing the lease for `keep` seconds.
        """
        if not isinstance(keep, int | float) or not keep >= 0:
            raise InvalidInput(f"`keep` is {keep!r:.60}.", "Pass a number of seconds, 0 or more.")
        self._holding = False
        self._leases.renewal.detach(self, keep)
        self._keep_unread()

    def renew(self) -> None:
        """Renews the lease. A thread does this for as long as the turn is open and referred to."""
        if self._lease.since:
            self._leases.renewal.renew([self._lease])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        self.close(failed=kind is not None)

    def __repr__(self) -> str:
        return f"Turn(branch={self.branch!r}, id={self.id}, done={self.done})"

    def settle(self) -> None:
        """Records a stream that its reader walked away from, before a later step could be taken for its request."""
        if end := self.end_stream:
            end()

    def _await(self, issued: IssuedRequest) -> Request:
        request = Request(issued.event, issued.profile, lambda: issued.payload)
        self._awaited, self._issued = AwaitedRequest(request.point, issued.profile), request
        return request

    def _keep_unread(self) -> None:
        """A response that could not be read is logged once the turn moves on with no better one."""
        if self._unread:
            with suppress(Conflict, StoreUnavailable):  # Neither must keep the turn from being left.
                self.fail(*self._unread)
            self._unread = None

    def _answered_by(self, request: Request | None) -> AwaitedRequest:
        """The request that a response answers: the one that the caller names, or else the latest."""
        awaited = self._awaited
        if request is not None and (request is not self._issued or not awaited or awaited.point != request.point):
            return self._journal.write(self._ref, lambda draft: requests.awaited(draft, request, self.token))
        if awaited is None:
            raise InvalidInput("No request is waiting for a response.", "Ask for a request before each response.")
        return awaited

    def _stop_awaiting(self, request: AwaitedRequest) -> None:
        if self._awaited and self._awaited.point == request.point:
            self._awaited = self._issued = self._unread = None

    def _write(self, decide: Callable[[Draft, TurnState], T]) -> T:
        if not self._holding and self._awaited is None:
            raise InvalidInput("This turn is over.", "Read its `reply`, or start another.")
        return self._journal.write(self._ref, lambda draft: decide(draft, turns.held(draft, self.token)), holder=True)


def has_first_request(turn: Turn) -> bool:
    """Whether a request that was stored with the input is yet to be handed out."""
    return turn._unsent is not None


def steps_of(turn: Turn, loop: ToolLoop) -> Iterator[list[ToolCall]]:
    """The steps of a turn that is to close with its final reply. Only this call may query, and the steps never do."""
    turn._closes_with_reply = True
    return loop.steps(turn, [] if has_first_request(turn) else turn.open_calls)


def run_loop(turn: Turn, loop: ToolLoop) -> Message:
    with turn:
        for calls in steps_of(turn, loop):
            if calls:
                run_tools(loop, turn, calls)
            else:
                turn.send(loop.client, **loop.options)
    return cast(Message, turn.reply)


def open_calls(loaded: LoadedBranch) -> list[ToolCall]:
    history = loaded.history
    if history.open is None:
        return []
    calls = Message(history.message(history.open.point)).tool_calls
    return [calls[index] for index in history.open.waiting]


def _ends_in_refusal(draft: Draft) -> bool:
    last = draft.past.event(draft.history.point)
    return isinstance(last, ev.RequestEnded) and (last.error or "").startswith(f"{InvalidInput.__name__}: ")
