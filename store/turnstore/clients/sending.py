"""`Turn.send`: a model call that gives its whole reply at once."""

from collections.abc import Mapping
from typing import Any

from turnstore_projections.history.message import Message

from .call import ModelCall, final_reply, must_stream
from .streams import Stream
from .turn import SendingTurn


def send(turn: SendingTurn, client: Any, options: Mapping[str, Any]) -> Message:
    if reply := final_reply(turn):
        return reply
    if must_stream(turn, client, options):
        with Stream(turn, client, {**options, "stream": True}) as stream:
            for _ in stream:
                pass
        return stream.reply
    call = ModelCall(turn, client, options, stream=False)
    try:
        with call.span.current():
            body = call.transport.send(call.request)
    except BaseException as error:
        call.fail(error)
        raise
    return call.answer(body)
