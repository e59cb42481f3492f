"""A durable conversation store for pydantic-ai."""

from ...extend import require

require("pydantic_ai.conversation_store", "pydantic-ai")

from .conversations import TurnstoreConversationStore  # noqa: E402

__all__ = ["TurnstoreConversationStore"]
