"""The one private name of ADK's that the backend uses: the marker in which a store notes a session's revision.

The public `last_update_time` cannot tell apart two writes with one timestamp, or a session and a deleted namesake.
"""

from typing import NamedTuple

from google.adk.sessions import Session

from ...extend import Tested, check_private, check_version

TESTED = Tested("google-adk", "2.15.0", "2.17.1")


class Revision(NamedTuple):
    """How much of `branch` a session object has seen: its events through `spoken`, and outside edits to `edited`."""

    branch: str
    spoken: int
    edited: int


def check_adk() -> None:
    check_version(TESTED)
    check_private(TESTED, "_storage_update_marker", Session(id="", app_name="", user_id=""))


def revision_of(session: Session) -> Revision | None:
    """A session that another service made, or that was rebuilt from JSON, has none."""
    match (getattr(session, "_storage_update_marker", None) or "").split(" ", 3):
        case ["turnstore", spoken, edited, branch]:
            return Revision(branch, int(spoken), int(edited))
    return None


def set_revision(session: Session, revision: Revision) -> None:
    session._storage_update_marker = f"turnstore {revision.spoken} {revision.edited} {revision.branch}"
