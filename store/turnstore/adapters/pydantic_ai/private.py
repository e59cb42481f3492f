"""pydantic-ai's one private name. It only makes `load` quicker, so a release that lacks it still works."""

from collections.abc import Callable, Sequence

from pydantic_ai import Conversation
from pydantic_ai.messages import ModelMessage

from ... import MissingExtra
from ...extend import Tested, check_private, check_version

PYDANTIC_AI = Tested("pydantic-ai-slim", "2.84.0", "2.85.0")

Marker = Callable[[Conversation, Sequence[ModelMessage]], None]


def stored_marker() -> Marker | None:
    """The function with which the inherited `load` tells a conversation which of its messages are stored."""
    check_version(PYDANTIC_AI)
    try:
        marker: Marker = check_private(PYDANTIC_AI, "pydantic_ai._conversation_marks:mark_stored")
    except MissingExtra:
        return None
    return marker
