"""The anthropic SDK's private names that turnstore uses."""

from contextlib import suppress
from typing import Any

from turnstore_projections.errors import MissingExtra

from ....extras import Tested, check_private

TESTED = Tested("anthropic", "0.76.0", "2.25.0")

_FIRST_VERSION = "2023-06-01"  # of the API, which each platform knows by another name
_FIRST_VERSION_ON = {"bedrock": "bedrock-2023-05-31", "vertex": "vertex-2023-10-16"}


def api_version(platform: str) -> str:
    """What the SDK puts in a body's `anthropic_version` on "bedrock" or "vertex"."""
    with suppress(MissingExtra):  # an SDK for the first version may not name it here
        if (version := check_private(TESTED, "anthropic._constants:ANTHROPIC_API_VERSION")) != _FIRST_VERSION:
            return str(version)
    return _FIRST_VERSION_ON[platform]


def is_too_long_unstreamed(client: Any, model: str, max_tokens: int) -> bool:
    """Whether `messages.create` would refuse the call, because it may outlast a silent connection."""
    guard = check_private(TESTED, "_calculate_nonstreaming_timeout", client)
    limits = check_private(TESTED, "anthropic._constants:MODEL_NONSTREAMING_TOKENS")
    try:
        guard(max_tokens, limits.get(model))
    except ValueError:
        return True
    return False
