"""Finds the events that repeat a message word for word, however their JSON escapes it."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..format.events import (
    BranchForked,
    ConversationCreated,
    LogEvent,
    MessageAdded,
    MetadataUpdated,
    RequestEnded,
    StateSet,
)
from ..history.message import parts_of
from ..recording.copies import bare
from ..recording.similarity import flattened
from ..wires.neutral import Text

TELLING = 16  # characters; a shorter text, such as "yes", may well recur by chance

Describing = ConversationCreated | BranchForked | MetadataUpdated  # These events hold a branch's metadata.


def _texts(message: MessageAdded) -> Iterator[str]:
    parts = [] if message.erased else flattened(parts_of(message))
    return filter(None, (bare(part.text) for part in parts if isinstance(part, Text)))


class StoredState(NamedTuple):
    """A value of state that repeats a redacted message, or with no `name` a branch's metadata. `text` is its JSON."""

    branch: str
    point: int
    name: str | None
    text: str

    @classmethod
    def of(cls, event: StateSet | Describing) -> "StoredState":
        name, value = (event.name, event.value) if isinstance(event, StateSet) else (None, event.metadata)
        return cls(event.branch, event.point, name, value.decode())


class Repeats:
    """The texts of a message that is being redacted, in each of its versions."""

    def __init__(self, versions: list[MessageAdded]) -> None:
        texts = {text for version in versions for text in _texts(version)}
        self._telling = [text for text in texts if len(text) >= TELLING]
        short = "|".join(re.escape(text) for text in texts if len(text) < TELLING)
        self._short = re.compile(rf"(?<!\w)(?:{short})(?!\w)") if short else None

    def surely_in(self, event: LogEvent) -> bool:
        """Whether the event holds a text that is too long to be there by chance, even in its reasoning."""
        if not self._telling:
            return False
        held = _held_by(event)
        return any(text in held for text in self._telling)

    def perhaps_in(self, event: MessageAdded | StateSet) -> bool:
        """Whether the event holds one of the short texts, as whole words."""
        texts = _texts(event) if isinstance(event, MessageAdded) else [_held_by(event)]
        return bool(self._short and any(map(self._short.search, texts)))


def _held_by(event: LogEvent) -> str:
    match event:
        case MessageAdded():
            stored = event.data + b"\n" + event.attachment
        case StateSet():
            stored = event.value
        case ConversationCreated() | BranchForked() | MetadataUpdated():
            stored = event.metadata
        case RequestEnded():
            stored = event.response + b"\n" + (event.error or "").encode()
        case _:
            return ""
    return bare(stored.decode(errors="replace"))
