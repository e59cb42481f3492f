"""The tokens that each provider bills for a response, in one shape."""

from ..jsonio import Json, Object
from .json_access import count, obj, objects, string
from .neutral import Usage

_ANTHROPIC_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_CONVERSE_COUNTS = ("inputTokens", "cacheReadInputTokens", "cacheWriteInputTokens", "outputTokens")
BILLED_APART = ("compaction", "advisor_message")


def anthropic_usage(usage: Json) -> Usage | None:
    """Anthropic's totals leave out the passes that compacted the history or asked an advisor, though it bills them."""
    if not obj(usage):
        return None
    apart = [step for step in objects(usage.get("iterations")) if step.get("type") in BILLED_APART]
    if not apart:
        return Usage(*[count(usage.get(key)) for key in _ANTHROPIC_COUNTS])
    return Usage(*[sum(count(step.get(key)) for step in (usage, *apart)) for key in _ANTHROPIC_COUNTS])


def converse_usage(usage: Json) -> Usage | None:
    return Usage(*[count(usage.get(key)) for key in _CONVERSE_COUNTS]) if obj(usage) else None


def gemini_usage(usage: Object) -> Usage | None:
    if not usage:
        return None
    cached = count(usage.get("cachedContentTokenCount"))
    prompt = count(usage.get("promptTokenCount")) + count(usage.get("toolUsePromptTokenCount"))
    output = count(usage.get("candidatesTokenCount")) + count(usage.get("thoughtsTokenCount"))
    return Usage(max(prompt - cached, 0), cached, 0, output)


def openai_usage(response: Object, input_key: str, output_key: str) -> Usage | None:
    """OpenAI counts the cache within the input, and reasoning within the output. Compatible servers may not."""
    if not (usage := obj(response.get("usage"))):
        return None
    prompt, output = count(usage.get(input_key)), count(usage.get(output_key))
    details = obj(usage.get(f"{input_key}_details"))
    # DeepSeek and Moonshot have their own names for what was read.
    read = count(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens"))
    written = count(details.get("cache_write_tokens"))
    uncounted = max(count(usage.get("total_tokens")) - prompt - output, 0)
    reasoning = count(obj(usage.get(f"{output_key}_details")).get("reasoning_tokens"))
    if uncounted == read + written != reasoning:  # The server counts the cache beside the input, as Anthropic does.
        prompt += uncounted
    elif prompt:  # xAI and Gemini's endpoint count reasoning in the total alone.
        output += uncounted
    # OpenRouter fills a cache for Gemini and then reads it, so it reports those tokens as both written and read.
    if read + written > prompt or (read == written and "gemini" in string(response.get("model"))):
        written = max(min(written, prompt) - read, 0)
    return Usage(max(prompt - read - written, 0), read, written, output)
