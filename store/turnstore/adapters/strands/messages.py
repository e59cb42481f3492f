"""Strands' messages as Converse messages with notes, and the difference between two lists of them."""

import base64
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from turnstore_projections.commands.inputs import Annotated
from turnstore_projections.format.events import MessageAdded
from turnstore_projections.jsonio import Json, Object, loads
from turnstore_projections.wires import wire_named
from turnstore_projections.wires.json_access import obj

from ..window import Change

WIRE = "bedrock-converse"
_BLOBS = "_bytes"  # in a message's `extra`: the paths of the values that JSON holds as base64


class Known(NamedTuple):
    """A message as it is stored, in objects that no agent holds."""

    points: tuple[int, ...]
    message: Object


def encoded(message: Object, agent: str | None = None) -> Annotated:
    """The role and content are the message. Whatever else Strands keeps with it is its `extra`."""
    extra = {name: value for name, value in message.items() if name not in ("role", "content")}
    if paths := list(_blobs(message)):
        extra[_BLOBS] = paths
    return Annotated([{"role": message["role"], "content": message["content"]}], agent=agent, extra=extra)


def decoded(entries: Sequence[MessageAdded]) -> list[Known]:
    """Fresh objects. Results that the store holds apart become the one message that Converse wants."""
    messages = loads(b"[%s]" % b",".join([stored.data for stored in entries]))
    extras = loads(b"[%s]" % b",".join([stored.attachment or b"0" for stored in entries]))
    known: list[Known] = []
    for stored, message, extra in zip(entries, messages, extras, strict=True):
        _complete(message, obj(extra), stored)
        if known and _holds_results(message) and _holds_results(known[-1].message):
            points, first = known.pop()
            known.append(Known((*points, stored.point), {**first, "content": first["content"] + message["content"]}))
        else:
            known.append(Known((stored.point,), message))
    return known


def bridged(messages: list[Any]) -> list[Any]:
    """With the fillers that the store's own Converse requests have between two messages of one role."""
    wire, sendable = wire_named(WIRE), messages[:1]
    for before, after in pairwise(messages):
        if before["role"] == after["role"] and not _holds_results(after):
            sendable += wire.bridge(before["role"], after["role"], False)
        sendable.append(after)
    return sendable


def difference(known: list[Known], messages: list[Object]) -> tuple[list[Change], list[Object]]:
    """What became of the known messages, and the new ones at the end."""
    if messages[: len(known)] == [message for _, message in known]:
        return [], messages[len(known) :]
    places = {message.get("tracking_id"): place for place, (_, message) in enumerate(known)}
    end = len(messages)
    while end and messages[end - 1].get("tracking_id", "") not in places:
        end -= 1
    changes, old, new = [], 0, 0
    for place, index, size in _unchanged(known, messages[:end], places):
        if place == old and index > new:  # an insertion has nothing of its own to stand for, so it takes what follows
            changes.append(_change(known[old : place + size], messages[new : index + size]))
        elif place > old:
            changes.append(_change(known[old:place], messages[new:index]))
        old, new = place + size, index + size
    if old == len(known):
        return changes, messages[new:]
    return [*changes, _change(known[old:], messages[new:end])], messages[end:]


def _change(old: list[Known], new: list[Object]) -> Change:
    return Change([point for known in old for point in known.points], [*map(encoded, new)])


def _unchanged(known: list[Known], messages: list[Object], places: dict[Any, int]) -> Iterator[tuple[int, int, int]]:
    """Where each intact group stands in both lists, and its size. The messages of one edit are a group."""
    reached = 0
    for index, message in enumerate(messages):
        place = places.get(message.get("tracking_id", ""), -1)
        if place < reached or (place and known[place - 1].points[-1] == known[place].points[0]):
            continue
        stop = place + 1
        while stop < len(known) and known[stop - 1].points[-1] == known[stop].points[0]:
            stop += 1
        if messages[index : index + stop - place] == [entry.message for entry in known[place:stop]]:
            yield place, index, stop - place
            reached = stop


def _complete(message: Object, extra: Object, stored: MessageAdded) -> None:
    """Puts back what `encoded` took out. A message from elsewhere gets what Strands expects of its own."""
    if "tracking_id" in extra:
        paths = extra.pop(_BLOBS, ())
        message.update(extra)
    else:
        paths = list(_sources(message))
        message["tracking_id"] = f"{stored.branch}:{stored.point}"
        for block in message["content"]:
            block.get("toolResult", {}).setdefault("status", "success")
    for *path, last in paths:
        holder: Json = message
        for step in path:
            holder = holder[step]
        holder[last] = base64.b64decode(holder[last])


def _holds_results(message: Object) -> bool:
    return message["role"] == "user" and bool(message["content"]) and "toolResult" in message["content"][0]


def _leaves(value: Json, path: list[Any]) -> Iterator[tuple[list[Any], Json]]:
    if isinstance(value, dict | list):
        for step, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(inner, [*path, step])
    else:
        yield path, value


def _blobs(message: Object) -> Iterator[list[Any]]:
    return (path for path, value in _leaves(message, []) if isinstance(value, bytes | bytearray))


def _sources(message: Object) -> Iterator[list[Any]]:
    """Where Converse has blobs, outside a tool's own JSON."""
    for found, _ in _leaves(message, []):
        if (found[-2:] == ["source", "bytes"] or found[-1] == "redactedContent") and not {"input", "json"} & {*found}:
            yield found
