"""A response as a message, with the raw response kept beside it and their common bytes held once."""

from collections.abc import Iterator
from typing import NamedTuple

from ..errors import InvalidInput
from ..format import events as ev
from ..jsonio import Object, dumps, loads, serialise
from ..wires.base import Items, Reply, Wire
from .inputs import IncomingMessage, built

_WORTH_CUTTING = 24


class AdmittedResponse(NamedTuple):
    """A provider's response that has been parsed, with the reply that it holds."""

    reply: IncomingMessage  # It has the rest of the response attached.
    raw: bytes
    whole: bool  # False where the stream was cut, or where the provider says that the reply is unfinished


def admit_reply(wire: Wire, response: Object, whole: bool = True) -> AdmittedResponse:
    raw, plain, repaired = serialise(response, "response")
    reply = wire.reply(plain)
    return AdmittedResponse(_message(wire, reply, raw, repaired), raw, whole and not reply.unfinished)


def rejoined(wire: Wire, pieces: list[Object], raw: bytes) -> IncomingMessage:
    """One reply from the responses that each gave a piece of it. Its usage and raw response are the last one's."""
    response = loads(raw)
    items = wire.reply(wire.fold_stream([*pieces, response])[0]).items
    return _message(wire, wire.reply(response)._replace(items=items), raw, repaired=False)


def _message(wire: Wire, reply: Reply, raw: bytes, repaired: bool) -> IncomingMessage:
    message = built(wire, reply.items)
    if message.facts.role != "assistant":
        raise InvalidInput("The response does not hold an assistant's message.", "Pass the provider's whole response.")
    traits = message.traits | (ev.REPAIRED if repaired else 0) | (ev.COMPACTION if message.facts.compaction else 0)
    if not (message.facts.calls or reply.paused):
        traits |= ev.FINAL
    rest, cuts = _cut(raw, message.data, reply.items)
    usage = [min(max(count, 0), 2**62) for count in reply.usage] if reply.usage else None
    return message._replace(traits=traits, usage=usage, stop_reason=reply.stop_reason, cuts=cuts, attachment=rest)


def _cut(raw: bytes, data: bytes, items: Items) -> tuple[bytes, list[list[int]]]:
    """Cuts from `raw` the runs that `data` also has. Gives the rest, and for each run its offset and its span."""
    rest, cuts, done = b"", [], 0
    for run in [data[1:-1]] if data[1:-1] in raw else _values(items):
        if len(run) >= _WORTH_CUTTING and (found := raw.find(run, done)) >= 0 and (start := data.find(run)) >= 0:
            rest += raw[done:found]
            cuts.append([len(rest), start, start + len(run)])
            done = found + len(run)
    return rest + raw[done:], cuts


def _values(items: Items) -> Iterator[bytes]:
    return (dumps(value) for item in items for value in item.values() if isinstance(value, str | list | dict))
