"""The caller's own function as a client. It takes a `Request`, and returns whatever `Turn.record` takes."""

from collections.abc import Generator
from inspect import CO_COROUTINE, iscoroutine, iscoroutinefunction, isfunction
from types import FunctionType
from typing import Any

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Object

from ...engine.requests import Request
from ..decoding import Gathered, gathered
from ..turn import TurnSettings
from .base import SdkTransport


class FunctionTransport(SdkTransport):
    platform = base_url = ""

    def __init__(self, client: Any) -> None:
        super().__init__(client)
        self.asynchronous = is_async(client)

    @staticmethod
    def takes(client_class: type) -> bool:
        return any("__call__" in vars(base) for base in client_class.__mro__)

    def prepare(self, turn: TurnSettings, options: Object) -> None:
        if options["stream"]:
            raise _no_stream()

    def secrets(self, error: BaseException | None) -> list[str]:
        return []

    def send(self, request: Request) -> Gathered:
        return gathered(not_awaited(self.client(request), "The client"))

    def events(self, request: Request) -> Generator[Object, None, None]:
        raise _no_stream()


def is_async(function: Any) -> bool:
    if type(function) is FunctionType and not function.__dict__:  # Nothing marks it, so its code alone can tell.
        return bool(function.__code__.co_flags & CO_COROUTINE)
    return iscoroutinefunction(function) or (not isfunction(function) and iscoroutinefunction(type(function).__call__))


def not_awaited(result: Any, function: str) -> Any:
    """What a caller's function returned to a sync store, which cannot await it."""
    if iscoroutine(result):
        result.close()
        raise InvalidInput(f"{function} gave a coroutine, and this store is not async.", "Open it with open_async.")
    return result


def _no_stream() -> InvalidInput:
    return InvalidInput("A client that is a function gives no stream.", "Use send(), or pass an SDK's client.")
