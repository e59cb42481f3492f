"""Who is calling: a tenant, and whether it may write."""

import re
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from hashlib import sha256

from fastapi import Request

from turnstore_projections.errors import InvalidInput
from turnstore_projections.validation import check_name

_TOKEN = re.compile("[!-~]{16,}")


@dataclass(frozen=True, slots=True)
class Access:
    tenant: str = "default"
    read_only: bool = False

    def __post_init__(self) -> None:
        check_name(self.tenant, "tenant")


Authenticate = Callable[[Request], Access | Awaitable[Access | None] | None]  # None refuses the caller


class Tokens:
    """Authenticates by `Authorization: Bearer TOKEN`. It compares hashes, so timing tells nothing of a token."""

    def __init__(self, tokens: Mapping[str, Access]) -> None:
        if not tokens or not all(isinstance(token, str) and _TOKEN.fullmatch(token) for token in tokens):
            raise InvalidInput(
                "There must be a token, and each needs 16 or more ASCII characters with no space.",
                "Make one with: python -c 'import secrets; print(secrets.token_urlsafe())'",
            )
        self._access = {sha256(token.encode()).digest(): access for token, access in tokens.items()}

    async def __call__(self, request: Request) -> Access | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return self._access.get(sha256(token.strip().encode()).digest()) if scheme.lower() == "bearer" else None


def parse_tokens(text: str) -> dict[str, Access]:
    """Lines of `TOKEN read|write TENANT`. An error never quotes its line."""
    tokens: dict[str, Access] = {}
    for number, line in enumerate(text.splitlines(), 1):
        fields = line.strip().split(None, 2)
        if not fields or fields[0].startswith("#"):
            continue
        if len(fields) < 3 or fields[1].lower() not in ("read", "write") or fields[0] in tokens:
            raise InvalidInput(
                f"Line {number} of the tokens is malformed, or repeats a token.", "Write `TOKEN read|write TENANT`."
            )
        if re.search(r"(^|\s)#", fields[2]):  # either reading could give the token to the wrong tenant
            raise InvalidInput(
                f"Line {number} of the tokens has a # that may start a comment, or be part of the tenant.",
                "Put a comment on a line of its own.",
            )
        tokens[fields[0]] = Access(fields[2], fields[1].lower() == "read")
    return tokens
