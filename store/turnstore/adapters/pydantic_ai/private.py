"""pydantic-ai's one private name. The inherited `load` needs none, but is slow on a long conversation."""

from collections.abc import Callable, Sequence

from pydantic_ai import Conversation
from pydantic_ai.messages import ModelMessage

from ...extend import Tested, check_private, check_version

PYDANTIC_AI = Tested("pydantic-ai-slim", "2.84.0", "2.85.0")


def stored_marker() -> Callable[[Conversation, Sequence[ModelMessage]], None]:
    """The function that tells a conversation which of its messages are stored, so that a save need not compare them."""
    check_version(PYDANTIC_AI)
    marker: Callable[..., None] = check_private(PYDANTIC_AI, "pydantic_ai._conversation_marks:mark_stored")
    return marker
