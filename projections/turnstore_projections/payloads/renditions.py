"""Other forms of a message: for another wire, without its reasoning, or as a placeholder."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..format import events as ev
from ..format.events import MessageAdded
from ..history.background import call_answered_by, is_late_result, running_call
from ..history.message import REMOVED, parts_of
from ..jsonio import dumps
from ..wires import wire_named
from ..wires.base import Items, items_in
from ..wires.neutral import Part, Role, Text, ToolCall, ToolCallRef, ToolResult


class Variant(NamedTuple):
    """How a request needs a message. A message in its own wire with no flag set needs no rendition."""

    wire: str
    blank: bool = False
    calls_as_text: bool = False
    no_reasoning: bool = False
    spliceable: bool = False
    renamed: bool = False

    @property
    def name(self) -> str:
        return "+".join([self.wire, *(flag for flag, on in zip(self._fields[1:], self[1:], strict=True) if on)])


def render(message: MessageAdded, variant: Variant, answered: Sequence[ToolCallRef]) -> tuple[bytes, list[str]]:
    """The rendition's bytes and what it leaves out. `answered` are the calls that the message's results answer."""
    if variant.wire == message.wire and not (variant.blank or variant.calls_as_text):
        items, omitted = _tidied(message, variant)
    else:
        items, omitted = _translated(message, variant, answered)
    if variant.renamed:
        items = wire_named(variant.wire).renamed(items, str(message.point))
    return dumps(items, "message")[1:-1], omitted


def for_background(
    message: MessageAdded, variant: Variant, earlier: Iterable[MessageAdded]
) -> tuple[Variant, list[ToolCallRef]]:
    """The variant for a late result or for the notice that left its call running, and the call that the first answers.

    Either is sent as it is only if its call is, among the `earlier` messages of the request, which come latest first.
    """
    if not is_late_result(message):
        caller = next(other for other in earlier if other.calls)
        return variant._replace(blank=True) if caller.erased else variant, []
    call_id = call_answered_by(message)
    running = running_call(earlier, call_id)
    if running and not (running.caller.erased or variant.blank or variant.wire != message.wire):
        return variant, [running.call]
    return variant._replace(calls_as_text=True), [running.call if running else ToolCallRef(call_id, call_id)]


def role_in(message: MessageAdded, variant: Variant) -> Role:
    rewritten = variant.blank or variant.wire != message.wire
    if message.role == "system" and rewritten and not wire_named(variant.wire).takes_system_messages:
        return "user"
    return "user" if message.role == "tool" and variant.calls_as_text else message.role


def _tidied(message: MessageAdded, variant: Variant) -> tuple[Items, list[str]]:
    wire, items = wire_named(variant.wire), items_in(message.data)
    items = wire.tidy(items, reasoning=not variant.no_reasoning, markers=True) if items else []
    if variant.spliceable and wire.blocks_key:
        items = [{"role": "user", wire.blocks_key: item[wire.blocks_key]} for item in items]
    return items, ["reasoning"] if variant.no_reasoning else []


def _translated(message: MessageAdded, variant: Variant, answered: Sequence[ToolCallRef]) -> tuple[Items, list[str]]:
    def seen_by_target(call: ToolCallRef) -> ToolCallRef:
        return call if variant.wire == message.wire else ToolCallRef(call.alias or call.id, call.name)

    calls = (seen_by_target(ToolCallRef(*call)) for call in message.calls or ())
    answers = map(seen_by_target, answered)
    parts: list[Part] = []
    for part in _placeholder(message) if variant.blank else parts_of(message):
        if isinstance(part, ToolCall | ToolResult):
            call = next(calls if isinstance(part, ToolCall) else answers)
            part = replace(part, id=call.id, name=call.name, kind=call.kind)
        parts += _as_text(part) if variant.calls_as_text else [part]
    items, omitted = wire_named(variant.wire).write(role_in(message, variant), parts)
    if variant.blank:
        omitted.append("removed content")
    if variant.calls_as_text:
        omitted.append("tool traffic, sent as text")
    return items, omitted


def _placeholder(message: MessageAdded) -> Sequence[Part]:
    if message.answers:
        return [ToolResult("", "", (Text(REMOVED),)) for _ in message.answers]
    return parts_of(message._replace(erased=True))


def _as_text(part: Part) -> Sequence[Part]:
    if isinstance(part, ToolCall):
        return [Text(f"[Called the tool {part.name} with {dumps(part.arguments).decode()}]")]
    if isinstance(part, ToolResult):
        return [Text(f"[The tool {part.name} {'failed' if part.is_error else 'returned'}:]"), *part.content]
    return [part]


def needs_rendition(message: MessageAdded, variant: Variant) -> bool:
    return variant.wire != message.wire or any(variant[1:]) or bool(message.traits & ev.FLAWED)
