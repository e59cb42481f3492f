"""The list of conversations and the search index. Both are derived from the log, by the queries that need them."""

from ..engine.context import Context
from ..log.intake import forget_tenant
from ..progress import Progress
from .catching_up import catch_up
from .listing import LISTING, Listing, conversations
from .searching import INDEXING, Hit, search

__all__ = ["Hit", "Listing", "conversations", "prepare", "rebuild", "search"]


def prepare(context: Context, tenant: str) -> None:
    """Takes in all that is new. A bulk load ends with this, so that no user's list or search has to wait for it."""
    for projection in (LISTING, INDEXING):
        catch_up(context.log, tenant, projection)


def rebuild(context: Context, tenant: str, progress: Progress | None) -> None:
    """Progress counts each branch twice: once for the catalogue, and once for the index."""
    context.keyring.check_unlocked()
    report = progress or (lambda done, total: None)
    forget_tenant(context.database, tenant)
    listed = catch_up(context.log, tenant, LISTING, lambda done, total: report(done, 2 * total))
    catch_up(context.log, tenant, INDEXING, lambda done, total: report(listed + done, listed + total))
