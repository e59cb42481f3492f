"""The provider over HTTP on the loopback interface, on the paths that the official SDKs use."""

import contextlib
import re
import select
import socket
import sys
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from . import framing
from .clients import KEY_PREFIX
from .exchange import Received, Refused
from .provider import MODULES, Provider

_ROUTES = [
    (r"/v1/messages", "anthropic", "direct"),
    (r"/model/(?P<model>.+)/invoke(?P<stream>-with-response-stream)?", "anthropic", "bedrock"),
    (r"/publishers/anthropic/models/(?P<model>.+):(r|(?P<stream>streamR))awPredict", "anthropic", "vertex"),
    (r"/openai/(deployments/(?P<model>[^/]+)/|v1/)?chat/completions", "openai-chat", "azure"),
    (r"/openai/(deployments/(?P<model>[^/]+)/|v1/)?responses", "openai-responses", "azure"),
    (r"/chat/completions", "openai-chat", "direct"),
    (r"/responses", "openai-responses", "direct"),
    (r"/model/(?P<model>.+)/converse(?P<stream>-stream)?", "bedrock-converse", "direct"),
    (r"/publishers/google/models/(?P<model>.+):(g|(?P<stream>streamG))enerateContent", "gemini", "vertex"),
    (r"/models/(?P<model>.+):(g|(?P<stream>streamG))enerateContent", "gemini", "direct"),
]
_AWS_ERRORS = {400: "Validation", 401: "AccessDenied", 403: "AccessDenied", 429: "Throttling"}


class Server:
    def __init__(self, provider=None, *, strict=True):
        self.provider = provider or Provider(strict=strict)

    def __enter__(self):
        self._listener = _Listener(self.provider)
        self.url = f"http://127.0.0.1:{self._listener.server_address[1]}"
        self._thread = threading.Thread(target=self._listener.serve, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._listener.stopping = True
        socket.create_connection(self._listener.server_address).close()  # wakes the accepting thread
        self._thread.join()
        self._listener.server_close()
        for connection in list(self._listener.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)


class _Listener(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, provider):
        self.provider, self.connections, self.stopping = provider, set(), False
        super().__init__(("127.0.0.1", 0), _Handler)

    def serve(self):
        while not self.stopping:
            self.handle_request()

    def process_request(self, request, address):
        self.connections.add(request)
        super().process_request(request, address)

    def shutdown_request(self, request):
        self.connections.discard(request)
        super().shutdown_request(request)

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):  # a client may go at any time
            super().handle_error(request, address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_POST(self):
        provider = self.server.provider
        self._releases = provider.releases
        request = self._request(self._body())
        if request is None:
            return self._send(404, {"error": {"message": f"no such route: {self.path}"}})
        if request.account is None:
            return self._send(401, MODULES[request.wire].error(401, "no credential"))
        try:
            say, response = provider.answer(request)
        except Refused as refused:
            body = {"message": refused.reason} if request.platform == "bedrock" else refused.body
            return self._send(refused.status, body)
        if say.sse is not None:
            return self._stream(request, say, framing.canned_frames(request, say.sse))
        if request.stream:
            return self._stream(request, say, framing.frames(request, MODULES[request.wire].events(request, response)))
        if say.stall_after is not None:
            self._stall()
        if say.cut_after is not None:
            raise ConnectionAbortedError
        return self._send(200, response)

    def _body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _request(self, body):
        headers = {name.lower(): value for name, value in self.headers.items()}
        for pattern, wire, platform in _ROUTES:
            if found := re.search(pattern + "$", unquote(urlsplit(self.path).path)):
                model, stream = found.groupdict().get("model"), bool(found.groupdict().get("stream"))
                return Received(wire, body, model, _account(headers), stream, self.path, headers, platform)
        return None

    def _head(self, status, headers):
        phrase = HTTPStatus(status).phrase if status in list(HTTPStatus) else "Error"
        lines = [f"HTTP/1.1 {status} {phrase}", *(f"{name}: {value}" for name, value in headers.items())]
        return "\r\n".join([*lines, "", ""]).encode()

    def _send(self, status, value):
        body = framing.encode(value)
        headers = {"content-type": "application/json", "content-length": len(body)}
        if status != 200:
            headers["retry-after-ms"] = 1  # keeps tests of retries quick
            headers["x-amzn-errortype"] = _AWS_ERRORS.get(status, "InternalServer") + "Exception"
        self.wfile.write(self._head(status, headers) + body)

    def _stream(self, request, say, frames):
        kind = "application/vnd.amazon.eventstream" if framing.is_binary(request) else "text/event-stream"
        self.wfile.write(self._head(200, {"content-type": kind, "transfer-encoding": "chunked"}))
        for sent, frame in enumerate([*frames[: say.end_after], b""]):  # an empty chunk ends the response
            if sent == say.stall_after:
                self._stall()
            if sent == say.cut_after:
                raise ConnectionAbortedError
            self.wfile.write(b"%x\r\n%s\r\n" % (len(frame), frame))

    def _stall(self):
        provider = self.server.provider
        if provider.releases == self._releases:
            provider.stalled.set()
        watch = select.poll()
        watch.register(self.connection, select.POLLIN)
        while provider.releases == self._releases:
            if watch.poll(10):  # a waiting client sends nothing, so it has gone
                provider.stalled.clear()
                raise ConnectionAbortedError


def _account(headers):
    names = ("x-api-key", "api-key", "x-goog-api-key", "authorization")
    credential = next((headers[name] for name in names if headers.get(name)), None)
    if credential is None:
        return None
    signed = re.search(r"Credential=([^/]+)/", credential)
    return (signed[1] if signed else credential.removeprefix("Bearer ")).removeprefix(KEY_PREFIX)
