"""What is known of each provider's prompt cache."""

import re
from functools import lru_cache
from typing import NamedTuple

from ..wires.models import claude_version, gpt_version

MINUTE, HOUR = 60, 3600

_LIFE = re.compile(rb'"(?:ttl|prompt_cache_retention)"\s*:\s*"(\d{1,3})([mh])"')
_OPENAI_REASONING = re.compile(r"(^|/)o\d")
_MARKER = re.compile(rb'"(?:cache_control|cachePoint)"\s*:\s*\{[^{}]*\}')


class Rules(NamedTuple):
    marked: bool  # it caches only up to a marker, and reports what it wrote
    minimum: int  # tokens, below which nothing is cached
    slack: int  # tokens at the end of a prefix that even a hit may not read
    life: int  # seconds, unless the request asks for more
    promised: bool = True  # False where a miss may be the provider's own choice


@lru_cache(maxsize=256)
def rules_for(wire: str, model: str) -> Rules:
    if claude_version(model) or wire in ("anthropic", "bedrock-converse"):
        return Rules(True, _claude_minimum(model), 64, 5 * MINUTE)
    if wire == "gemini" or "gemini" in model:
        # Google states no lifetime, so this is the shortest that any provider has.
        return Rules(False, 2048 if "gemini-2" in model else 4096, 2100, 5 * MINUTE, promised=False)
    if (version := gpt_version(model)) >= (5, 6):
        return Rules(False, 1024, 128, 30 * MINUTE)
    if version != (0, 0) or _OPENAI_REASONING.search(model):
        return Rules(False, 1024, 2048 if version == (5, 5) else 256, 5 * MINUTE)
    return Rules(False, 64 if "deepseek" in model else 1024, 256, 5 * MINUTE, promised=False)


def _claude_minimum(model: str) -> int:
    version = claude_version(model) or (0, 0)
    if version >= (5, 0):
        return 1024 if "sonnet" in model and version < (5, 5) else 512
    if "haiku" in model:
        return 4096 if version >= (4, 5) else 2048
    return {(4, 5): 4096, (4, 6): 4096, (4, 7): 2048}.get(version, 1024) if "opus" in model else 1024


def lives_in(rules: Rules, data: bytes) -> list[int]:
    """The seconds that each cache marker, or OpenAI option, in these bytes asks for."""
    asked = [_LIFE.search(marker) for marker in _MARKER.findall(data)] if rules.marked else _LIFE.finditer(data)
    return [int(life[1]) * (HOUR if life[2] == b"h" else MINUTE) if life else rules.life for life in asked]
