"""A checkpoint saver for LangGraph."""

from ...extend import require

require("langgraph.checkpoint.base", "langgraph")

from .saver import TurnstoreSaver  # noqa: E402

__all__ = ["TurnstoreSaver"]
