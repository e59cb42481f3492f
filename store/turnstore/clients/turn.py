"""What sending needs of a turn. `Turn` provides it, and so depends on this package and not the reverse."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Protocol

from turnstore_projections.history.message import Message
from turnstore_projections.jsonio import Json, Object

from ..engine.requests import Request


class TurnSettings(Protocol):
    """What a transport must know of a turn to adapt a request, which it may do before the turn is stored."""

    @property
    def wire(self) -> str: ...

    @property
    def model(self) -> str: ...

    @property
    def params(self) -> Mapping[str, Json]: ...


class SendingTurn(TurnSettings, Protocol):
    end_stream: Callable[[], None] | None

    @property
    def branch(self) -> str: ...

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

    def tool_result(self, call_id: str, content: Json, is_error: bool = ...) -> Message: ...

    def settle(self) -> None: ...
