"""google-genai. It has no public way to send bytes, so this uses the layer under its typed calls."""

from collections.abc import AsyncGenerator, Generator
from contextlib import aclosing, closing
from importlib import import_module
from typing import Any

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Object

from ...engine.requests import Request
from ..failures import secrets_of
from ..turn import SendingTurn
from .base import AsyncSdkTransport


class GenAI(AsyncSdkTransport):
    wires = ("gemini",)

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self.asynchronous = isinstance(client, import_module("google.genai.client").AsyncClient)
        self._api = client._api_client
        self._http: Any = None

    @staticmethod
    def takes(client: Any) -> bool:
        return hasattr(client, "_api_client") and hasattr(client, "models")

    def prepare(self, turn: SendingTurn, options: Object) -> str | None:
        try:
            model = import_module("google.genai._transformers").t_model(self._api, options.get("model") or turn.model)
        except (ValueError, TypeError) as error:
            raise InvalidInput("The model's name cannot be part of a URL.", "Check it.") from error
        method = "streamGenerateContent?alt=sse" if options["stream"] else "generateContent"
        self._http = self._api._build_request("post", f"{model}:{method}", {})
        if self._http.data:
            raise InvalidInput("This client's extra_body would change the request.", "Move it to the profile's params.")
        if not self.asynchronous and self._api._use_google_auth_sync():
            raise InvalidInput("A sync client with mutual TLS cannot send bytes as they are.", "Use client.aio.")
        return str(self._http.url).removeprefix(self._api._http_options.base_url.rstrip("/"))

    def secrets(self, error: BaseException | None) -> list[str]:
        return secrets_of(self._http.url, self._http.headers)

    def send(self, request: Request) -> bytes:
        return str(self._request(request, stream=False).response_stream[0]).encode()

    async def send_async(self, request: Request) -> bytes:
        return str((await self._request_async(request, stream=False)).response_stream[0]).encode()

    def events(self, request: Request) -> Generator[Object, None, None]:
        response = self._request(request, stream=True)
        with closing(response.response_stream) as raw:
            self.line.connect_httpx(raw)
            for event in response.segments():
                yield _unless_error(event, response)

    async def events_async(self, request: Request) -> AsyncGenerator[Object, None]:
        response = await self._request_async(request, stream=True)
        raw = response.response_stream
        with_httpx = hasattr(raw, "aclose")  # it prefers aiohttp, where that is installed
        try:
            async with aclosing(response.async_segments()) as events:
                async for event in events:
                    yield _unless_error(event, response)
        finally:
            await raw.aclose() if with_httpx else raw.close()

    def _request(self, request: Request, stream: bool) -> Any:
        once = type(self._api)._request_once
        return self._api._retry(once, _WithBody(self._api, request.body), self._http, stream)

    async def _request_async(self, request: Request, stream: bool) -> Any:
        self._http.data = request.body
        return await self._api._async_request(self._http, stream=stream)


class _WithBody:
    """The API client as one call sees it. On Vertex its sync path takes no bytes, so they go in as it builds."""

    def __init__(self, api: Any, body: bytes) -> None:
        self._api, self._body, self._httpx_client = api, body, self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._api, name)

    def build_request(self, **arguments: Any) -> Any:
        return self._api._httpx_client.build_request(**{**arguments, "content": self._body})

    def send(self, request: Any, **arguments: Any) -> Any:
        return self._api._httpx_client.send(request, **arguments)


def _unless_error(event: Object, response: Any) -> Object:
    if isinstance(error := event.get("error"), dict):
        import_module("google.genai.errors").APIError.raise_error(error.get("code"), event, response)
    return event
