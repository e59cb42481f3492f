"""Refuses a request that the ledger would show as an accidental break."""

from turnstore_projections.commands.draft import Draft
from turnstore_projections.errors import PrefixBroken

from ..engine.context import Context
from ..engine.reader import Reader
from ..log.branches import BranchRef


def refuse_accident(context: Context, ref: BranchRef, draft: Draft) -> None:
    """Checks the request that ends the draft. This reads the whole branch, so call it only for a possible break."""
    from turnstore_projections.ledger.breaks import last_break

    found = last_break([*Reader(context.log, ref).read(1, draft.history.point).events, *draft.events])
    if found and not found.deliberate:
        raise PrefixBroken(
            f"This request was not sent, because it would lose the prompt cache: {found}\n",
            "Add what is new as a message at the end, or allow the change with recording_to(strict=False).",
        )
