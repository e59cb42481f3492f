"""Where calls go. Each upstream has a name, which is the first segment of its path on the proxy."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import httpx2

from turnstore_projections.errors import InvalidInput

ROOT = ""  # The upstream of this name takes every path that no other does.

_NAMED = re.compile(r"(?:([A-Za-z0-9_-]+)=)?(.*)", re.DOTALL)
_CHATGPT = httpx2.URL("https://chatgpt.com/backend-api/codex")


class ProviderAddress(NamedTuple):
    variable: str  # The provider's SDKs read their base URL from this variable.
    default: str


PROVIDERS = {
    "anthropic": ProviderAddress("ANTHROPIC_BASE_URL", "https://api.anthropic.com"),
    "openai": ProviderAddress("OPENAI_BASE_URL", "https://api.openai.com/v1"),
    "gemini": ProviderAddress("GOOGLE_GEMINI_BASE_URL", "https://generativelanguage.googleapis.com"),
}

Upstreams = dict[str, httpx2.URL]


def from_environment(environment: Mapping[str, str]) -> Upstreams:
    return {
        name: base_url(environment.get(variable, "").strip() or default, variable)
        for name, (variable, default) in PROVIDERS.items()
    }


def from_options(options: Iterable[str]) -> Upstreams:
    """Each option is `URL` or `NAME=URL`."""
    upstreams: Upstreams = {}
    for option in options:
        name, url = _NAMED.findall(option.strip())[0]
        if name.lower() in upstreams:
            raise InvalidInput("Two upstreams have the same name, or both have none.", "Write each as NAME=URL.")
        upstreams[name.lower()] = base_url(url, "An --upstream")
    return upstreams


def base_url(text: str, source: str) -> httpx2.URL:
    """The error does not quote the text, which may hold a credential."""
    try:
        url = httpx2.URL(text)
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host or not 0 <= (url.port or 0) < 2**16:
        raise InvalidInput(f"{source} is not an HTTP URL.", "Write it in full, as in https://example.com/v1.")
    return url


def shown(url: httpx2.URL) -> str:
    """The address without the parts that may hold a credential."""
    return f"{url.scheme}://{url.netloc.decode()}"


def destination(upstreams: Upstreams, path: str, query: bytes, headers: Mapping[str, str]) -> httpx2.URL | None:
    """Where a path on the proxy leads, which is always at or beneath an upstream's URL."""
    name = path[1:].partition("/")[0]
    name, rest = (name, path[1 + len(name) :]) if name and name in upstreams else (ROOT, path)
    if name not in upstreams or not path.startswith("/") or re.search(r"(?i)(^|/|%2f)(\.|%2e){2}($|/|%2f)", rest):
        return None
    base = upstreams[name]
    # Codex has one setting for both of its addresses, and picks between them only while that is unset.
    if base == PROVIDERS["openai"].default and "chatgpt-account-id" in headers:
        base = _CHATGPT
    start = base.raw_path.partition(b"?")[0].decode().rstrip("/")
    # The AI SDK, which opencode uses, expects ANTHROPIC_BASE_URL to end in /v1. Anthropic's own SDKs add that.
    if name == "anthropic" and rest.startswith("/messages") and not start.endswith("/v1"):
        start += "/v1"
    query = b"&".join(filter(None, (base.query, query)))
    return base.copy_with(raw_path=(start + rest or "/").encode() + (query and b"?" + query))
