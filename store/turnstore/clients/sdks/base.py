"""What each SDK's transport must do, and how another thread hangs up on a stream."""

import socket
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import aclosing, suppress
from threading import RLock
from typing import Any, ClassVar

from turnstore_projections.jsonio import Object

from ...engine.requests import Request
from ...extras import Tested
from ..decoding import Gathered
from ..turn import TurnSettings


class StreamConnection:
    """A stream's connection. Closing a response does not wake a thread that is reading it; shutting its socket does."""

    def __init__(self) -> None:
        self.hung_up = False
        self.received: list[bytes] = []  # The SDKs' own readers pass over what they do not expect, so it is kept here.
        self._lock = RLock()
        self._shut: Callable[[], None] | None = None

    def connect(self, response: Any, release: str, shut: Callable[[], None]) -> None:
        """`release` names the method that returns the connection to its pool, after which it is somebody else's."""
        original = getattr(response, release)

        def disconnect() -> None:
            with self._lock:
                self._shut = None
            vars(response).pop(release, None)
            original()

        with self._lock:
            setattr(response, release, disconnect)
            self._shut = shut
            if self.hung_up:
                self.hang_up()

    def copying(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.received.append(chunk)
            yield chunk

    def copy_async_httpx(self, response: Any) -> None:
        async def aiter_bytes(*arguments: Any, **options: Any) -> AsyncIterator[bytes]:
            del response.aiter_bytes
            async with aclosing(response.aiter_bytes(*arguments, **options)) as chunks:
                async for chunk in chunks:
                    self.received.append(chunk)
                    yield chunk

        response.aiter_bytes = aiter_bytes

    def connect_httpx(self, response: Any) -> None:
        def iter_bytes(*arguments: Any, **options: Any) -> Iterator[bytes]:
            del response.iter_bytes
            return self.copying(response.iter_bytes(*arguments, **options))

        response.iter_bytes = iter_bytes
        network = response.extensions.get("network_stream")
        # An HTTP/2 connection carries other calls too. There the reader stops at the next event.
        if response.http_version == "HTTP/1.1" and network and (raw := network.get_extra_info("socket")):
            # The base class's method leaves the TLS state alone, which the reader is still using.
            self.connect(response, "close", lambda: socket.socket.shutdown(raw, socket.SHUT_RDWR))

    def hang_up(self) -> None:
        with self._lock, suppress(OSError, ValueError, RuntimeError):  # it has closed already
            self.hung_up = True
            if self._shut:
                self._shut()


class SdkTransport(ABC):
    """Makes one call through one client. Other threads may be using that client, so its settings are never changed."""

    tested: ClassVar[Tested]
    example: ClassVar[str]  # how a user makes such a client
    asynchronous = False

    def __init__(self, client: Any) -> None:
        self.client, self.connection = client, StreamConnection()

    @staticmethod
    @abstractmethod
    def takes(client_class: type) -> bool: ...

    @property
    @abstractmethod
    def platform(self) -> str:
        """Who serves the client, as OpenTelemetry's `gen_ai.provider.name` spells it."""

    @property
    @abstractmethod
    def base_url(self) -> str: ...

    @property
    def telemetry(self) -> Mapping[str, Any]:
        """The client's own OpenTelemetry settings, in the form of anthropic's `open_telemetry` option."""
        return {}

    def must_stream(self, turn: TurnSettings, options: Mapping[str, Any]) -> bool:
        """Whether the SDK would refuse this request unstreamed, since a long silence can lose the connection."""
        return False

    def prepare(self, turn: TurnSettings, options: Object) -> str | None:
        """Adapts the options to the client's platform, or refuses it. Returns the path, if not the wire's own."""
        return None

    @abstractmethod
    def secrets(self, error: BaseException | None) -> list[str]:
        """What an error's text must not quote."""

    @abstractmethod
    def send(self, request: Request) -> Gathered: ...

    @abstractmethod
    def events(self, request: Request) -> Generator[Object, None, None]: ...


class AsyncSdkTransport(SdkTransport):
    """The transport of an SDK that has async clients too. An async client works only through these methods."""

    @abstractmethod
    async def send_async(self, request: Request) -> Gathered: ...

    @abstractmethod
    def events_async(self, request: Request) -> AsyncGenerator[Object, None]: ...


def descends_from(client_class: type, package: str, name: str = "") -> bool:
    """Whether a class is the package's, or a subclass of one. With a `name`, it is that class or its async twin."""
    return any(
        f"{base.__module__}.".startswith(f"{package}.") and name in ("", base.__name__.removeprefix("Async"))
        for base in client_class.__mro__
    )
