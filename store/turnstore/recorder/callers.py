"""What a request's URL and headers say of who sent it, and for which conversation."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import scrypt, sha256
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from turnstore_projections.jsonio import dumps
from turnstore_projections.validation import check_optional_name

from ..engine.context import Context
from .settings import Settings

# In turn these are Claude Code's, Codex's two, opencode's and pi's. Codex's subagents share the first of its two.
_SESSION_HEADERS = ("x-claude-code-session-id", "session-id", "thread-id", "x-session-id", "session_id")
_SUBAGENT_HEADER = "x-openai-subagent"
# Gateways have headers of their own, such as x-portkey-virtual-key. An idempotency key differs in each request.
_CREDENTIAL = re.compile(r"(?!turnstore-|.*idempotency)(.*[-_])?(authorization|auth|key|apikey|token)")
_SIGNED = re.compile(r"(?<=Credential=)[^/]+")  # AWS signs each request anew, under the same access key.


class Caller(NamedTuple):
    conversation: str | None
    session: str
    is_subagent: bool
    credential: bytes  # This is a digest, and even so is never stored.

    @classmethod
    def of(cls, url: str, headers: Mapping[str, str]) -> "Caller":
        lowered = {name.lower(): value.strip() for name, value in headers.items()}
        parts = urlsplit(url)
        given = [*lowered.items(), *parse_qsl(parts.query)]
        credentials = sorted(_lasting(value) for name, value in given if _CREDENTIAL.fullmatch(name))
        return cls(
            check_optional_name(_as_utf8(lowered.get("turnstore-conversation")), "Turnstore-Conversation header"),
            next(filter(None, map(lowered.get, _SESSION_HEADERS)), ""),
            _SUBAGENT_HEADER in lowered,
            sha256(dumps([parts.username, parts.password, *credentials])).digest(),
        )


def _lasting(credential: str) -> str:
    signed = _SIGNED.search(credential)
    return signed[0] if signed else credential.removeprefix("Bearer ")


def _as_utf8(value: str | None) -> str | None:
    """A server reads a header's bytes as Latin-1, but programs send UTF-8."""
    with suppress(UnicodeError):
        return value and value.encode("latin-1").decode()
    return value


class ClueMaker:
    """Turns clues into the digests that are stored, which match only for the same tenant, owner and credential."""

    def __init__(self, context: Context, settings: Settings, caller: Caller) -> None:
        self._keyring = context.keyring
        self._scope = _stretched(caller.credential, settings.tenant or "") + sha256(dumps(settings.owner)).digest()

    def digest(self, clue: bytes) -> bytes:
        return self._keyring.digest(self._scope + clue, "clues")[:16]


@lru_cache(maxsize=4096)
def _stretched(credential: bytes, tenant: str) -> bytes:
    """A gateway's key may be as weak as a password, so each guess at one is made to cost some milliseconds."""
    return scrypt(credential, salt=f"turnstore {tenant}".encode(), n=2**12, r=8, p=1, dklen=32)
