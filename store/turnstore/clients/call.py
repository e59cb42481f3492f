"""One model call through an SDK's client: record the request, send it, record what came of it."""

from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from turnstore_projections.errors import InvalidInput, TurnstoreError
from turnstore_projections.history.message import Message
from turnstore_projections.jsonio import Object
from turnstore_projections.wires import wire_named

from .decoding import Gathered, decode
from .failures import describe, response_in
from .sdks import transport_for
from .sdks.base import SdkTransport
from .tracing import start_span
from .turn import SendingTurn, TurnSettings

# The calls that await a response, by the size and the end of their bodies, since to hash a body would slow each turn.
_under_way: "WeakValueDictionary[tuple[int, bytes], ModelCall]" = WeakValueDictionary()


def is_under_way(body: bytes) -> bool:
    """Whether a turn of this process is sending this body. A recording client must not record it a second time."""
    call = _under_way.get(_mark(body))
    return call is not None and call.awaits_response and call.request.body == body


def _mark(body: bytes) -> tuple[int, bytes]:
    return len(body), body[-256:]


class ModelCall:
    """A request on its way to a model. Making one refuses a client that cannot send it, and then records it."""

    def __init__(
        self, turn: SendingTurn, client: Any, options: Mapping[str, Any], *, stream: bool, awaited: bool = False
    ) -> None:
        self.turn, self.wire = turn, wire_named(turn.wire)
        self.transport, adapted, path = prepared(turn, client, options, stream=stream, awaited=awaited)
        self.request = turn.issue(adapted, path)
        self.span = start_span(turn, self.transport, self.request, options, stream)
        self.awaits_response, _under_way[_mark(self.request.body)] = True, self

    def answer(self, body: Gathered) -> Message:
        try:
            response, whole = decode(self.wire, body)
        except InvalidInput as error:
            self.fail(error, body)
            raise
        return self.record(response, whole)

    def record(self, response: Object, whole: bool, cause: BaseException | None = None) -> Message:
        """`cause` is what ended a response that is not whole."""
        self.awaits_response = False
        try:
            reply = self.turn.record_decoded(
                response, whole, self.request, secrets=partial(self.transport.secrets, None)
            )
        except InvalidInput as error:  # The turn has logged the failure. The response may be of any shape.
            self.span.end({}, error=error)
            raise
        except BaseException as error:
            self.span.end(response, error=error)
            raise
        self.span.end(response, reply, cause)
        return reply

    def fail(self, error: BaseException, response: Gathered = b"") -> None:
        """`response` is as much of it as came, where the error does not hold it."""
        self.awaits_response = False
        self.span.end({}, error=error)
        with suppress(TurnstoreError):  # the caller needs the call's own error; the outcome stays "unknown"
            secrets = self.transport.secrets(error)
            self.turn.fail(describe(error, secrets), response or response_in(error), self.request, secrets=secrets)

    def describe(self, error: BaseException) -> str:
        return describe(error, self.transport.secrets(error))


def prepared(
    turn: TurnSettings, client: Any, options: Mapping[str, Any], *, stream: bool, awaited: bool
) -> tuple[SdkTransport, Object, str | None]:
    """A transport for one call, with the options and the path that the client's platform needs."""
    transport = transport_for(client, turn.wire)
    if transport.asynchronous and not awaited:
        raise InvalidInput(
            f"The client, of type {type(client).__name__}, is async, and this store is not.",
            "Pass the sync client, or open the store with open_async.",
        )
    if bool(options.get("stream", stream)) != stream:
        raise InvalidInput("The method says whether to stream.", "Call send() or stream(), without that option.")
    adapted = {**options, "stream": stream or None}
    return transport, adapted, transport.prepare(turn, adapted)


def final_reply(turn: SendingTurn) -> Message | None:
    """The reply of a turn that is done, counting a stream that was left at its last event."""
    turn.settle()
    return turn.reply if turn.done else None


def must_stream(turn: TurnSettings, client: Any, options: Mapping[str, Any]) -> bool:
    """Whether `send` has to stream this call, because the client's SDK holds it too long to be made unstreamed."""
    return not options.get("stream") and transport_for(client, turn.wire).must_stream(turn, options)
