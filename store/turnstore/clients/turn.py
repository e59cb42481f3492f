"""What sending needs of a turn. `Turn` provides it, and so depends on this package and not the reverse."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from turnstore_projections.history.message import Message
from turnstore_projections.jsonio import Json, Object

from ..engine.requests import Request


class SendingTurn(Protocol):
    end_stream: Callable[[], None] | None

    @property
    def branch(self) -> str: ...

    @property
    def wire(self) -> str: ...

    @property
    def model(self) -> str: ...

    @property
    def params(self) -> Mapping[str, Json]: ...

    @property
    def reply(self) -> Message | None: ...

    @property
    def done(self) -> bool: ...

    @property
    def interrupted(self) -> bool: ...

    def issue(self, options: Mapping[str, Any], path: str | None = None) -> Request: ...

    def record_decoded(
        self,
        response: Object,
        whole: bool,
        request: Request | None = None,
        *,
        secrets: Callable[[], Iterable[str]] = ...,
    ) -> Message: ...

    def fail(
        self, error: str, response: Any = None, request: Request | None = None, *, secrets: Iterable[str] = ...
    ) -> None: ...

    def settle(self) -> None: ...
