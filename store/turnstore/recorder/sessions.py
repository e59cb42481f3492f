"""Finds the conversation of an agent's session."""

import re
from threading import Lock
from uuid import uuid4

from turnstore_projections.errors import Erased, NotFound
from turnstore_projections.jsonio import dumps, loads

from ..engine.metadata import metadata_of
from ..engine.reader import Reader
from ..log import clues
from ..log.branches import BranchRef
from .callers import ClueMaker
from .placement import Placement

SESSION = "session"  # the key of the metadata that has the session's id

_USABLE_AS_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.:-]{0,199}")


class Sessions:
    """A conversation takes its session's id if that is free. Two credentials that give one id get one each."""

    def __init__(self) -> None:
        self._lock = Lock()  # An agent's first calls may come together.

    def conversation(self, placement: Placement, session: str, maker: ClueMaker) -> BranchRef:
        clue = maker.digest(b"session" + dumps(session))
        if known := _known(placement, clue):
            return known
        with self._lock:
            return (
                _known(placement, clue) or _under_its_id(placement, session, clue) or _apart(placement, session, clue)
            )


def _known(placement: Placement, clue: bytes) -> BranchRef | None:
    leads = clues.find(placement.context.database, placement.tenant, clue, 1)
    return leads[0].ref if leads else None


def _under_its_id(placement: Placement, session: str, clue: bytes) -> BranchRef | None:
    if not _USABLE_AS_ID.fullmatch(session):
        return None
    try:
        root = placement.open(session, _metadata(placement, session))
    except (NotFound, Erased):  # It is another owner's, or has been deleted.
        return None
    log = placement.context.log
    reader = Reader(log, root)
    if root.forked_at or loads(metadata_of(reader) or b"{}").get(SESSION) != session:
        return None
    if clues.add_session(log.database, root, clue):
        return root
    if known := _known(placement, clue):  # Another process was a moment ahead.
        return known
    # The same session has another credential once its token is refreshed. Only then does it have the last reply too.
    if placement.holds_a_reply_of(root):
        clues.add_session(log.database, root, clue, reader.tip.head)
        return root
    return None


def _apart(placement: Placement, session: str, clue: bytes) -> BranchRef:
    root = placement.open(uuid4().hex, _metadata(placement, session))
    clues.add_session(placement.context.database, root, clue)
    return root


def _metadata(placement: Placement, session: str) -> bytes:
    return dumps({**loads(placement.settings.metadata or b"{}"), SESSION: session[:200]})
