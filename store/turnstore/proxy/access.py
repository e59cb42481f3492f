"""Who may use the proxy: never a web page, and from beyond this machine only a caller that has the token."""

import re
from collections.abc import Mapping
from contextlib import suppress
from hmac import compare_digest
from ipaddress import ip_address

from turnstore_projections.errors import InvalidInput

TOKEN_VARIABLE = "TURNSTORE_PROXY_TOKEN"
_MAKE_ONE = "python -c 'import secrets; print(secrets.token_urlsafe())'"


class ProxyRefusal(Exception):
    """The proxy answers this request itself, and sends nothing on."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host.strip("[]")).is_loopback
    return host.lower() == "localhost"


def check_token(token: str | None, host: str) -> None:
    if token is None and not is_loopback(host):
        raise InvalidInput(
            f"A proxy that listens on {host!r} needs a token.", f"Set {TOKEN_VARIABLE} to the output of: {_MAKE_ONE}"
        )
    if token is not None and not re.fullmatch("[A-Za-z0-9_.~-]{16,}", token):
        raise InvalidInput(
            f"{TOKEN_VARIABLE} needs 16 or more letters, digits, dashes or underscores.", f"Make one with: {_MAKE_ONE}"
        )


def admitted_path(path: str, headers: Mapping[str, str], token: str | None) -> str:
    """The path, less any token. A program that can be given only a URL has the token as its first segment."""
    # Node's fetch sends Sec-Fetch-Mode too, but only a browser sends these.
    if "origin" in headers or "sec-fetch-site" in headers:
        raise ProxyRefusal(403, "The proxy takes no requests from web pages.")
    if token is None:
        # A page can point its own name at this machine, and its browser then sends neither header with a GET.
        if not is_loopback(re.sub(r":[0-9]+$", "", headers.get("host", ""))):
            raise ProxyRefusal(403, "A proxy with no token answers only to localhost and loopback addresses.")
        return path
    first, _, rest = path[1:].partition("/")
    if compare_digest(first.encode(), token.encode()):
        return f"/{rest}"
    if compare_digest(headers.get("turnstore-token", "").encode(), token.encode()):
        return path
    raise ProxyRefusal(401, "The proxy needs its token, at the start of the path or in a Turnstore-Token header.")
