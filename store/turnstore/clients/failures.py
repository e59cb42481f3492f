"""What the log keeps of a failed call and of its response. Either can quote a key, a signed request or a URL."""

import base64
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from turnstore_projections.errors import InvalidInput, TurnstoreError
from turnstore_projections.jsonio import MAX_BYTES, Json, Object, dumps, loads, parse, serialise
from turnstore_projections.wires.deltas import STREAM_ERROR

HIDDEN = "[hidden]"
REFUSED_CREDENTIAL = (401, 403)  # These statuses quote the credential in forms that no rule can foresee.

_PLAIN_HEADERS = re.compile(r"(accept|content-|x-stainless-).*|host|connection|user-agent|anthropic-(beta|version)")
_URL = re.compile(r"\b(https?|wss?)://[^\s'\"<>]+", re.IGNORECASE)
_KEY_LIKE = re.compile(r"[\w+/=-]{39,}|\b(?:sk-|AIza|A[KS]IA)[\w*.-]+", re.ASCII)
_SHORTEST_SECRET = 4
_OUTPUT_FIELDS = ("content", "choices", "output", "candidates")  # where each wire puts what the model said
_LONGEST_TEXT = MAX_BYTES // 8  # JSON may need six bytes for one character.


def describe(error: BaseException, secrets: Iterable[str]) -> str:
    """The error's class and status. Its words are kept only where they are the provider's, or our own."""
    name, status = type(error).__name__, _status(error)
    if status in REFUSED_CREDENTIAL:
        return f"{name} ({status})"
    if status:
        return f"{name} ({status}): {scrub(str(error), secrets)}"
    ours_or_streamed = isinstance(error, TurnstoreError) or _is_stream_error(error)
    return f"{name}: {scrub(str(error), secrets)}" if ours_or_streamed else name


def response_in(error: BaseException) -> Any:
    """The body of the error response that an SDK's exception reports, or None."""
    status, response = _status(error), getattr(error, "response", None)
    if status is None or status in REFUSED_CREDENTIAL:
        return None
    if isinstance(response, dict):  # botocore keeps only what it parsed.
        return {"message": response.get("Error", {}).get("Message")}
    with suppress(RuntimeError):  # httpx has no content to give of a response that was streamed.
        return getattr(error, "details", None) or getattr(response, "content", None)
    return None


def kept(response: Any, secrets: Iterable[str]) -> bytes:
    """A response that gave no reply, as the JSON that the log keeps of it. Every such response is stored through this.

    What is not JSON becomes a string, and what is not even text becomes `{"base64": ...}`.
    """
    if response is None or response == b"":
        return b""
    with suppress(InvalidInput):
        value = parse(response, "response") if isinstance(response, bytes) else response
        return dumps(_without_credentials(serialise(value, "response").value, secrets), "response")
    data = response if isinstance(response, bytes) else _as_text(response).encode()
    text = _hidden(data[:_LONGEST_TEXT].decode(errors="surrogateescape"), list(secrets))
    try:
        return dumps(text.encode().decode())
    except UnicodeEncodeError:
        return dumps({"base64": base64.b64encode(text.encode(errors="surrogateescape")).decode()})


def with_error_scrubbed(response: Object, secrets: Callable[[], Iterable[str]]) -> Object:
    """A response, without the credentials in any error that ended its stream."""
    if STREAM_ERROR not in response:
        return response
    return {**response, STREAM_ERROR: loads(kept(response[STREAM_ERROR], secrets()) or b"null")}


def _as_text(value: Any) -> str:
    """Python's own JSON has a spelling for NaN. A value that even it cannot write came from no server."""
    try:
        return json.dumps(value, default=str)
    except (TypeError, ValueError, RecursionError):
        return f"A value of type {type(value).__name__}."


def _without_credentials(response: Json, secrets: Iterable[str]) -> Json:
    """The secrets go wherever they stand. URLs and the likes of keys go only from errors, since a model's output
    has links and signatures of its own."""
    known = list(secrets)
    if not isinstance(response, dict) or response.keys().isdisjoint(_OUTPUT_FIELDS):
        return _hidden_within(response, known, True)
    return {key: _hidden_within(value, known, key in ("error", STREAM_ERROR)) for key, value in response.items()}


def _hidden_within(value: Json, secrets: list[str], is_error: bool) -> Json:
    if isinstance(value, str):
        return _hidden(value, secrets, is_error)
    if isinstance(value, list):
        return [_hidden_within(item, secrets, is_error) for item in value]
    if isinstance(value, dict):
        return {_hidden(key, secrets, is_error): _hidden_within(item, secrets, is_error) for key, item in value.items()}
    return value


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
    return _hidden(text, list(secrets))[:1500]


def _hidden(text: str, secrets: list[str], is_error: bool = True) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    return _KEY_LIKE.sub(HIDDEN, _URL.sub(HIDDEN, text)) if is_error else text


def _is_stream_error(error: BaseException) -> bool:
    return type(error).__name__ in ("APIError", "EventStreamError")
