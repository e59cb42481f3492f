"""What a model's name tells of it. Later versions are taken to behave like the latest that is known."""

import re
from functools import lru_cache

_CLAUDE = re.compile(r"claude-(?:([a-z]+)-)?(\d{1,2})(?!\d)(?:[-.](\d{1,2})(?!\d))?")
_GPT = re.compile(r"gpt-(\d)(?!\d)(?:\.(\d{1,2}))?")


@lru_cache(maxsize=256)
def claude_version(model: str) -> tuple[int, int] | None:
    found = _CLAUDE.search(model)
    return (int(found[2]), int(found[3] or 0)) if found else None


@lru_cache(maxsize=256)
def gpt_version(model: str) -> tuple[int, int]:
    """(0, 0) for any other model."""
    found = _GPT.search(model)
    return (int(found[1]), int(found[2] or 0)) if found else (0, 0)


def may_be_claude(model: str) -> bool:
    return "claude" in model or model.startswith("arn:")


def claude_binds_reasoning(model: str) -> bool:
    """From Claude 5.1 on. A name that hides the version, such as an inference profile's, may be any of those."""
    version = claude_version(model)
    if version is None:
        return may_be_claude(model)
    return version >= (5, 1)


def claude_clears_system_messages(model: str) -> bool:
    """Whether it obeys a system message with `clear_at`. Sonnet 5 takes one, but ignores the role."""
    version = claude_version(model) or (0, 0)
    return version >= ((5, 5) if "sonnet" in model or "haiku" in model else (4, 8))
