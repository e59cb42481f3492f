"""What callers pass, checked and serialised once, ready to become message events."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby
from typing import Any, NamedTuple

from ..errors import InvalidInput
from ..format import events as ev
from ..history.message import Message, to_microseconds
from ..jsonio import Json, check_size, dumps, serialise
from ..payloads.render import results_opening
from ..validation import check_count, check_optional_name
from ..wires import wire_named
from ..wires.base import Items, MessageFacts, Wire, items_in
from ..wires.neutral import Document, Image, Part, Role, Text, Usage


@dataclass(frozen=True, slots=True)
class Annotated:
    """One message with what is known of it from elsewhere, for `append`.

    `extra` is any JSON of the caller's, kept and erased with the message but never sent. `foreign` says that its
    signed reasoning was not made under this branch's profile and history, and so must not be replayed.
    `aside` stores it as an "orphan": in the transcript, but outside the history.
    """

    message: Any
    time: datetime | None = None
    agent: str | None = None
    usage: Usage | None = None
    stop_reason: str | None = None
    extra: Json = None
    foreign: bool = False
    aside: bool = False


Input = str | Mapping[str, Any] | Image | Document | Annotated | Sequence[Any]


class IncomingMessage(NamedTuple):
    """A message that has been checked and serialised, and is yet to be given a point."""

    wire: str
    data: bytes
    facts: MessageFacts
    traits: int
    time: int | None = None
    agent: str | None = None
    foreign: bool = False
    usage: list[int] | None = None
    stop_reason: str | None = None
    cuts: list[list[int]] | None = None
    attachment: bytes = b""
    aside: bool = False


def admit(wire: Wire, inputs: Sequence[Input]) -> list[IncomingMessage]:
    """Each str is a user message, but text beside an Image or Document shares a message with it."""
    if len(inputs) == 1 and isinstance(inputs[0], str):
        return [written(wire, "user", _parts(inputs))]
    admitted: list[IncomingMessage] = []
    for form, group in groupby(_flattened(inputs), _form):
        run = list(group)
        if form == "annotated":
            admitted += [_annotated(wire, note) for note in run]
        elif form == "wire":
            admitted += _in_wire_form(wire, run)
        elif all(isinstance(part, str) for part in run):
            admitted += [written(wire, "user", _parts([text])) for text in run]
        else:
            admitted.append(written(wire, "user", _parts(run)))
    return admitted


def pack_metadata(metadata: Mapping[str, Json] | None) -> bytes:
    if not isinstance(metadata, Mapping | None):
        raise InvalidInput(f"The metadata is of type {type(metadata).__name__}.", "Pass a dict.")
    return dumps(metadata, "metadata") if metadata else b""


def written(wire: Wire, role: Role, parts: Sequence[Part]) -> IncomingMessage:
    check_size(sum(len(part.data or b"") for part in parts if isinstance(part, Image | Document)), "message")
    items, omitted = wire.write(role, parts)
    if omitted:
        raise InvalidInput(f"The {wire.name} wire cannot carry this input: {', '.join(omitted)}.", "Convert it first.")
    return built(wire, items)


def built(wire: Wire, items: Items) -> IncomingMessage:
    """A message that a wire made, from a response or from the caller's values."""
    if not items:
        return IncomingMessage(wire.name, b"", MessageFacts("assistant"), 0)
    if len(items) == 1:
        data, item, repaired = serialise(items[0], "message")
        return incoming(wire, [item], data, repaired)
    data, items, repaired = serialise(items, "message")
    return incoming(wire, items, data[1:-1], repaired)


