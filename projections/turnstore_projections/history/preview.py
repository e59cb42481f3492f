"""The words by which a conversation is listed."""

import re

PREVIEW = 160  # characters

# Coding agents put these ahead of what was typed, in the user's name.
_AGENTS_CONTEXT = re.compile(
    r"(?:\s*(?:# AGENTS\.md instructions[^\n]*\s*<INSTRUCTIONS>.*?</INSTRUCTIONS>"
    r"|<(environment_context|user_instructions|system-reminder|local-command-caveat)>.*?</\1>))*+\s*",
    re.DOTALL,
)


def preview_of(text: str) -> str:
    """The start of what a user typed. It is empty where a coding agent wrote all of the message."""
    typed = _AGENTS_CONTEXT.sub("", text, count=1)
    start = " ".join(typed[: 8 * PREVIEW].split())
    return start if len(start) <= PREVIEW else f"{start[: PREVIEW - 1]}…"
