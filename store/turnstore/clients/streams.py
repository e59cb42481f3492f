"""A reply as it arrives. A thread reads the connection, so that a stalled server cannot hide an interruption."""

import copy
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from threading import Lock, Thread
from typing import Any, Self

from turnstore_projections.errors import Interrupted, InvalidInput, StoreUnavailable, StreamCut
from turnstore_projections.history.message import Message
from turnstore_projections.jsonio import Object, loads
from turnstore_projections.wires.deltas import STREAM_ERROR

from ..engine.requests import Request
from .call import ModelCall, final_reply
from .decoding import closing_events
from .failures import kept, scrub
from .sdks.base import SdkTransport
from .turn import SendingTurn

POLL = 0.25  # seconds between two looks at whether the turn has been interrupted
Arrival = Object | BaseException | None  # an event, or what ended the stream: None is the response's end

_SEND_AGAIN = "Its text is kept as a partial reply. Send again to have the model carry on."


class StreamRecorder:
    """Keeps the events that a stream's reader has been given, and records them once, whoever ends the stream."""

    def __init__(self, turn: SendingTurn, client: Any, options: Mapping[str, Any], awaited: bool = False) -> None:
        self.message = final_reply(turn)
        self.call = None if self.message else ModelCall(turn, client, options, stream=True, awaited=awaited)
        self.ended = self.call is None
        self.hang_up: Callable[[], object] = self.call.transport.connection.hang_up if self.call else lambda: None
        self._error: BaseException | None = None
        self._events: list[Object] = []
        self._lock, self._due = Lock(), time.monotonic() + POLL
        if self.call:
            turn.end_stream = lambda: self.end(StreamCut("The turn went on before its stream was read.", _SEND_AGAIN))

    @property
    def reply(self) -> Message:
        if not self.ended:
            raise InvalidInput("This stream has no reply yet.", "Read it to its end, or close it.")
        if self.message is None:
            raise self._error or StreamCut("The stream was closed before any of its reply was read.", "Send again.")
        return self.message

    @property
    def patience(self) -> float:
        """How long to wait for an event before `watch` is due."""
        return max(self._due - time.monotonic(), 0)

    def take(self, event: Object) -> Object:
        self._events.append(copy.deepcopy(event))  # the caller may change its own
        return event

    def text_of(self, event: Object) -> str:
        return self.call.wire.stream_text(event) if self.call else ""

    def watch(self) -> None:
        """Ends the stream if its turn has been stopped."""
        assert self.call is not None
        try:
            with suppress(StoreUnavailable):  # it may be back by the time that the reply is whole
                if self.call.turn.interrupted:
                    raise Interrupted(f"The turn on branch {self.call.turn.branch!r} was stopped.", "Start a new one.")
        except Exception as error:
            self.end(error)
        self._due = time.monotonic() + POLL

    def close(self) -> None:
        self.end(StreamCut("The stream was closed before its end.", _SEND_AGAIN), quietly=True)

    def end(self, cause: BaseException | None, quietly: bool = False) -> None:
        """Records what was read. Any error is kept for `check` to raise."""
        with self._lock:
            if self.ended or self.call is None:
                return
            self.hang_up()
            try:
                error = self._record(self.call, cause)
            except Exception as refusal:
                error = refusal
            self._error = None if quietly and error is cause else error
            self.ended, self._events, self.call.turn.end_stream = True, [], None

    def check(self) -> None:
        """Raises what kept the stream from ending well."""
        if self._error:
            raise self._error

    def _record(self, call: ModelCall, cause: BaseException | None) -> BaseException | None:
        received = call.transport.connection.received
        ending = closing_events(b"".join(received[-64:])) if cause is None else []
        response, whole = call.wire.fold_stream(self._events + ending)
        if whole:
            self.message = call.record(response, whole)
            return None
        told = response.get(STREAM_ERROR)
        why = f": {scrub(str(told), call.transport.secrets(None))}" if told else "."
        cause = cause or StreamCut(f"The stream ended before the reply did{why}", _SEND_AGAIN)
        if not self._events and not isinstance(cause, Interrupted):
            call.fail(cause, b"".join(received))
            return cause
        if isinstance(cause, ValueError | InvalidInput):  # An event could not be read, so the fold lacks it.
            response["stream"] = loads(kept(b"".join(received), call.transport.secrets(cause)) or b"null")
        with suppress(InvalidInput):  # too little came to make a message of, and the call is recorded as failed
            self.message = call.record({**response, STREAM_ERROR: call.describe(cause)}, whole, cause)
        return cause


def pump(transport: SdkTransport, request: Request, deliver: Callable[[Arrival], object]) -> None:
    """Reads the stream in a thread of its own. The thread holds no turn, so a dropped turn can be collected."""

    def read() -> None:
        try:
            with closing(transport.events(request)) as events:
                for event in events:
                    if transport.connection.hung_up:
                        return
                    deliver(checked(event))
        except BaseException as error:
            deliver(error)
        else:
            deliver(None)

    Thread(target=copy_context().run, args=(read,), name="turnstore-stream", daemon=True).start()


def checked(event: object) -> Object:
    if not isinstance(event, dict):
        raise InvalidInput("The server sent an event that is not a JSON object.", "Check the client's base URL.")
    return event


class Stream:
    """Yields the provider's events as dicts. Closing or dropping it early keeps the text so far as a partial reply."""

    def __init__(self, turn: SendingTurn, client: Any, options: Mapping[str, Any]) -> None:
        self._arrivals: SimpleQueue[Arrival] = SimpleQueue()
        self._recorder = StreamRecorder(turn, client, options)
        if call := self._recorder.call:
            with call.span.current():
                pump(call.transport, call.request, self._arrivals.put)

    @property
    def reply(self) -> Message:
        """The recorded reply, once the stream has ended. It is `partial` if that was early."""
        return self._recorder.reply

    @property
    def text(self) -> Iterator[str]:
        """Only the visible text, piece by piece. On a turn that was done already, the recorded text."""
        if self._recorder.call is None:
            return filter(None, [self.reply.text])
        return filter(None, map(self._recorder.text_of, self))

    def close(self) -> None:
        if not self._recorder.ended:
            self._recorder.close()
            self._recorder.check()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Object:
        recorder = self._recorder
        while not recorder.ended:
            if not (patience := recorder.patience):
                recorder.watch()
                continue
            try:
                arrival = self._arrivals.get(timeout=patience)
            except Empty:
                continue
            if isinstance(arrival, dict):
                return recorder.take(arrival)
            recorder.end(arrival)
        recorder.check()
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._recorder.close()

    def __del__(self) -> None:
        recorder = getattr(self, "_recorder", None)
        if recorder and not recorder.ended and not sys.is_finalizing():
            # The collector can run this while the same thread holds one of the store's locks.
            thread = Thread(target=recorder.close, name="turnstore-stream")
            thread.start()
            thread.join(1)
