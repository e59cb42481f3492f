"""The HTTP service: `create_app(store, Tokens(...))` is an ASGI app, to run alone or to mount in another."""

from ..extras import require

require("fastapi", "server")

from .access import Access, Tokens  # noqa: E402
from .app import create_app  # noqa: E402

__all__ = ["Access", "Tokens", "create_app"]
