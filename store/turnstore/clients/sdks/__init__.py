"""How recorded bytes get through each official SDK unchanged. No SDK is imported unless the user has done so."""

from typing import Any

from turnstore_projections.errors import InvalidInput

from .base import SdkTransport
from .boto import Boto
from .genai import GenAI
from .stainless import Anthropic, OpenAI

_ROUTES: dict[tuple[str, str], type[SdkTransport]] = {
    ("anthropic", "BaseClient"): Anthropic,
    ("openai", "BaseClient"): OpenAI,
    ("botocore", "BedrockRuntime"): Boto,
    ("google", "Client"): GenAI,
    ("google", "AsyncClient"): GenAI,
}
_CLIENTS = {
    "anthropic": "anthropic.Anthropic()",
    "openai-chat": "openai.OpenAI()",
    "openai-responses": "openai.OpenAI()",
    "bedrock-converse": 'boto3.client("bedrock-runtime")',
    "gemini": "google.genai.Client()",
}


def transport_for(client: Any, wire: str) -> SdkTransport:
    """A route for one call."""
    names = ((base.__module__.partition(".")[0], base.__name__) for base in type(client).__mro__)
    transport = next((_ROUTES[name] for name in names if name in _ROUTES), None)
    if transport is None or wire not in transport.wires or not transport.takes(client):
        raise InvalidInput(
            f"This turn's wire is {wire}, which a client of type {type(client).__name__} cannot send.",
            f"Pass a client such as {_CLIENTS[wire]}, or post request().body yourself and record() the response.",
        )
    return transport(client)
