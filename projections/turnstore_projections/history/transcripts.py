"""A transcript as plain JSON, for people and data sets. docs/audit.md describes it."""

from collections.abc import Iterable, Iterator

from ..format import events as ev
from ..jsonio import Object
from ..wires.json_access import present
from .message import Message


def readable_messages(events: Iterable[ev.LogEvent]) -> Iterator[Object]:
    """Takes the events that no rewind has undone. Of a profile it gives only the model, and never the prompt."""
    models: dict[tuple[str | None, str], str] = {}
    for event in events:
        if type(event) is ev.ProfileStored:
            models[event.name, event.wire] = event.model
        elif type(event) is ev.MessageAdded and ev.in_transcript(event):
            yield _readable(Message(event), models.get((event.agent, event.wire)))


def _readable(message: Message, model: str | None) -> Object:
    calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in message.tool_calls]
    optional = {
        "tool_calls": calls,
        "through": message.through,
        "erased": message.erased,
        "agent": message.agent,
        "model": model,
        "usage": message.usage and message.usage._asdict(),
        "stop_reason": message.stop_reason,
    }
    return {
        "role": message.role,
        "content": message.text,
        "time": message.time.isoformat(),
        "kind": message.kind,
        "branch": message.branch,
        "point": message.point,
        **present(optional),
        "wire": message.wire,
        "items": message.items,
    }
