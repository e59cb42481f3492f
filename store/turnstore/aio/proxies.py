"""Makes an async method from a sync one, with the same signature, types and docstring."""

from collections.abc import Callable, Coroutine, Generator
from contextlib import AbstractAsyncContextManager
from functools import partial, wraps
from typing import Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar

from turnstore_projections.errors import InvalidInput

from .workers import Workers

S = TypeVar("S")
T = TypeVar("T")
W = TypeVar("W")
C = TypeVar("C", bound=AbstractAsyncContextManager[Any])
P = ParamSpec("P")

Later = Coroutine[Any, Any, T]


class AsyncProxy(Generic[S]):
    def __init__(self, sync: S, workers: Workers, wait: float) -> None:
        self._sync, self._workers, self._wait = sync, workers, wait

    async def _run(self, work: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
        return await self._workers.run(work, undo)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._sync!r}>"


def unwrapped(handle: object) -> object:
    """The sync handle behind an async one. Any other value comes back as it is."""
    return handle._sync if isinstance(handle, AsyncProxy) else handle


Wrapper = Callable[[T, Workers, float], W]


class Opening(Coroutine[Any, Any, C]):
    """Await it for the object, or use it in `async with`."""

    def __init__(self, opening: Later[C]) -> None:
        self._opening = opening

    def __await__(self) -> Generator[Any, None, C]:
        return self._opening.__await__()

    def send(self, value: Any) -> Any:
        return self._opening.send(value)

    def throw(self, *error: Any) -> Any:
        return self._opening.throw(*error)

    def close(self) -> None:
        self._opening.close()

    def __enter__(self) -> NoReturn:
        self.close()
        raise InvalidInput("This store is async.", "Write `async with`.")

    def __exit__(self, *outcome: object) -> None: ...

    async def __aenter__(self) -> C:
        self._opened = await self._opening
        return self._opened

    async def __aexit__(self, *outcome: Any) -> None:
        await self._opened.__aexit__(*outcome)


def awaited(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[AsyncProxy[S], P], Later[T]]:
    async def mirrored(self: AsyncProxy[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._run(partial(method, self._sync, *args, **kwargs))

    return _like(method, mirrored)


def finished(method: Callable[Concatenate[S, P], T]) -> Callable[Concatenate[AsyncProxy[S], P], Later[T]]:
    """For a call that lets go of something, which cancellation must not skip."""

    async def mirrored(self: AsyncProxy[S], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._workers.finish(partial(method, self._sync, *args, **kwargs))

    return _like(method, mirrored)


def wrapped(
    method: Callable[Concatenate[S, P], T], wrapper: Wrapper[T, W], undo: Callable[[T], object] | None = None
) -> Callable[Concatenate[AsyncProxy[S], P], Later[W]]:
    """For a call whose result has a mirror of its own."""

    async def mirrored(self: AsyncProxy[S], /, *args: P.args, **kwargs: P.kwargs) -> W:
        return wrapper(await self._run(partial(method, self._sync, *args, **kwargs), undo), self._workers, self._wait)

    return _like(method, mirrored)


def opening(method: Callable[P, Later[C]]) -> Callable[P, Opening[C]]:
    def mirrored(*args: P.args, **kwargs: P.kwargs) -> Opening[C]:
        return Opening(method(*args, **kwargs))

    return _like(method, mirrored)


class Known(Generic[T]):
    """A property that needs no query, and so no `await`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, mirror: AsyncProxy[Any] | None, owner: type) -> T:
        value: T = self if mirror is None else getattr(mirror._sync, self._name)  # type: ignore[assignment]
        return value


class Queried(Generic[T]):
    """A property that asks the database: `await chat.head`."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, mirror: AsyncProxy[Any] | None, owner: type) -> Later[T]:
        if mirror is None:
            return self  # type: ignore[return-value]
        return mirror._run(partial(getattr, mirror._sync, self._name))


def _like(original: Callable[..., Any], function: T) -> T:
    wraps(original, assigned=("__name__", "__qualname__", "__doc__"))(function)  # type: ignore[arg-type]
    return function
