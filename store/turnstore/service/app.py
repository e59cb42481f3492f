"""The app. Only the health check, the API's description and the viewer's files, which hold no data, are open to all."""

from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import FastAPI, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnstore_projections.validation import check_count

from .. import InvalidInput, Store, TurnstoreError
from ..frontends import check_unlocked
from . import auditing, feed, following, reading, turns, viewing, writing
from .access import Authenticate
from .replies import failure, reply
from .routing import Service
from .schemas import Failure

MAX_BODY = 80 * 1024 * 1024  # the largest message, and room for what wraps it
VIEWER = Path(__file__).with_name("viewer")

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = [
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cache-control", b"no-store"),  # erasure cannot reach a cache
]


class _App(FastAPI):
    def build_middleware_stack(self) -> ASGIApp:
        """Adds the headers outside all else, so that the answer to a crash has them too."""
        inner = super().build_middleware_stack()

        async def with_headers(scope: Scope, receive: Receive, send: Send) -> None:
            async def add(message: Message) -> None:
                if message["type"] == "http.response.start":
                    message["headers"] = [*message.get("headers", ()), *_HEADERS]
                await send(message)

            await inner(scope, receive, add)

        return with_headers

    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        return document


def create_app(store: Store, authenticate: Authenticate, *, max_body: int = MAX_BODY, viewer: bool = True) -> FastAPI:
    """`authenticate` is given each request, and returns its `Access` or None. It may be async, or a `Tokens`."""
    if not isinstance(store, Store) or not callable(authenticate):
        raise InvalidInput(
            "The service needs a store and a way to authenticate.", "Pass turnstore.open() and Tokens()."
        )
    check_unlocked(store)
    app = _App(
        title="turnstore",
        summary="LLM conversations as events, and the exact request for any point of any branch.",
        version=version("turnstore"),
        docs_url=None,  # both pages would load scripts from elsewhere
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers=dict.fromkeys((TurnstoreError, RequestValidationError, HTTPException, Exception), failure),
    )
    app.state.service = Service(store, authenticate, check_count(max_body, "largest body", 1))
    reads = (reading.routes, viewing.routes, following.routes, feed.routes, auditing.reads)
    for routes in (*reads, writing.routes, turns.routes, auditing.writes):
        app.include_router(routes)

    @app.get("/health", responses={503: {"model": Failure}}, tags=["service"], openapi_extra={"security": []})
    def health() -> Response:
        """Whether the database answers."""
        store.status("health")
        return reply({"ok": True})

    if viewer and VIEWER.is_dir():
        app.mount("/viewer", StaticFiles(directory=VIEWER, html=True))
        app.add_api_route("/", lambda: RedirectResponse("viewer/"), include_in_schema=False)
    return app
