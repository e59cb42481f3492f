"""Lets ADK's command line choose turnstore by a URI."""

from typing import Any
from urllib.parse import unquote

from ... import InvalidInput, open
from .service import TurnstoreSessionService

_SQLITE, _POSTGRES = "turnstore", "turnstore+postgresql"


def register(**options: Any) -> None:
    """Call this in `services.py`, beside the agents. The `options` are those of `turnstore.open`."""
    from google.adk.cli.service_registry import get_service_registry  # Only ADK's command line needs this package.

    def service(uri: str, **_: Any) -> TurnstoreSessionService:
        return TurnstoreSessionService(open(_database(uri), **options))

    for scheme in (_SQLITE, _POSTGRES):
        get_service_registry().register_session_service(scheme, service)


def _database(uri: str) -> str:
    """As in ADK's own SQLite URIs, three slashes start a relative path and four an absolute one."""
    scheme, _, rest = uri.partition("://")
    if scheme.lower() == _POSTGRES:
        return f"postgresql://{rest}"
    if not rest.startswith("/") or rest == "/" or "?" in rest:
        raise InvalidInput(
            "The session service's URI is not the path of a file.",
            f"Write {_SQLITE}:///chats.db or {_POSTGRES}://HOST/DATABASE, and give any options to register().",
        )
    return unquote(rest[1:])
