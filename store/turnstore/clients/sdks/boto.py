"""boto3. A call with no messages is made, and its body is replaced before it is signed."""

import copy
import os
from collections.abc import Generator
from contextlib import closing
from importlib import import_module
from typing import Any

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Object

from ...engine.requests import Request
from ..decoding import aws_events
from .base import SdkTransport


class Boto(SdkTransport):
    wires = ("bedrock-converse",)

    @staticmethod
    def takes(client: Any) -> bool:
        return not any(base.__module__.startswith("aiobotocore") for base in type(client).__mro__)

    def secrets(self, error: BaseException | None) -> list[str]:
        answered = isinstance(error, import_module("botocore.exceptions").ClientError)
        credentials = self.client._get_credentials() if answered else None  # else asking might have to fetch them
        known = credentials.get_frozen_credentials() if credentials else ()
        return [secret for secret in (*known, os.environ.get("AWS_BEARER_TOKEN_BEDROCK")) if secret]

    def send(self, request: Request) -> bytes:
        return bytes(self._call("converse", request).content)

    def events(self, request: Request) -> Generator[Object, None, None]:
        with closing(self._call("converse_stream", request).raw) as raw:
            if hasattr(raw, "shutdown"):  # from urllib3 2.3
                self.line.connect(raw, "release_conn", raw.shutdown)
            for event in aws_events(raw.stream()):
                ((name, fields),) = event.items()
                if name.endswith("Exception"):
                    error = {"Error": {"Code": name, "Message": fields.get("message", "")}}
                    raise import_module("botocore.exceptions").EventStreamError(error, "ConverseStream")
                yield event

    def _call(self, operation: str, request: Request) -> Any:
        """The HTTP response. Hooks belong to a client, so the call goes through a shallow copy with its own."""
        twin = object.__new__(type(self.client))
        vars(twin).update(vars(self.client), meta=copy.copy(self.client.meta))
        hooks = twin.meta.events = _Hooks(self.client.meta.events, request.body)
        getattr(type(twin), operation)(twin, modelId=request.model)
        return hooks.response


class _Hooks:
    """Runs the client's own hooks, puts the body in, and keeps the response as it came."""

    def __init__(self, hooks: Any, body: bytes) -> None:
        self._hooks, self._body = hooks, body
        self.response: Any = None

    def emit(self, name: str, **details: Any) -> Any:
        if name.startswith("after-call."):
            self.response = details["http_response"]
        return self._hooks.emit(name, **details)

    def emit_until_response(self, name: str, **details: Any) -> Any:
        if not name.startswith("before-call."):
            return self._hooks.emit_until_response(name, **details)
        params = details["params"]
        added, params["body"] = params["body"], self._body
        answer = self._hooks.emit_until_response(name, **details)
        if added not in (b"", b"{}") or params["body"] != self._body:  # a guardrail, say, must not vanish silently
            raise InvalidInput(
                "A hook on this boto3 client changes the request's body, so nothing was sent.",
                "Put what it adds in the profile's params, and pass a client without it.",
            )
        return answer