def incoming(wire: Wire, items: Items, data: bytes, repaired: bool = False) -> IncomingMessage:
    """A message whose items are already serialised as `data`."""
    facts = wire.inspect(items)
    loose = facts.results and wire.blocks_key and not (len(items[0]) == 2 and data.startswith(results_opening(wire)))
    traits = (
        (ev.REASONING if facts.reasoning else 0)
        | (ev.FLAWED if facts.flawed else 0)
        | (ev.MIXED if facts.mixed else 0)
        | (ev.LOOSE if loose else 0)
        | (ev.REPAIRED if repaired else 0)
    )
    # orjson leaves kilobytes of spare room behind even a short result, which a cache would hold on to.
    return IncomingMessage(wire.name, bytes(memoryview(data)) if len(data) < 65536 else data, facts, traits)


def restated(message: ev.MessageAdded, traits: int = 0) -> IncomingMessage:
    """A stored message, to be stored again with its own time."""
    again = incoming(wire_named(message.wire), items_in(message.data), message.data)
    return again._replace(traits=message.traits | traits, time=message.time, attachment=message.attachment)


def check_plain(messages: Sequence[IncomingMessage], what: str) -> None:
    """Context and queued input are placed by the store, so they must be fit to stand anywhere."""
    for message in messages:
        if message.facts.role not in ("user", "system") or message.facts.results or message.aside:
            raise InvalidInput(f"The {what} holds a reply, a tool's result or an aside.", "Append that instead.")
        check_not_blank(message, what)


def check_not_blank(message: IncomingMessage, what: str) -> None:
    flawed = message.facts.flawed and message.facts.role == "user"
    if flawed and not wire_named(message.wire).tidy(items_in(message.data), reasoning=True, markers=True):
        raise InvalidInput(f"The {what} is blank, which providers refuse.", f"Pass some text, or no {what} at all.")


def _flattened(inputs: Iterable[Any]) -> Iterator[Any]:
    for value in inputs:
        yield from value if isinstance(value, list | tuple) else [value]


def _form(value: object) -> str:
    if isinstance(value, Annotated):
        return "annotated"
    if isinstance(value, str | Image | Document):
        return "neutral"
    if isinstance(value, Mapping) or hasattr(value, "model_dump"):
        return "wire"
    if isinstance(value, Message):
        raise InvalidInput("A stored Message cannot be an input.", "Pass its `text`, or on the same wire its `data`.")
    raise InvalidInput(
        f"A value of type {type(value).__name__} is not a message.",
        "Pass a str, an Image, a Document, or a dict in the profile's wire form.",
    )


def _parts(values: Sequence[Any]) -> list[Part]:
    if all(isinstance(value, str) and (not value or value.isspace()) for value in values):
        raise InvalidInput("The text is blank, which providers refuse.", "Pass some text.")
    return [Text(value) if isinstance(value, str) else value for value in values]


def _in_wire_form(wire: Wire, values: Sequence[Any]) -> Iterator[IncomingMessage]:
    serialised = [serialise(value, "message") for value in values]
    start = 0
    for group in wire.group([item.value for item in serialised]):
        own = serialised[start : start + len(group)]
        start += len(group)
        yield incoming(wire, group, b",".join(item.data for item in own), any(item.repaired for item in own))


def _annotated(wire: Wire, note: Annotated) -> IncomingMessage:
    messages = admit(wire, [note.message])
    if len(messages) != 1:
        raise InvalidInput(f"Annotated holds {len(messages)} messages.", "Wrap each message on its own.")
    if not isinstance(note.time, datetime | None) or not isinstance(note.usage, Usage | None):
        raise InvalidInput("Annotated takes its time as a datetime, and its usage as a Usage.", "Convert them first.")
    return messages[0]._replace(
        time=to_microseconds(note.time) if note.time else None,
        agent=check_optional_name(note.agent, "agent"),
        foreign=note.foreign or messages[0].foreign,
        aside=note.aside or messages[0].aside,
        usage=[check_count(count, "token count") for count in note.usage] if note.usage else None,
        stop_reason=check_optional_name(note.stop_reason, "stop reason"),
        attachment=b"" if note.extra is None else dumps(note.extra, "extra"),
    )
