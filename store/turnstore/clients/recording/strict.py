"""Refuses a request that the ledger would show as an accidental break."""

from turnstore_projections.draft import Draft
from turnstore_projections.errors import PrefixBroken

from ...journal import Journal
from ...log.branches import Ref
from ...reader import Reader


def refuse_accident(journal: Journal, ref: Ref, draft: Draft) -> None:
    """The draft ends with the request. Only one that may be a break comes here, since this reads the whole branch."""
    from turnstore_projections.ledger.breaks import last_break

    found = last_break([*Reader(journal.log, ref).read(1, draft.history.point).events, *draft.events])
    if found and not found.deliberate:
        raise PrefixBroken(
            f"This request was not sent, because it would lose the prompt cache: {found}\n",
            "Add what is new as a message at the end, or allow the change with recording_to(strict=False).",
        )
