"""What the log keeps of a failed call. An error's text can quote a key, a signed request or a URL."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import parse_qsl, urlsplit

from turnstore_projections.errors import TurnstoreError

HIDDEN = "[hidden]"

_PLAIN_HEADERS = re.compile(r"(accept|content-|x-stainless-).*|host|connection|user-agent|anthropic-(beta|version)")
_URL = re.compile(r"\b(https?|wss?)://[^\s'\"<>]+", re.IGNORECASE)
_KEY_LIKE = re.compile(r"[\w+/=-]{39,}|\b(?:sk-|AIza|A[KS]IA)[\w*.-]+", re.ASCII)
_SHORTEST_SECRET = 4


def describe(error: BaseException, secrets: Iterable[str]) -> str:
    """The error's class and status. Its words are kept only where they are the provider's, or our own."""
    name, status = type(error).__name__, _status(error)
    if status in (401, 403):  # these quote the credential in forms that no rule can foresee
        return f"{name} ({status})"
    if status:
        return f"{name} ({status}): {scrub(str(error), secrets)}"
    ours_or_streamed = isinstance(error, TurnstoreError) or _is_stream_error(error)
    return f"{name}: {scrub(str(error), secrets)}" if ours_or_streamed else name


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    metadata = response.get("ResponseMetadata", {}) if isinstance(response, dict) else {}
    found = getattr(error, "status_code", None) or metadata.get("HTTPStatusCode") or getattr(error, "code", None)
    return found if isinstance(found, int) else None


def secrets_of(url: str, headers: Mapping[str, str]) -> list[str]:
    """Whatever in a request's URL and headers may be a credential."""
    parts = urlsplit(url)
    values = [value for name, value in headers.items() if not _PLAIN_HEADERS.fullmatch(name.lower())]
    values += [value for _, value in parse_qsl(parts.query)]
    return [word for value in (*values, parts.username, parts.password) if value for word in value.split()]


def scrub(text: str, secrets: Iterable[str]) -> str:
    """The start of the text, without the secrets, any URL, or anything that looks like a key."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    return _KEY_LIKE.sub(HIDDEN, _URL.sub(HIDDEN, text[:4000]))[:1500]


def _is_stream_error(error: BaseException) -> bool:
    return type(error).__name__ in ("APIError", "EventStreamError")
