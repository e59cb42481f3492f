"""The feed: every event of a tenant in one order, for followers that keep a projection of their own.

Writers know nothing of it. Its readers give the events their positions, under the lock of the catalogue's catch-up.
"""

from .entries import FeedEntry
from .numbering import reset
from .paging import FeedPage, changes

__all__ = ["FeedEntry", "FeedPage", "changes", "reset"]
