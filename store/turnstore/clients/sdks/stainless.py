"""The anthropic and openai SDKs, which share one design: `client.post(content=)` sends bytes as they are."""

import inspect
import re
from collections.abc import AsyncGenerator, Generator
from functools import cache
from importlib import import_module
from typing import Any, ClassVar
from urllib.parse import quote

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Object
from turnstore_projections.wires.models import claude_version

from ...engine.requests import Request
from ..failures import secrets_of
from ..turn import SendingTurn
from .base import AsyncSdkTransport

_CREDENTIAL = re.compile("key|token")
_RESENDING = ("BetaAutoResumeMiddleware", "BetaRefusalFallbackMiddleware")
_BETAS = "anthropic-beta"
_USER_PROFILE = "anthropic-user-profile-id"
_FIRST_WITH_AUTOMATIC_CACHING = (4, 7)  # on Bedrock's InvokeModel


class Stainless(AsyncSdkTransport):
    sdk: ClassVar[str]

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self.asynchronous = inspect.iscoroutinefunction(client.post)
        self.url = ""  # under the client's base URL
        self.settings: Object = {}
        self._sent: Any = None

    def secrets(self, error: BaseException | None) -> list[str]:
        sent = self._sent or getattr(error, "__dict__", {}).get("request")
        # The request alone will not do: openai takes the credentials out of the one that it puts in an error.
        held = {name: value for name, value in vars(self.client).items() if _CREDENTIAL.search(name)}
        texts = {name: text for name, text in (held | self.client._custom_headers).items() if isinstance(text, str)}
        return secrets_of(str(self.client.base_url), texts) + (secrets_of(str(sent.url), sent.headers) if sent else [])

    def send(self, request: Request) -> bytes:
        return self._body(self._post(request))

    async def send_async(self, request: Request) -> bytes:
        return self._body(await self._post(request))

    def events(self, request: Request) -> Generator[Object, None, None]:
        with self._post(request, "Stream") as stream:
            self._sent = stream.response.request
            self.line.connect_httpx(stream.response)
            yield from stream

    async def events_async(self, request: Request) -> AsyncGenerator[Object, None]:
        async with await self._post(request, "AsyncStream") as stream:
            self._sent = stream.response.request
            async for event in stream:
                yield event

    def is_a(self, name: str) -> bool:
        return any(base.__name__ == name for base in type(self.client).__mro__)

    def _post(self, request: Request, stream: str | None = None) -> Any:
        options = {"headers": request.headers, **self.settings}
        return self.client.post(self.url, content=request.body, options=options, **_reading(self.sdk, stream))

    def _body(self, response: Any) -> bytes:
        self._sent = response.request
        return bytes(response.content)


@cache
def _reading(sdk: str, stream: str | None) -> Object:
    """The arguments that ask for the response's bytes, or for a stream of plain dicts."""
    if stream is None:
        return {"cast_to": import_module("httpx2").Response}
    return {"cast_to": object, "stream": True, "stream_cls": getattr(import_module(sdk), stream)[object]}


class OpenAI(Stainless):
    sdk = "openai"
    wires = ("openai-chat", "openai-responses")

    def prepare(self, turn: SendingTurn, options: Object) -> str | None:
        self.url = "/chat/completions" if turn.wire == "openai-chat" else "/responses"
        self.settings["security"] = {"bearer_auth": True}  # never the admin key
        if not self.is_a("BaseAzureClient"):
            return None
        if turn.wire == "openai-responses":
            return f"/openai{self.url}"
        if deployment := re.search(r"/deployments/[^/]*", self.client.base_url.path):
            return f"/openai{deployment[0]}{self.url}"
        self.url = f"/deployments/{_segment(options.get('model') or turn.model)}{self.url}"
        return f"/openai{self.url}"


class Anthropic(Stainless):
    sdk = "anthropic"
    wires = ("anthropic",)

    def prepare(self, turn: SendingTurn, options: Object) -> str | None:
        for layer in self.client.middleware:
            if type(layer).__name__ in _RESENDING:
                raise InvalidInput(
                    f"This client's {type(layer).__name__} sends requests of its own, which would go unrecorded.",
                    "Pass a client without it.",
                )
        if self.is_a("BaseVertexClient"):
            return self._for_vertex(turn, options)
        if self.is_a("BaseBedrockClient"):
            return self._for_bedrock(turn, options)
        if self.is_a("BaseMantleClient"):
            self._move_user_profile(options)
        self.url = "/v1/messages"
        return None

    def _for_vertex(self, turn: SendingTurn, options: Object) -> str:
        if not self.client.project_id:
            raise InvalidInput("This Vertex client names no project.", "Make it with project_id=.")
        place = f"/projects/{_segment(self.client.project_id)}/locations/{_segment(self.client.region)}"
        method = "streamRawPredict" if options["stream"] else "rawPredict"
        self.url = f"{place}/publishers/anthropic/models/{self._move_model(turn, options)}:{method}"
        return f"/v1{self.url}"

    def _for_bedrock(self, turn: SendingTurn, options: Object) -> str:
        params = {**turn.profile.params, **options}
        version = claude_version(turn.model)
        if params.get("cache_control") and version and version < _FIRST_WITH_AUTOMATIC_CACHING:
            raise InvalidInput(
                f"Bedrock's InvokeModel refuses the top-level cache_control for {turn.model}.",
                "Use the bedrock-converse wire, which caches on this model, or Profile(cache=False).",
            )
        listed = [params.get("anthropic_beta"), params.get("betas") or self._header(_BETAS)]
        names = [name for betas in listed if betas for name in (betas.split(",") if isinstance(betas, str) else betas)]
        if names:
            options |= {"anthropic_beta": list(dict.fromkeys(str(name).strip() for name in names)), "betas": None}
            self.settings["headers"] = {_BETAS: import_module("anthropic").omit}
        self._move_user_profile(options)
        method = "invoke-with-response-stream" if options["stream"] else "invoke"
        self.url = f"/model/{self._move_model(turn, options)}/{method}"
        options["stream"] = None  # the path says so
        return self.url

    def _move_model(self, turn: SendingTurn, options: Object) -> str:
        """Takes the model out of the body, for the URL."""
        if "model" in options:
            raise InvalidInput("This client takes the model from the profile alone.", "Pass turn(profile=) instead.")
        options["model"] = None
        options.setdefault("anthropic_version", import_module("anthropic._constants").ANTHROPIC_API_VERSION)
        return _segment(turn.model)

    def _move_user_profile(self, options: Object) -> None:
        """Bedrock takes this header as a field of the body."""
        if user_profile := self._header(_USER_PROFILE):
            options.setdefault("user_profile_id", user_profile)

    def _header(self, wanted: str) -> str | None:
        headers = self.client.default_headers.items()
        return next((value for name, value in headers if name.lower() == wanted and isinstance(value, str)), None)


def _segment(name: object) -> str:
    if not str(name).strip("."):
        raise InvalidInput(f"{name!r} cannot be part of a URL.", "Check the model's name.")
    return quote(str(name), safe=":@")
