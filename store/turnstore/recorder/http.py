"""HTTP clients that record, for httpx2 and for httpx, whose interfaces are the same.

They add to the library's own clients, so its transports, proxies and TLS apply.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing, suppress
from functools import cache
from typing import Any, ClassVar, TypeVar

import anyio

from .errors import caught_as_either_library, raise_status_for_either_library, unwrapped_by_sdks
from .exchange import Exchange
from .recorder import Recorder

T = TypeVar("T")


def recording_client(library: Any, recorder: Recorder, asynchronous: bool, options: dict[str, Any]) -> Any:
    defaults = {  # as the SDKs set up the clients that they make for themselves
        "follow_redirects": True,
        "timeout": library.Timeout(600, connect=5),
        "limits": library.Limits(max_connections=1000, max_keepalive_connections=100),
    }
    return _client_class(library, asynchronous)(recorder, **defaults | options)


@cache
def _client_class(library: Any, asynchronous: bool) -> type:
    tee = type("TeeStream", (_TeeStream, library.SyncByteStream, library.AsyncByteStream), {"library": library})
    ours, theirs = (AsyncRecordingClient, library.AsyncClient) if asynchronous else (RecordingClient, library.Client)
    return type(ours.__name__, (ours, theirs), {"_tee": tee, "__module__": __name__})


class _Recording:
    """`_client_class` puts a subclass of this ahead of a library's client, so `super()` is that client."""

    _tee: ClassVar[Callable[[Exchange, Any], object]]

    def __init__(self, recorder: Recorder, **options: Any) -> None:
        super().__init__(**options)
        self._recorder = recorder

    def _send_unrecorded(self, request: Any, **options: Any) -> Any:
        return super().send(request, **options)  # type: ignore[misc]


class RecordingClient(_Recording):
    def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        with caught_as_either_library():
            return raise_status_for_either_library(self._send_recorded(request, stream, options))

    def _send_recorded(self, request: Any, stream: bool, options: dict[str, Any]) -> Any:
        with unwrapped_by_sdks():
            begin = self._recorder.prepare(request.method, str(request.url), request.headers)
            exchange = begin(request.read()) if begin else None
        if exchange is None:
            return self._send_unrecorded(request, stream=stream, **options)
        try:
            response = self._send_unrecorded(request, stream=True, **options)
        except BaseException as error:
            exchange.fail(error)
            raise
        if response.is_closed:  # an event hook or a transport has read it
            exchange.finish(response.status_code, response.content)
            return response
        response.stream = type(self)._tee(exchange, response)
        if not stream:
            with closing(response):
                response.read()
        return response


class AsyncRecordingClient(_Recording):
    async def send(self, request: Any, *, stream: bool = False, **options: Any) -> Any:
        with caught_as_either_library():
            return raise_status_for_either_library(await self._send_recorded(request, stream, options))

    async def _send_recorded(self, request: Any, stream: bool, options: dict[str, Any]) -> Any:
        with unwrapped_by_sdks():
            begin = self._recorder.prepare(request.method, str(request.url), request.headers)
            exchange = await off_loop(begin, await request.aread()) if begin else None
        if exchange is None:
            return await self._send_unrecorded(request, stream=stream, **options)
        try:
            response = await self._send_unrecorded(request, stream=True, **options)
        except BaseException as error:
            await off_loop(exchange.fail, error)
            raise
        if response.is_closed:
            await off_loop(exchange.finish, response.status_code, response.content)
            return response
        response.stream = type(self)._tee(exchange, response)
        if not stream:
            async with aclosing(response):
                await response.aread()
        return response


class _TeeStream:
    """Hands on each chunk as it comes, and records the response once, when it ends or is closed."""

    library: ClassVar[Any]

    def __init__(self, exchange: Exchange, response: Any) -> None:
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
            await off_loop(self._finish)

    def _finish(self) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange is not None:
            decoded: list[bytes] = []
            with suppress(self.library.DecodingError):
                decoded += self.library.Response(200, headers=self._headers, content=iter(self._chunks)).iter_bytes()
            exchange.finish(self._status, b"".join(decoded), self._error)


async def off_loop(work: Callable[..., T], *arguments: Any) -> T:
    """Runs a write in a worker thread, and to its end even if the task is cancelled."""
    with anyio.CancelScope(shield=True):
        result = await anyio.to_thread.run_sync(work, *arguments)
    return result  # noqa: RET504  # mypy cannot tell that the scope lets every error through
