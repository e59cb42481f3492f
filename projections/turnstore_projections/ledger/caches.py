"""What is known of each provider's prompt cache."""

import re
from functools import lru_cache
from typing import NamedTuple

from ..wires.models import claude_version, gpt_version

MINUTE, HOUR, DAY = 60, 3600, 86400

_TTL = re.compile(rb'"ttl"\s*:\s*"(\d{1,3}[mh])"')
_RETENTION = re.compile(rb'"prompt_cache_retention"\s*:\s*"(\d{1,3}[mh]|in.memory)"')
_KEPT_IN_MEMORY_ALONE = re.compile(r"(?<!codex)-(mini|nano)")
_OPENAI_REASONING = re.compile(r"(^|/)o\d")
MARKER = re.compile(rb'"(?:cache_control|cachePoint)"\s*:\s*\{[^{}]*\}')

CACHE_KEY = "prompt_cache_key"
# The parts of a head that some provider's cache is known to depend on. For any other, the provider's report decides.
DOCUMENTED = frozenset(
    {"wire", "account", "model", "tools", "system", "settings", CACHE_KEY}
    | {"tool_choice", "thinking", "output_config", "speed", "mcp_servers"}  # Anthropic
    | {"reasoning", "reasoning_effort", "response_format", "text", "verbosity", "parallel_tool_calls"}  # OpenAI
    | {"toolChoice", "additionalModelRequestFields", "outputConfig"}  # Bedrock
    | {"toolConfig", "generationConfig", "cachedContent"}  # Gemini
)


class CacheRules(NamedTuple):
    """How one model's prompt cache behaves at one provider."""

    marked: bool  # it caches only up to a marker, and reports what it wrote
    minimum: int  # tokens, below which nothing is cached
    slack: int  # tokens at the end of a prefix that even a hit may not read
    life: int  # seconds, unless the request asks for another
    promised: bool = True  # False where a miss may be the provider's own choice
    life_setting: re.Pattern[bytes] = _TTL  # finds where a request asks for another life
    longest: int = 0  # the longest life that a request can ask for, where it can ask for a longer one


@lru_cache(maxsize=256)
def rules_for(wire: str, model: str, provider: str = "") -> CacheRules:
    if claude_version(model) or wire in ("anthropic", "bedrock-converse"):
        return CacheRules(True, _claude_minimum(model), 64, 5 * MINUTE, longest=HOUR if claude_version(model) else 0)
    if wire == "gemini" or "gemini" in model:
        # Google states no lifetime, so this is the shortest that any provider has.
        return CacheRules(False, 2048 if "gemini-2" in model else 4096, 2100, 5 * MINUTE, promised=False)
    if (version := gpt_version(model)) >= (5, 6):
        # It may keep an entry for a day, whatever `prompt_cache_retention` says, but promises only the ttl.
        return CacheRules(False, 1024, 128, 30 * MINUTE)
    if version != (0, 0) or _OPENAI_REASONING.search(model):
        # A day is the default on the models that can keep an entry so long, but on Azure only from GPT-5.5.
        longest = DAY if version >= (4, 1) and not _KEPT_IN_MEMORY_ALONE.search(model) else 0
        life = DAY if longest and (provider != "azure" or version >= (5, 5)) else 5 * MINUTE
        slack = 2048 if version == (5, 5) else 256
        return CacheRules(False, 1024, slack, life, life_setting=_RETENTION, longest=longest)
    return CacheRules(False, 64 if "deepseek" in model else 1024, 256, 5 * MINUTE, promised=False)


def _claude_minimum(model: str) -> int:
    version = claude_version(model) or (0, 0)
    if version >= (5, 0):
        return 1024 if "sonnet" in model and version < (5, 5) else 512
    if "haiku" in model:
        return 4096 if version >= (4, 5) else 2048
    return {(4, 5): 4096, (4, 6): 4096, (4, 7): 2048}.get(version, 1024) if "opus" in model else 1024


def lives_in(rules: CacheRules, data: bytes) -> list[int]:
    """The seconds that each cache marker, or OpenAI option, in these bytes asks for."""
    if not rules.marked:
        return [_seconds(life) for life in rules.life_setting.findall(data)]
    return [_seconds(life[1]) if (life := _TTL.search(marker)) else rules.life for marker in MARKER.findall(data)]


def _seconds(life: bytes) -> int:
    if life.endswith(b"memory"):
        return 5 * MINUTE
    return int(life[:-1]) * (HOUR if life.endswith(b"h") else MINUTE)
