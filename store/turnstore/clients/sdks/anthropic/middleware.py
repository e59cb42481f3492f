"""Runs a client's middleware on the real request, and refuses to send one that the middleware has changed."""

from typing import Any

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Object, loads

MESSAGES = "/v1/messages"

_RESENDING = ("BetaAutoResumeMiddleware", "BetaRefusalFallbackMiddleware")


def refuse_resending(client: Any) -> None:
    for layer in client.middleware:
        if type(layer).__name__ in _RESENDING:
            raise InvalidInput(
                f"This client's {type(layer).__name__} sends requests of its own, which would go unrecorded.",
                "Pass a client without it.",
            )


def enclosed(client: Any, asynchronous: bool, url: str, body: bytes, moved: Object) -> Any:
    """A copy of the client whose middleware sees what `messages.create` would show it, in place of opaque bytes.

    `moved` has the fields that the client's platform takes in its `url`.
    """

    def show(request: Any, call_next: Any) -> Any:
        return call_next(request.copy(url=MESSAGES, body=loads(body) | moved))

    def check(request: Any, call_next: Any) -> Any:
        if request.url != MESSAGES or request.json != loads(body) | moved:
            raise InvalidInput(
                "This client's middleware changes the request's body or path, so nothing was sent.",
                "Make that change to the turn's input or profile, or pass a client without that middleware.",
            )
        return call_next(request.copy(url=url, body=None))

    async def show_async(request: Any, call_next: Any) -> Any:
        return await show(request, call_next)

    async def check_async(request: Any, call_next: Any) -> Any:
        return await check(request, call_next)

    first, last = (show_async, check_async) if asynchronous else (show, check)
    return client.with_options(middleware=[first, *client.middleware, last])
