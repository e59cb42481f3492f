"""Which provider a request went to. The log keeps no host's name, but it keeps the path."""

import re

from ..format.events import ProfileStored
from ..wires.providers import PROVIDERS, UNKNOWN, Provider, provider_of

_PATHS = {
    "bedrock": re.compile(r"/model/.+/invoke"),
    "google": re.compile(r"/publishers/anthropic/"),
    "azure": re.compile(r"/openai/(deployments/|responses)"),
}


def platform_of(path: str) -> Provider | None:
    """A platform's client posts to a path of that platform's, whatever the profile says."""
    return next((PROVIDERS[name] for name, pattern in _PATHS.items() if pattern.search(path)), None)


def addressed_provider(profile: ProfileStored, path: str) -> Provider:
    return platform_of(path) or provider_of(profile) if profile.model else UNKNOWN
