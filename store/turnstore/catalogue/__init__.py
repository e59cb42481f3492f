"""The list of conversations and the search index. Both are derived from the log, by the queries that need them."""

from ..journal import Journal
from ..log.intake import forget_tenant
from ..progress import Progress
from .intake import catch_up
from .listing import LISTING, Listing, conversations
from .searching import INDEXING, Hit, search

__all__ = ["Hit", "Listing", "conversations", "rebuild", "search"]


def rebuild(journal: Journal, tenant: str, progress: Progress | None) -> None:
    """Progress counts each branch twice: once for the catalogue, and once for the index."""
    report = progress or (lambda done, total: None)
    forget_tenant(journal.log.database, tenant)
    listed = catch_up(journal.log, tenant, LISTING, lambda done, total: report(done, 2 * total))
    catch_up(journal.log, tenant, INDEXING, lambda done, total: report(listed + done, listed + total))
