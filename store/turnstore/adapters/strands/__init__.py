"""A `SessionManager` for Strands Agents."""

from turnstore.extend import require

require("strands", "strands")

from .manager import TurnstoreSessionManager  # noqa: E402

__all__ = ["TurnstoreSessionManager"]
