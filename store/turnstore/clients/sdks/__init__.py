"""How recorded bytes get through each official SDK unchanged. No SDK is imported unless the user has done so."""

from functools import lru_cache
from typing import Any

from turnstore_projections.errors import InvalidInput

from ...extras import check_version
from .anthropic import AnthropicTransport
from .base import SdkTransport
from .boto import BotoTransport
from .function import FunctionTransport
from .genai import GenAITransport
from .openai import OpenAITransport

_TRANSPORTS: dict[str, type[SdkTransport]] = {
    "anthropic": AnthropicTransport,
    "openai-chat": OpenAITransport,
    "openai-responses": OpenAITransport,
    "bedrock-converse": BotoTransport,
    "gemini": GenAITransport,
}


def transport_for(client: Any, wire: str) -> SdkTransport:
    """A transport for one call. It refuses a client of another wire, and an SDK that is too old."""
    client_class: type = type(client)
    return _transport_class(client_class, wire)(client)


@lru_cache(maxsize=64)  # boto3 makes a new class for each client
def _transport_class(client_class: type, wire: str) -> type[SdkTransport]:
    transport = _TRANSPORTS[wire]
    if not transport.takes(client_class):
        if FunctionTransport.takes(client_class):
            return FunctionTransport
        raise InvalidInput(
            f"This turn's wire is {wire}, which a client of type {client_class.__name__} cannot send.",
            f"Pass a client such as {transport.example}, or a function from a Request to its response.",
        )
    check_version(transport.tested)
    return transport
