"""The tokens that a provider bills for a response."""

from ..jsonio import Json
from .json_access import count, obj
from .neutral import Usage


def usage_of(usage: Json, input_key: str, output_key: str) -> Usage | None:
    """OpenAI counts what was cached within the input."""
    if not obj(usage):
        return None
    details = obj(usage.get(f"{input_key}_details"))
    read = count(details.get("cached_tokens")) or count(usage.get("prompt_cache_hit_tokens"))  # DeepSeek's name
    written = count(details.get("cache_write_tokens"))
    return Usage(max(count(usage.get(input_key)) - read - written, 0), read, written, count(usage.get(output_key)))
