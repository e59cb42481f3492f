"""httpx2 clients that record. They add to the library's own clients, so its transports, proxies and TLS apply."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import anyio
import httpx2

from turnstore_projections.errors import TurnstoreError

from .exchange import Exchange
from .recorder import Recorder

T = TypeVar("T")

# As the SDKs set up the clients that they make for themselves.
_DEFAULTS: dict[str, Any] = {
    "follow_redirects": True,
    "timeout": httpx2.Timeout(600, connect=5),
    "limits": httpx2.Limits(max_connections=1000, max_keepalive_connections=100),
}


class RecordingClient(httpx2.Client):
    def __init__(self, recorder: Recorder, **options: Any) -> None:
        super().__init__(**_DEFAULTS | options)
        self._recorder = recorder

    def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        begin = self._recorder.prepare(request.method, str(request.url), request.headers)
        with _unwrapped_by_sdks():
            exchange = begin(request.read()) if begin else None
        if exchange is None:
            return super().send(request, stream=stream, **options)
        try:
            response = super().send(request, stream=True, **options)
        except BaseException as error:
            exchange.fail(error)
            raise
        if response.is_closed:  # an event hook or a transport has read it
            exchange.finish(response.status_code, response.content)
            return response
        response.stream = _Tee(exchange, response)
        if not stream:
            with closing(response):
                response.read()
        return response


class AsyncRecordingClient(httpx2.AsyncClient):
    def __init__(self, recorder: Recorder, **options: Any) -> None:
        super().__init__(**_DEFAULTS | options)
        self._recorder = recorder

    async def send(self, request: httpx2.Request, *, stream: bool = False, **options: Any) -> httpx2.Response:
        begin = self._recorder.prepare(request.method, str(request.url), request.headers)
        with _unwrapped_by_sdks():
            exchange = await _off_loop(begin, await request.aread()) if begin else None
        if exchange is None:
            return await super().send(request, stream=stream, **options)
        try:
            response = await super().send(request, stream=True, **options)
        except BaseException as error:
            await _off_loop(exchange.fail, error)
            raise
        if response.is_closed:
            await _off_loop(exchange.finish, response.status_code, response.content)
            return response
        response.stream = _Tee(exchange, response)
        if not stream:
            async with aclosing(response):
                await response.aread()
        return response


class _Tee(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    """Hands on each chunk as it comes, and records the response once, when it ends or is closed."""

    def __init__(self, exchange: Exchange, response: httpx2.Response) -> None:
        self._exchange: Exchange | None = exchange
        self._status, self._headers = response.status_code, response.headers
        self._stream: Any = response.stream
        self._chunks: list[bytes] = []
        self._error: Exception | None = None

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._stream:
                self._chunks.append(chunk)
                yield chunk
        except Exception as error:
            self._error = error
            raise

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._stream:
                self._chunks.append(chunk)
                yield chunk
        except Exception as error:
            self._error = error
            raise

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            self._finish()

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            await _off_loop(self._finish)

    def _finish(self) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange is not None:
            decoded: list[bytes] = []
            with suppress(httpx2.DecodingError):
                decoded += httpx2.Response(200, headers=self._headers, content=iter(self._chunks)).iter_bytes()
            exchange.finish(self._status, b"".join(decoded), self._error)


async def _off_loop(work: Callable[..., T], *arguments: Any) -> T:
    with anyio.CancelScope(shield=True):
        result = await anyio.to_thread.run_sync(work, *arguments)
    return result  # noqa: RET504  # mypy cannot tell that the scope lets every error through


@contextmanager
def _unwrapped_by_sdks() -> Iterator[None]:
    """The anthropic SDK retries any error but its own, and then reports it as a failed connection."""
    try:
        yield
    except TurnstoreError as error:
        if sdk := sys.modules.get("anthropic"):
            kind: Any = type(error)
            raise _also(kind, sdk.AnthropicError)(error.cause, error.remedy) from error.__cause__
        raise


@cache
def _also(ours: Any, theirs: Any) -> type[TurnstoreError]:
    members = {"__module__": ours.__module__, "__reduce__": lambda error: (ours, (error.cause, error.remedy))}
    return type(ours.__name__, (ours, theirs), members)
