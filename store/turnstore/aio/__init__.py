"""The same API for asyncio. Each call runs the sync core in a worker thread, so no rule is written twice."""

from .api import AsyncBranch, AsyncStore, AsyncTurn, open_async
from .streams import AsyncStream

__all__ = ["AsyncBranch", "AsyncStore", "AsyncStream", "AsyncTurn", "open_async"]
