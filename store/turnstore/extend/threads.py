"""The threads through which every backend leaves the event loop."""

from ..aio.workers import Workers

WORKERS = Workers()
