"""Finds the events that repeat a message word for word, however their JSON escapes it."""

import re
from collections.abc import Iterator

from ..format.events import LogEvent, MessageAdded, StateSet
from ..history.message import parts_of
from ..recording.copies import bare
from ..recording.similarity import flattened
from ..wires.neutral import Text

TELLING = 16  # characters; a shorter text, such as "yes", may well recur by chance


def _texts(message: MessageAdded) -> Iterator[str]:
    parts = [] if message.erased else flattened(parts_of(message))
    return filter(None, (bare(part.text) for part in parts if isinstance(part, Text)))


class Repeats:
    """The texts of a message that is being redacted, in each of its versions."""

    def __init__(self, versions: list[MessageAdded]) -> None:
        texts = {text for version in versions for text in _texts(version)}
        self._telling = [text for text in texts if len(text) >= TELLING]
        short = "|".join(re.escape(text) for text in texts if len(text) < TELLING)
        self._short = re.compile(rf"(?<!\w)(?:{short})(?!\w)") if short else None

    def surely_in(self, event: LogEvent) -> bool:
        """Whether a message or a state holds a text that is too long to be there by chance, even in its reasoning."""
        if not self._telling or not isinstance(event, MessageAdded | StateSet):
            return False
        stored = event.value if isinstance(event, StateSet) else event.data + b"\n" + event.attachment
        held = bare(stored.decode(errors="replace"))
        return any(text in held for text in self._telling)

    def perhaps_in(self, message: MessageAdded) -> bool:
        """Whether a message holds any of the texts, or a short one as whole words."""
        short = self._short
        return self.surely_in(message) or bool(short and any(map(short.search, _texts(message))))
