"""boto3's `bedrock-runtime` client, through botocore's public events.

The client's own hooks see the real parameters. If they leave those alone, the parameters are dropped before botocore
serialises them, and the recorded bytes take their place before signing.
"""

import re
from collections.abc import Callable, Generator
from contextlib import closing, suppress
from contextvars import ContextVar
from importlib import import_module
from threading import Lock
from typing import Any, NoReturn
from weakref import WeakSet

import orjson

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Object, loads
from turnstore_projections.wires.json_access import without

from ...engine.requests import Request
from ...extras import Tested
from ..decoding import aws_events
from ..failures import secrets_of
from .base import SdkTransport, descends_from

_ACCESS_KEY = re.compile(r"Credential=([^/]+)")
_KEY = "turnstore"  # under which botocore's context for one call holds our `_Substitution`


class BotoTransport(SdkTransport):
    tested = Tested("boto3", "1.34.116", "1.45.11")
    example = 'boto3.client("bedrock-runtime")'
    platform = "aws.bedrock"

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self._substitution: _Substitution | None = None

    @staticmethod
    def takes(client_class: type) -> bool:
        is_bedrock = descends_from(client_class, "botocore", "BedrockRuntime")
        return is_bedrock and not descends_from(client_class, "aiobotocore")

    @property
    def base_url(self) -> str:
        return str(self.client.meta.endpoint_url)

    def secrets(self, error: BaseException | None) -> list[str]:
        headers = self._substitution.headers if self._substitution else {}
        return secrets_of(self.base_url, headers) + _ACCESS_KEY.findall(headers.get("Authorization", ""))

    def send(self, request: Request) -> bytes:
        try:
            return bytes(self._call(self.client.converse, request).content)
        except import_module("botocore.parsers").ResponseParserError:  # The store will say what is wrong, and keep it.
            if self._substitution and self._substitution.unparsed:
                return self._substitution.unparsed
            raise

    def events(self, request: Request) -> Generator[Object, None, None]:
        with closing(self._call(self.client.converse_stream, request).raw) as raw:
            if hasattr(raw, "shutdown"):  # from urllib3 2.3
                self.connection.connect(raw, "release_conn", raw.shutdown)
            for event in aws_events(self.connection.copying(raw.stream())):
                ((name, fields),) = event.items()
                if name.endswith("Exception"):
                    error = {"Error": {"Code": name, "Message": fields.get("message", "")}}
                    raise import_module("botocore.exceptions").EventStreamError(error, "ConverseStream")
                yield event

    def _call(self, operation: Callable[..., object], request: Request) -> Any:
        """Makes the call, and returns its HTTP response."""
        if self.client.meta.events not in _hooked:
            _register_hooks(self.client.meta.events)
        substitution = self._substitution = _Substitution(request)
        token, running = _starting.set(substitution), _running.set(substitution)
        try:
            operation(**substitution.parameters())
        finally:
            _starting.reset(token)
            _running.reset(running)
        return substitution.response


class _Substitution:
    """Puts the recorded bytes into one call, and keeps its headers and response."""

    def __init__(self, request: Request) -> None:
        self.model, self.body = request.model, request.body
        self.headers: dict[str, str] = {}
        self.response: Any = None
        self.unparsed = b""  # the body of a response with status 200

    def parameters(self) -> Object:
        return {"modelId": self.model, **loads(self.body)}

    def is_unchanged(self, parameters: Object) -> bool:
        """Serialising is several times quicker than parsing again, and nearly always gives the recorded bytes."""
        with suppress(TypeError):
            if orjson.dumps(without(parameters, ("modelId",))) == self.body:
                return parameters.get("modelId") == self.model
        return parameters == self.parameters()


_starting: ContextVar[_Substitution | None] = ContextVar("turnstore_boto_call", default=None)
_running: ContextVar[_Substitution | None] = ContextVar("turnstore_boto_response", default=None)
_hooked: WeakSet[Any] = WeakSet()
_hooking = Lock()


def _register_hooks(events: Any) -> None:
    """The hooks stay on the client, and do nothing in its other calls.

    Of an event's hooks, botocore runs those named with two wildcards first, and those of its bare name last.
    """
    with _hooking:
        if events in _hooked:
            return
        events.register_first("provide-client-params.*.*", _claim)
        events.register_first("before-call.*.*", _insert_body)
        events.register_first("before-parse.*.*", _keep_unparsed)
        events.register_first("after-call.*.*", _keep_response)
        events.register_last("before-parameter-build", _drop_parameters)
        events.register_last("request-created", _check_body)
        _hooked.add(events)


def _claim(context: Object, **_: Any) -> None:
    if substitution := _starting.get():
        context[_KEY] = substitution
        _starting.set(None)  # a hook may make a call of its own


def _drop_parameters(params: Object, context: Object, **_: Any) -> None:
    if substitution := context.get(_KEY):
        if not substitution.is_unchanged(params):
            _refuse()
        params.clear()
        params.update(modelId=substitution.model, messages=[])  # an older botocore requires the latter


def _insert_body(params: Object, context: Object, **_: Any) -> None:
    if substitution := context.get(_KEY):
        params["body"] = substitution.body


def _check_body(request: Any, **_: Any) -> None:
    if substitution := request.context.get(_KEY):
        if request.body != substitution.body:
            _refuse()
        substitution.headers = {name: text for name, text in request.headers.items() if isinstance(text, str)}


def _keep_unparsed(response_dict: Object, **_: Any) -> None:
    """This event is not given the call's context."""
    if (substitution := _running.get()) and response_dict["status_code"] == 200:
        substitution.unparsed = response_dict["body"]


def _keep_response(http_response: Any, context: Object, **_: Any) -> None:
    if substitution := context.get(_KEY):
        substitution.response = http_response


def _refuse() -> NoReturn:
    raise InvalidInput(
        "A hook on this boto3 client changes the request, so nothing was sent.",
        "Make that change to the turn's input or profile, or pass a client without that hook.",
    )
