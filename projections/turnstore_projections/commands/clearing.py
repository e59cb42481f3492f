"""The rules for clearing old tool results. Each gets an edit with a placeholder, and stays in the log."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ..errors import InvalidInput
from ..format import events as ev
from ..history.fold import History
from ..history.message import parts_of
from ..validation import check_count
from ..wires import wire_named
from ..wires.neutral import Part, Text, ToolCallRef, ToolResult
from .draft import Draft
from .inputs import built

AnsweredCalls = tuple[ev.MessageAdded, list[ToolCallRef]]


def clear_results(draft: Draft, placeholder: str, keep: int, tools: Sequence[str] | None) -> list[int]:
    if not isinstance(placeholder, str) or not placeholder.strip():
        raise InvalidInput("The placeholder must be text that is not blank.", "Say what was there, or how to get it.")
    if tools is not None and not (isinstance(tools, list | tuple | set) and all(isinstance(t, str) for t in tools)):
        raise InvalidInput("`tools` is a list of names.", "Pass one, or None for every tool.")
    history, cleared = draft.history, []
    chosen = [(m, calls) for m, calls in _results(history) if tools is None or any(c.name in tools for c in calls)]
    spared = check_count(keep, "`keep`")
    while chosen and (spared > 0 or not _was_read(history, chosen[-1][0])):
        spared -= len(chosen.pop()[1])
    for message, calls in chosen:
        if message.erased or message.traits & ev.CLEARED or message.point in history.blanked:
            continue
        wire = wire_named(message.wire)
        items, omitted = wire.write("tool", _with_placeholders(message, calls, placeholder, tools))
        if not omitted:  # Otherwise content beside the results would be lost.
            edit = built(wire, items)
            edit = edit._replace(traits=edit.traits | ev.CLEARED)
            stored = draft.say(edit, history.active, message.turn, "orphan", through=message.point)
            draft.events[-1] = stored._replace(answers=message.answers)
            cleared.append(message.point)
    return cleared


def _results(history: History) -> Iterator[AnsweredCalls]:
    calls: list[list[str]] = []
    for message in map(history.message, history.entries):
        calls = message.calls or calls
        if message.answers and message.kind != "notice":
            yield message, [ToolCallRef(*calls[position]) for position in message.answers]


def _was_read(history: History, result: ev.MessageAdded) -> bool:
    """Whether the model has spoken since the result."""
    for message in map(history.message, reversed(history.entries)):
        if message.role == "assistant" or message.point == result.point:
            return message.role == "assistant"
    return False


def _with_placeholders(
    message: ev.MessageAdded, calls: list[ToolCallRef], placeholder: str, tools: Sequence[str] | None
) -> list[Part]:
    answered, parts = iter(calls), parts_of(message)
    for index, part in enumerate(parts):
        if isinstance(part, ToolResult):
            call = next(answered)
            content = (Text(placeholder),) if tools is None or call.name in tools else part.content
            parts[index] = replace(part, id=call.id, name=call.name, kind=call.kind, content=content)
    return parts
