"""One module a wire: `openai-chat` is `openai_chat.py`, which defines `WIRE`."""

import importlib
from functools import cache

from ..errors import InvalidInput
from .base import Wire

WIRES = ("anthropic", "openai-chat", "openai-responses", "bedrock-converse", "gemini")


@cache
def wire_named(name: str) -> Wire:
    if name not in WIRES:
        raise InvalidInput(f"There is no wire named {name!r}.", f"Choose one of {', '.join(WIRES)}.")
    wire: Wire = importlib.import_module(f".{name.replace('-', '_')}", __name__).WIRE
    return wire
