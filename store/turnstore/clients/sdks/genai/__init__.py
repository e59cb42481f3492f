"""google-genai's clients, on the Gemini API and on Vertex AI."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from importlib import import_module
from typing import Any

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Object

from ....engine.requests import Request
from ...failures import secrets_of
from ...turn import TurnSettings
from ..base import AsyncSdkTransport, descends_from
from .private import TESTED, ApiClient


class GenAITransport(AsyncSdkTransport):
    tested = TESTED
    example = "google.genai.Client()"

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self.asynchronous = isinstance(client, import_module("google.genai.client").AsyncClient)
        self._api = ApiClient(client)
        self._http: Any = None

    @staticmethod
    def takes(client_class: type) -> bool:
        return descends_from(client_class, "google.genai", "Client")

    @property
    def platform(self) -> str:
        return "gcp.vertex_ai" if self.client.models.vertexai else "gcp.gemini"

    @property
    def base_url(self) -> str:
        return self._api.base_url

    def prepare(self, turn: TurnSettings, options: Object) -> str | None:
        try:
            model = self._api.full_name(options.get("model") or turn.model)
        except (ValueError, TypeError) as error:
            raise InvalidInput("The model's name cannot be part of a URL.", "Check it.") from error
        method = "streamGenerateContent?alt=sse" if options["stream"] else "generateContent"
        self._http = self._api.build_request(f"{model}:{method}")
        if self._http.data:
            raise InvalidInput("This client's extra_body would change the request.", "Move it to the profile's params.")
        if not self.asynchronous and self._api.uses_mutual_tls:
            raise InvalidInput("A sync client with mutual TLS cannot send bytes as they are.", "Use client.aio.")
        return str(self._http.url).removeprefix(self.base_url.rstrip("/"))

    def secrets(self, error: BaseException | None) -> list[str]:
        return secrets_of(self._http.url, self._http.headers)

    def send(self, request: Request) -> bytes:
        return _body_of(self._api.send(self._http, request.body, stream=False))

    async def send_async(self, request: Request) -> bytes:
        return _body_of(await self._api.send_async(self._http, request.body, stream=False))

    def events(self, request: Request) -> Generator[Object, None, None]:
        response = self._api.send(self._http, request.body, stream=True)
        with closing(response.response_stream) as raw:
            self.connection.connect_httpx(raw)
            for event in response.segments():
                yield _unless_error(event, response)

    async def events_async(self, request: Request) -> AsyncGenerator[Object, None]:
        response = await self._api.send_async(self._http, request.body, stream=True)
        raw = response.response_stream
        with_httpx = hasattr(raw, "aclose")  # the SDK prefers aiohttp, where that is installed
        if with_httpx:
            self.connection.copy_async_httpx(raw)
        try:
            async with aclosing(response.async_segments()) as events:
                async for event in events:
                    yield _unless_error(event, response)
        finally:
            await raw.aclose() if with_httpx else raw.close()


def _body_of(response: Any) -> bytes:
    return str(response.response_stream[0]).encode()


def _unless_error(event: Object, response: Any) -> Object:
    if isinstance(error := event.get("error"), dict):
        import_module("google.genai.errors").APIError.raise_error(error.get("code"), event, response)
    return event
