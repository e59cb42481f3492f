"""The anthropic SDK's private names that turnstore uses."""

from typing import Any

from turnstore_projections.errors import MissingExtra

from ....extras import Tested, check_private

TESTED = Tested("anthropic", "0.76.0", "2.25.0")


def api_version(platform: str) -> str:
    """What the SDK puts in a body's `anthropic_version`. An older SDK has one for "bedrock" and one for "vertex"."""
    try:
        return str(check_private(TESTED, "anthropic._constants:ANTHROPIC_API_VERSION"))
    except MissingExtra:
        return str(check_private(TESTED, f"anthropic.lib.{platform}._client:DEFAULT_VERSION"))


def is_too_long_unstreamed(client: Any, model: str, max_tokens: int) -> bool:
    """Whether `messages.create` would refuse the call, because it may outlast a silent connection."""
    guard = check_private(TESTED, "_calculate_nonstreaming_timeout", client)
    limits = check_private(TESTED, "anthropic._constants:MODEL_NONSTREAMING_TOKENS")
    try:
        guard(max_tokens, limits.get(model))
    except ValueError:
        return True
    return False
