"""Passes a response back as it arrives, and stores it before the program can see that it has ended."""

import re
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

import httpx2
from starlette.types import Send

from ..recorder.exchange import Exchange
from ..recorder.http import off_loop

RawHeaders = list[tuple[bytes, bytes]]

# These describe one connection, and not the message (RFC 9110, section 7.6.1).
_OF_ONE_HOP = {b"connection", b"keep-alive", b"proxy-connection", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
_OF_ONE_HOP |= {b"proxy-authenticate", b"proxy-authorization", b"expect", b"host"}

# A model's text cannot pass for one of these events, since JSON escapes its quotes and line breaks.
_LAST_EVENT = re.compile(
    rb'\ndata: ?(?:\[DONE\]|\{ ?"type": ?"(?:message_stop|response\.(?:completed|incomplete|failed))")'
)
_LOOK_BACK = 64  # bytes, for an event whose start is split between chunks


def end_to_end(headers: Iterable[tuple[bytes, bytes]]) -> RawHeaders:
    """The headers that are meant for the other end. Those that start with `Turnstore-` are meant for the proxy."""
    lowered = [(name.lower(), value) for name, value in headers]
    listed = {word.strip() for name, value in lowered if name == b"connection" for word in value.lower().split(b",")}
    dropped = _OF_ONE_HOP | listed
    return [(name, value) for name, value in lowered if name not in dropped and not name.startswith(b"turnstore-")]


class Relay:
    """One call to an upstream. With no `exchange` it is not a model call, and nothing of it is kept."""

    def __init__(self, exchange: Exchange | None, send: Send) -> None:
        self._exchange, self._send = exchange, send
        self._status, self._content, self._in_last_event = 0, bytearray(), False

    @property
    def has_answered(self) -> bool:
        return bool(self._status)

    async def run(self, client: httpx2.AsyncClient, request: httpx2.Request) -> None:
        """Cancelling this closes the connection to the upstream, and stores as much as had come."""
        try:
            response = await client.send(request, stream=True)
            try:
                await self._pass_back(response)
            finally:
                await response.aclose()
        except BaseException as error:
            await self._store(error)
            raise
        await self._store()
        await self._send({"type": "http.response.body"})

    async def _pass_back(self, response: httpx2.Response) -> None:
        self._status, headers = response.status_code, end_to_end(response.headers.raw)
        await self._send({"type": "http.response.start", "status": self._status, "headers": headers})
        chunks = _PassedChunks(self, response)
        if self._exchange:
            with suppress(httpx2.DecodingError):
                async for decoded in httpx2.Response(200, headers=response.headers, content=chunks).aiter_bytes():
                    self._take_in(decoded)
        async for _ in chunks:
            pass

    def _take_in(self, decoded: bytes) -> None:
        start = max(len(self._content) - _LOOK_BACK, 0)
        self._content += decoded
        self._in_last_event = self._in_last_event or bool(_LAST_EVENT.search(self._content, start))

    async def pass_on(self, chunk: bytes, is_last: bool) -> None:
        """A program may send its next request on seeing a stream's last event, and the reply must be stored by then."""
        if is_last or (self._in_last_event and self._content.endswith((b"\n\n", b"\r\n\r\n"))):
            await self._store()
        await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

    async def _store(self, error: BaseException | None = None) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange and self._status:
            await off_loop(exchange.finish, self._status, bytes(self._content), error)
        elif exchange and error:
            await off_loop(exchange.fail, error)


class _PassedChunks:
    """A response's raw chunks. Each is passed on when the next is asked for, and so after its reader has decoded it."""

    def __init__(self, relay: Relay, response: httpx2.Response) -> None:
        self._relay, self._response, self._raw, self._chunk = relay, response, response.aiter_raw(), b""
        self._length = response.headers.get("content-length")

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        if chunk := self._chunk:
            self._chunk = b""
            await self._relay.pass_on(chunk, str(self._response.num_bytes_downloaded) == self._length)
        self._chunk = await anext(self._raw)
        return self._chunk
