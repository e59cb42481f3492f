"""Records a boto3 `bedrock-runtime` client's calls, through botocore's events."""

from collections.abc import Iterator
from io import BytesIO
from threading import local
from typing import Any

from turnstore_projections.errors import InvalidInput

from .exchange import Exchange
from .recorder import Recorder

_SERVICE = "bedrock-runtime"
_EVENTS = ("request-created", "before-parse", "response-received")


class BotoRecorder:
    """Records a client's calls. One attempt's events all come on the thread that made the call, one after another."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._attempt = recorder, local()

    def attach(self, client: Any) -> Any:
        model = getattr(getattr(client, "meta", None), "service_model", None)
        if getattr(model, "service_name", None) != _SERVICE:
            raise InvalidInput(
                f"A value of type {type(client).__name__} cannot be recorded.", f"Pass a boto3 {_SERVICE} client."
            )
        handlers: list[Any] = [self._created, self._arrived, self._ended]
        for event, handler in zip(_EVENTS, handlers, strict=True):
            name = f"{event}.{_SERVICE}"
            client.meta.events.unregister(name, unique_id=f"turnstore-{event}")  # so that no call is recorded twice
            client.meta.events.register_last(name, handler, unique_id=f"turnstore-{event}")
        return client

    def _created(self, request: Any, **_: Any) -> None:
        self._attempt.exchange = None
        headers = {name: _read(value).decode(errors="replace") for name, value in request.headers.items()}
        if begin := self._recorder.prepare(request.method, request.url, headers):
            self._attempt.exchange = begin(_read(request.body))

    def _arrived(self, response_dict: dict[str, Any], **_: Any) -> None:
        if (exchange := self._take()) is None:
            return
        status, body = response_dict["status_code"], response_dict["body"]
        if isinstance(body, bytes):
            exchange.finish(status, body)
        elif hasattr(body, "stream"):
            response_dict["body"] = _TeeResponse(exchange, body)
        else:  # InvokeModel's body, which is whole on arrival but left for the caller to read
            content = body.read()
            exchange.finish(status, content)
            response_dict["body"] = type(body)(BytesIO(content), len(content))

    def _ended(self, exception: Exception | None, **_: Any) -> None:
        if exception is not None and (exchange := self._take()):
            exchange.fail(exception)

    def _take(self) -> Exchange | None:
        exchange, self._attempt.exchange = getattr(self._attempt, "exchange", None), None
        return exchange


class _TeeResponse:
    """Stands in for the urllib3 response that an event stream reads."""

    def __init__(self, exchange: Exchange, raw: Any) -> None:
        self._exchange: Exchange | None = exchange
        self._raw = raw
        self._chunks: list[bytes] = []

    def stream(self) -> Iterator[bytes]:
        try:
            for chunk in self._raw.stream():
                self._chunks.append(chunk)
                yield chunk
        except Exception as error:
            self._finish(error)
            raise
        finally:
            self._finish()

    def close(self) -> None:
        self._raw.close()
        self._finish()

    def _finish(self, error: Exception | None = None) -> None:
        exchange, self._exchange = self._exchange, None
        if exchange is not None:
            exchange.finish(200, b"".join(self._chunks), error)


def _read(body: Any) -> bytes:
    if not hasattr(body, "read"):
        return body.encode() if isinstance(body, str) else bytes(body or b"")
    start, content = body.tell(), body.read()
    body.seek(start)
    return _read(content)
