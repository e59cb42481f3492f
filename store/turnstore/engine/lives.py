"""When an id can be used again. Each use is a life of that id, and they are numbered from 0."""

from turnstore_projections.audit.burial import belated_tombstone_of, is_over

from ..log import rewriting
from ..log.branches import BranchRef, BranchTip, Log
from ..log.conversations import StoredConversation


def next_life(log: Log, ref: BranchRef, tip: BranchTip) -> int | None:
    """The life that a new branch with this one's id would have. None while any branch of its conversation lives."""
    return ref.life + 1 if tip.buried or (tip.status != "live" and _bury_if_over(log, ref.conversation)) else None


def _bury_if_over(log: Log, key: int) -> bool:
    """The first release kept the rows of a conversation that had been erased, or had lost all its branches."""
    if (conversation := StoredConversation.read(log, key)) and not is_over(conversation):
        return False
    with log.database.erasing() as transaction:
        if conversation := rewriting.lock(log, transaction, key):
            rewriting.bury(log, transaction, key, belated_tombstone_of(conversation))
    log.keyring.destroy_doomed()
    return True
