"""One model call through an SDK's client: record the request, send it, record what came of it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from turnstore_projections.errors import InvalidInput, TurnstoreError
from turnstore_projections.jsonio import Object
from turnstore_projections.message import Message
from turnstore_projections.wires import wire_named

from .decoding import decode
from .failures import describe
from .routes import route_for

if TYPE_CHECKING:
    from ..turn import Turn


class Call:
    """Making one records its request. A client that cannot send those very bytes is refused first."""

    def __init__(
        self, turn: "Turn", client: Any, options: Mapping[str, Any], *, stream: bool, awaited: bool = False
    ) -> None:
        self.turn, self.wire = turn, wire_named(turn.wire)
        self.route = route_for(client, turn.wire)
        if self.route.asynchronous and not awaited:
            raise InvalidInput(
                f"The client, of type {type(client).__name__}, is async, and this store is not.",
                "Pass the sync client, or open the store with open_async.",
            )
        if bool(options.get("stream", stream)) != stream:
            raise InvalidInput("The method says whether to stream.", "Call send() or stream(), without that option.")
        adapted = {**options, "stream": stream or None}
        path = self.route.prepare(turn, adapted)
        self.request = turn.issue(adapted, path)

    def answer(self, body: bytes) -> Message:
        try:
            response, whole = decode(self.wire, body)
        except InvalidInput as error:
            self.fail(error)
            raise
        return self.record(response, whole)

    def record(self, response: Object, whole: bool) -> Message:
        try:
            return self.turn.record_decoded(response, whole, self.request)
        except InvalidInput as error:  # some servers report an error with status 200
            self.fail(error)
            raise

    def fail(self, error: BaseException) -> None:
        with suppress(TurnstoreError):  # the caller needs the call's own error; the outcome stays "unknown"
            self.turn.fail(self.describe(error), request=self.request)

    def describe(self, error: BaseException) -> str:
        return describe(error, self.route.secrets(error))


def send(turn: "Turn", client: Any, options: Mapping[str, Any]) -> Message:
    if reply := final_reply(turn):
        return reply
    call = Call(turn, client, options, stream=False)
    try:
        body = call.route.send(call.request)
    except BaseException as error:
        call.fail(error)
        raise
    return call.answer(body)


def final_reply(turn: "Turn") -> Message | None:
    """The reply of a turn that is done, counting a stream that was left at its last event."""
    turn._settle()
    return turn.reply if turn.done else None
