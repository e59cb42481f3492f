"""A response, however the caller holds it, as one JSON object."""

from typing import Any

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Object, from_sdk, parse
from turnstore_projections.wires.base import Wire


def decode(wire: Wire, response: Any) -> tuple[Object, bool]:
    """The response, and whether it is whole."""
    if isinstance(response, bytes | bytearray | str):
        response = parse(response, "response")
    elif hasattr(response, "model_dump"):
        response = from_sdk(response)
    if not isinstance(response, dict):
        raise InvalidInput(f"A {type(response).__name__} is not a response.", "Pass bytes, a dict or an SDK's object.")
    return response, True
