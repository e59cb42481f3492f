"""A raw response kept beside its message, without holding their common bytes twice."""

from collections.abc import Iterator

from ..errors import InvalidInput
from ..format import events as ev
from ..jsonio import Json, Object, dumps, loads, serialise
from ..wires.base import Items, Wire
from .inputs import IncomingMessage, built

_WORTH_CUTTING = 24


def admit_reply(wire: Wire, response: Object) -> tuple[IncomingMessage, bytes]:
    """The response's message, with the rest of the response attached; and the response's own bytes."""
    raw, plain, repaired = serialise(response, "response")
    reply = wire.reply(plain)
    message = built(wire, reply.items)
    if message.facts.role != "assistant":
        raise InvalidInput("The response does not hold an assistant's message.", "Pass the provider's whole response.")
    traits = message.traits | (ev.REPAIRED if repaired else 0) | (ev.COMPACTION if message.facts.compaction else 0)
    if not message.facts.calls and not reply.paused:
        traits |= ev.FINAL
    rest, cuts = _cut(raw, message.data, reply.items)
    usage = [min(max(count, 0), 2**62) for count in reply.usage] if reply.usage else None
    return IncomingMessage(*message[:3], traits, None, None, False, usage, reply.stop_reason, cuts, rest), raw


def response_of(message: ev.MessageAdded) -> Json:
    pieces, done = [], 0
    for offset, start, stop in message.cuts or ():
        pieces += [message.attachment[done:offset], message.data[start:stop]]
        done = offset
    return loads(b"".join([*pieces, message.attachment[done:]]))


def _cut(raw: bytes, data: bytes, items: Items) -> tuple[bytes, list[list[int]]]:
    """`raw` without the runs that `data` also has, and each run's offset in the rest and span in `data`."""
    rest, cuts, done = b"", [], 0
    for run in [data[1:-1]] if data[1:-1] in raw else _values(items):
        if len(run) >= _WORTH_CUTTING and (found := raw.find(run, done)) >= 0 and (start := data.find(run)) >= 0:
            rest += raw[done:found]
            cuts.append([len(rest), start, start + len(run)])
            done = found + len(run)
    return rest + raw[done:], cuts


def _values(items: Items) -> Iterator[bytes]:
    return (dumps(value) for item in items for value in item.values() if isinstance(value, str | list | dict))
