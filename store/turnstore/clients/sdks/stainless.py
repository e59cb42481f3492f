"""What the anthropic and openai SDKs share: `client.post(content=)` sends bytes as they are."""

import inspect
import re
from collections.abc import AsyncGenerator, Generator
from functools import cache
from importlib import import_module
from typing import Any
from urllib.parse import quote

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Object

from ...engine.requests import Request
from ..failures import secrets_of
from .base import AsyncSdkTransport, descends_from

_CREDENTIAL = re.compile("key|token")


class StainlessTransport(AsyncSdkTransport):
    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self.asynchronous = inspect.iscoroutinefunction(client.post)
        self.url = ""  # under the client's base URL
        self.settings: Object = {}
        self._sent: Any = None

    @property
    def base_url(self) -> str:
        return str(self.client.base_url)

    def secrets(self, error: BaseException | None) -> list[str]:
        sent = self._sent or getattr(error, "__dict__", {}).get("request")
        # The request alone will not do: openai takes the credentials out of the one that it puts in an error.
        held = {name: value for name, value in vars(self.client).items() if _CREDENTIAL.search(name)}
        texts = {name: text for name, text in (held | self.client.default_headers).items() if isinstance(text, str)}
        return secrets_of(self.base_url, texts) + (secrets_of(str(sent.url), sent.headers) if sent else [])

    def send(self, request: Request) -> bytes:
        return self.body_of(self.post(request))

    async def send_async(self, request: Request) -> bytes:
        return self.body_of(await self.post(request))

    def events(self, request: Request) -> Generator[Object, None, None]:
        with self.post(request, "Stream") as stream:
            self._sent = stream.response.request
            self.connection.connect_httpx(stream.response)
            yield from map(self.fields_of, stream)

    async def events_async(self, request: Request) -> AsyncGenerator[Object, None]:
        async with await self.post(request, "AsyncStream") as stream:
            self._sent = stream.response.request
            self.connection.copy_async_httpx(stream.response)
            async for event in stream:
                yield self.fields_of(event)

    def is_a(self, name: str) -> bool:
        return descends_from(type(self.client), self.tested.package, name)

    def post(self, request: Request, stream_class: str | None = None) -> Any:
        options = {"headers": request.headers, **self.settings}
        return self.client.post(self.url, content=request.body, options=options, **self.reading(stream_class))

    def reading(self, stream_class: str | None) -> Object:
        """The arguments of `post` that ask for the response's bytes, or for a stream of plain dicts."""
        if stream_class is None:
            library = type(self.client.base_url).__module__.partition(".")[0]  # httpx2, or httpx in an older SDK
            return {"cast_to": import_module(library).Response}
        return streaming(self.tested.package, stream_class, object)

    def body_of(self, response: Any) -> bytes:
        self._sent = response.request
        return bytes(response.content)

    def fields_of(self, event: Any) -> Any:
        return event


@cache
def streaming(sdk: str, stream_class: str, event_type: Any) -> Object:
    return {"cast_to": object, "stream": True, "stream_cls": getattr(import_module(sdk), stream_class)[event_type]}


def url_segment(name: object) -> str:
    if not str(name).strip("."):
        raise InvalidInput(f"{name!r} cannot be part of a URL.", "Check the model's name.")
    return quote(str(name), safe=":@")
