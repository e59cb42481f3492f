"""What the service answers with: JSON, a request's exact bytes, or an error in the one shape."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any
from urllib.parse import quote

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from turnstore_projections import errors
from turnstore_projections.jsonio import dumps_unlimited

from .. import Page, Payload, Request
from ..serialise import shape

_STATUS: dict[type[Exception], int] = {
    errors.NotFound: 404,
    errors.InvalidInput: 422,
    errors.BranchBusy: 409,
    errors.Interrupted: 409,
    errors.Conflict: 409,
    errors.PrefixBroken: 409,
    errors.Erased: 410,
    errors.StoreUnavailable: 503,
}
_NAMES = {400: "InvalidInput", 413: "TooLarge", 422: "InvalidInput"}


class Refusal(HTTPException):
    def __init__(self, status: int, cause: str, remedy: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(status, cause, headers)
        self.remedy = remedy


def as_json(data: bytes, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(data, status, headers, "application/json")


def reply(value: object) -> Response:
    return as_json(
        dumps_unlimited(shape({"items": value, "cursor": value.cursor} if isinstance(value, Page) else value))
    )


def exact_bytes(source: Payload | Request) -> Response:
    """The body as it is to be sent, and in headers the rest of what sending needs."""
    named = {"Wire": source.wire, "Model": source.model}
    if isinstance(source, Request):
        named["Request-Id"] = source.id
    else:
        named["Estimated-Tokens"] = str(source.estimated_tokens)
    headers = {f"Turnstore-{name}": quote(value, safe="@:/") for name, value in named.items()}
    headers["Turnstore-Path"] = quote(source.path, safe="/:?=&%@")
    headers["Turnstore-Headers"] = json.dumps(source.headers)
    headers["Turnstore-Omitted"] = str(len(source.omitted))
    return as_json(source.body, headers=headers)


def described(error: Exception) -> tuple[int, bytes]:
    """An error's status and body."""
    if isinstance(error, errors.TurnstoreError):
        status = next((status for kind, status in _STATUS.items() if isinstance(error, kind)), 500)
        fields = type(error).__name__, error.cause, error.remedy
        if status == 503:  # its cause names the database, which is the operator's business
            logging.getLogger("turnstore").error("%s", error)
            fields = (
                fields[0],
                "The database cannot be used, and a write may be in doubt.",
                "Try again, with the same key.",
            )
    elif isinstance(error, RequestValidationError):
        faults = "; ".join(f"{'.'.join(map(str, fault['loc'])):.200}: {fault['msg']}" for fault in error.errors()[:5])
        in_body = error.errors()[0]["loc"][0] == "body"
        remedy = (
            "Send application/json, as openapi.json describes."
            if in_body
            else "Percent-encode each value; see openapi.json."
        )
        status, fields = 422, ("InvalidInput", f"{faults}.", remedy)
    elif isinstance(error, HTTPException):
        status = error.status_code
        name = _NAMES.get(status) or HTTPStatus(status).phrase.replace(" ", "")
        fields = name, str(error.detail), getattr(error, "remedy", "See openapi.json.")
    else:
        status, fields = 500, ("InternalError", "The service failed.", "See its log.")
    return status, dumps_unlimited({"error": dict(zip(("type", "cause", "remedy"), fields, strict=True))})


async def failure(_: Any, error: Exception) -> Response:
    status, body = described(error)
    return as_json(body, status, getattr(error, "headers", None))
