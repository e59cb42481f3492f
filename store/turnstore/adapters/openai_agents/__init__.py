"""A `Session` for the OpenAI Agents SDK."""

from turnstore.extend import require

require("agents", "openai-agents")

from .session import TurnstoreSession  # noqa: E402

__all__ = ["TurnstoreSession"]
