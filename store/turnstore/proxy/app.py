"""The proxy as an ASGI app. It admits a request, stores it if it is a model call, and only then sends it on."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress

import anyio
import httpx2
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from turnstore_projections.errors import StoreUnavailable, TurnstoreError
from turnstore_projections.jsonio import MAX_BYTES

from ..recorder.exchange import Exchange
from ..recorder.http import off_loop
from ..recorder.recorder import Recorder
from .access import ProxyRefusal, admitted_path
from .relay import Relay, end_to_end
from .upstreams import Upstreams, destination, shown

_ENCODINGS = {"", "identity", "gzip", "deflate", "br", "zstd"}
_TIMEOUT = httpx2.Timeout(None, connect=30)  # How long an answer may take is for the program to decide.
_TOO_LARGE = f"The proxy records no request of over {MAX_BYTES // 2**20} MiB, so this one was not sent."


class Proxy:
    """`on_recorded` is told the conversation of each request that is stored."""

    def __init__(
        self,
        recorder: Recorder,
        upstreams: Upstreams,
        token: str | None = None,
        on_recorded: Callable[[str], None] = lambda conversation: None,
    ) -> None:
        self._recorder, self._upstreams, self._token, self._on_recorded = recorder, upstreams, token, on_recorded
        self.client = httpx2.AsyncClient(timeout=_TIMEOUT, limits=httpx2.Limits(max_keepalive_connections=100))
        self.requests_seen = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.requests_seen += 1
        try:
            with suppress(ClientDisconnect):
                await self._forward(Request(scope, receive), send)
        except ProxyRefusal as refusal:
            # The SDKs of all the providers find a message in this shape.
            error = {"type": "error", "error": {"type": "turnstore_proxy", "message": f"turnstore: {refusal}"}}
            await JSONResponse(error, refusal.status)(scope, receive, send)

    async def _forward(self, incoming: Request, send: Send) -> None:
        url, headers = self._destination(incoming), end_to_end(incoming.headers.raw)
        exchange, uploaded = None, anyio.Event()
        content: bytes | AsyncIterator[bytes] = b""
        try:
            if begin := self._recorder.prepare(incoming.method, str(url), incoming.headers):
                content = await _whole_body(incoming)
                exchange = await off_loop(_record, begin, content, incoming.headers.get("content-encoding", ""))
            elif "content-length" in incoming.headers or "transfer-encoding" in incoming.headers:
                content = _streamed_body(incoming, uploaded)
        except TurnstoreError as error:
            status = 503 if isinstance(error, StoreUnavailable) else 400
            raise ProxyRefusal(status, f"This request could not be recorded, so it was not sent. {error}") from None
        if isinstance(content, bytes):
            uploaded.set()
        if exchange:
            self._on_recorded(exchange.ref.root)
        relay = Relay(exchange, send)
        outgoing = httpx2.Request(incoming.method, url, headers=headers, content=content)
        # Once the response has begun, leaving it unfinished drops the connection, just as the upstream did.
        if (failure := await self._until_hang_up(incoming, uploaded, relay, outgoing)) and not relay.has_answered:
            raise ProxyRefusal(502, f"The call to {shown(url)} failed with {type(failure).__name__}.")

    def _destination(self, incoming: Request) -> httpx2.URL:
        scope, headers = incoming.scope, incoming.headers
        path = admitted_path(scope["raw_path"].decode("latin-1"), headers, self._token)
        if headers.get("upgrade", "").lower() == "websocket":  # On this status Codex falls back to HTTP at once.
            raise ProxyRefusal(426, "The proxy carries no WebSockets. Send the call over HTTP.")
        with suppress(httpx2.InvalidURL):
            if url := destination(self._upstreams, path, scope["query_string"], headers):
                return url
        known = ", ".join(f"/{name}" for name in self._upstreams)
        raise ProxyRefusal(404, f"This path leads to no upstream. The proxy serves what is beneath {known}.")

    async def _until_hang_up(
        self, incoming: Request, uploaded: anyio.Event, relay: Relay, outgoing: httpx2.Request
    ) -> Exception | None:
        """Relays the call for as long as the program waits for it. Returns what went wrong on the way, if anything."""

        async def watch() -> None:
            await uploaded.wait()
            while (await incoming.receive())["type"] != "http.disconnect":
                pass
            tasks.cancel_scope.cancel()

        failure = None
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            try:
                await relay.run(self.client, outgoing)
            except (httpx2.HTTPError, ClientDisconnect) as error:
                failure = error
            tasks.cancel_scope.cancel()
        return failure


async def _whole_body(incoming: Request) -> bytes:
    chunks, size = [], 0
    async for chunk in incoming.stream():
        chunks.append(chunk)
        if (size := size + len(chunk)) > MAX_BYTES:
            raise ProxyRefusal(413, _TOO_LARGE)
    return b"".join(chunks)


async def _streamed_body(incoming: Request, uploaded: anyio.Event) -> AsyncIterator[bytes]:
    async for chunk in incoming.stream():
        yield chunk
    uploaded.set()


def _record(begin: Callable[[bytes], Exchange | None], body: bytes, encoding: str) -> Exchange | None:
    return begin(_decompressed(body, encoding) if encoding else body)


def _decompressed(body: bytes, encoding: str) -> bytes:
    if not {name.strip() for name in encoding.lower().split(",")} <= _ENCODINGS:
        raise ProxyRefusal(415, "The proxy reads bodies that are compressed with gzip, deflate, br or zstd.")
    plain = bytearray()
    try:
        for chunk in httpx2.Response(200, headers={"content-encoding": encoding}, content=iter([body])).iter_bytes():
            plain += chunk
            if len(plain) > MAX_BYTES:
                raise ProxyRefusal(413, _TOO_LARGE)
    except httpx2.DecodingError:
        raise ProxyRefusal(400, "The body is not compressed in the way that its Content-Encoding says.") from None
    return bytes(plain)
