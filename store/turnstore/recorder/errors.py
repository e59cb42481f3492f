"""Programs retry and fall back by an error's class, so a recording client raises the classes that they expect."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from turnstore_projections.errors import TurnstoreError

_OTHER_LIBRARY = {"httpx2": "httpx", "httpx": "httpx2"}


@contextmanager
def unwrapped_by_sdks() -> Iterator[None]:
    """The anthropic SDK retries any error but its own, and then reports it as a failed connection."""
    try:
        yield
    except TurnstoreError as error:
        if sdk := sys.modules.get("anthropic"):
            raise _as_also(error, sdk.AnthropicError) from error.__cause__
        raise


@contextmanager
def caught_as_either_library() -> Iterator[None]:
    """LiteLLM takes a client of either library, but catches only httpx's errors."""
    try:
        yield
    except Exception as error:
        other = sys.modules.get(_OTHER_LIBRARY.get(type(error).__module__, ""))
        if counterpart := getattr(other, type(error).__name__, None):
            raise _as_also(error, counterpart) from error.__cause__
        raise


def raise_status_for_either_library(response: Any) -> Any:
    """Makes the response's `raise_for_status` raise an error that either library's handler catches."""
    if not response.is_success:
        response.raise_for_status = partial(_raise_for_status, response)
    return response


def _raise_for_status(response: Any) -> None:
    with caught_as_either_library():
        type(response).raise_for_status(response)


def _as_also(error: Exception, other: type) -> Exception:
    """A copy of the error that is also an instance of the other class."""
    own: type = type(error)
    return _copy(_joined(own, other), error.args, vars(error)).with_traceback(error.__traceback__)


@cache
def _joined(own: type, other: type) -> type:
    members = {"__module__": own.__module__, "__reduce__": lambda error: (_copy, (own, error.args, vars(error)))}
    return type(own.__name__, (own, other), members)


def _copy(kind: Any, arguments: tuple[Any, ...], attributes: dict[str, Any]) -> Exception:
    error: Exception = kind.__new__(kind, *arguments)
    vars(error).update(attributes)
    return error
