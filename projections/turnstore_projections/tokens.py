"""Estimates tokens from a request's bytes, with no tokeniser. docs/agents.md gives the error on recorded traffic."""

import re
from collections.abc import Sequence

_BYTES_A_TOKEN = 4
_CHEAP = bytes(set(range(128)) - set(b"0123456789"))  # Digits and other scripts take more tokens for their bytes.
_UNREAD = re.compile(rb'"(?:id|call_id|tool_call_id|tool_use_id|toolUseId|role|type|status)":"[\w|.:-]*",?')

_ENCODED = re.compile(rb'("(?:\w*ignature|\w+_content|\w+Content|data|bytes)":"|;base64,)([A-Za-z0-9+/=_-]{200,})')
_IMAGES = (b"iVBOR", b"/9j/", b"_9j_", b"R0lGOD", b"UklGR")  # how PNG, JPEG, GIF and WebP start in base64
_PDF = b"JVBER"
_IMAGE_TOKENS = 1000  # Providers scale an image down, so its size in bytes says little.

_HOSTED_TOOLS = (b'_tool_use"', b'search_call"', b'interpreter_call"', b'"mcp_call"', b'"executableCode"')


def estimate(data: bytes) -> int:
    pieces = _ENCODED.split(data)
    text = _UNREAD.sub(b"", b"".join(pieces[::3]))
    size = len(text) + len(text.translate(None, _CHEAP)) // 2
    return size // _BYTES_A_TOKEN + sum(map(_of_encoded, pieces[1::3], pieces[2::3]))


def _of_encoded(field: bytes, data: bytes) -> int:
    """OpenAI and Gemini read their own sealed reasoning back. The ratios are those of recorded traffic."""
    if field.startswith(b'"encrypted'):
        return max(len(data) - 900, 0) // 7
    if field.startswith(b'"thought'):
        return len(data) // 5
    return _IMAGE_TOKENS if data.startswith(_IMAGES) else len(data) // (20 if data.startswith(_PDF) else 100)


def counted_input(usage: Sequence[int] | None, reply: bytes) -> int:
    """The tokens of the request that a reply answers, or 0. A provider that ran tools reports several prompts' sum."""
    return sum(usage[:3]) if usage and not any(map(reply.__contains__, _HOSTED_TOOLS)) else 0
