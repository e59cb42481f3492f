"""A `SessionManager` for Strands Agents."""

from turnstore.extend import check_version, require

require("strands", "strands")

from .private import TESTED  # noqa: E402

check_version(TESTED)  # An older Strands lacks modules that the manager imports.

from .manager import TurnstoreSessionManager  # noqa: E402

__all__ = ["TurnstoreSessionManager"]
