"""Google ADK's sessions, kept in turnstore. docs/frameworks/adk.md is the manual."""

from ...extend import require

require("google.adk", "adk")

from .registry import register  # noqa: E402
from .service import TurnstoreSessionService  # noqa: E402

__all__ = ["TurnstoreSessionService", "register"]
