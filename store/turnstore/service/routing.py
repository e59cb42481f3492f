"""What every route shares. A caller is authenticated, and a body measured, before any of that body is read."""

from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from inspect import isawaitable, iscoroutinefunction
from typing import Annotated, Any, ClassVar

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.dependencies.models import Dependant
from fastapi.routing import APIRoute
from starlette.types import Message

from .. import InvalidInput, Store
from .access import Access, Authenticate
from .models import model_of
from .replies import Refusal


@dataclass(frozen=True)
class Service:
    store: Store
    authenticate: Authenticate
    max_body: int

    async def access(self, request: Request) -> Access:
        check = self.authenticate
        waits = iscoroutinefunction(check) or iscoroutinefunction(type(check).__call__)
        found = check(request) if waits else await run_in_threadpool(check, request)
        access = await found if isawaitable(found) else found
        if not isinstance(access, Access):
            cause, remedy = "The token is missing or unknown.", "Send it as `Authorization: Bearer TOKEN`."
            raise Refusal(401, cause, remedy, {"WWW-Authenticate": "Bearer"})
        return access

    def measured(self, request: Request) -> Request:
        """The request, refused as soon as it is known to be too large."""
        declared, received = request.headers.get("content-length", ""), 0

        def check(size: float) -> None:
            if size > self.max_body:
                raise Refusal(413, f"The body is over the limit of {self.max_body:,} bytes.", "Send it in parts.")

        async def receive() -> Message:
            nonlocal received
            message = await request.receive()
            check(received := received + len(message.get("body", b"")))
            return message

        check(float(declared) if declared.isdecimal() else 0)
        return Request(request.scope, receive)


class Reads(APIRoute):
    writes: ClassVar[bool] = False

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, known = super().get_route_handler(), _parameters(self.dependant)

        async def guarded(request: Request) -> Response:
            service: Service = request.app.state.service
            access = await service.access(request)
            if self.writes and access.read_only:
                raise Refusal(403, "This token may only read.", "Use one that may write.")
            if unknown := request.query_params.keys() - known:  # ignored, a misplaced `dry_run` would destroy
                raise InvalidInput(
                    f"This route has no query parameter {min(unknown)!r:.100}.",
                    f"Its query takes {', '.join(sorted(known)) or 'nothing'}. See openapi.json for any body.",
                )
            request.scope["turnstore"] = service.store.tenant(access.tenant), access
            return await handle(service.measured(request))

        return guarded


class Writes(Reads):
    writes = True


def _parameters(dependant: Dependant) -> set[str]:
    return {field.alias for field in dependant.query_params}.union(*map(_parameters, dependant.dependencies))


def router(kind: type[Reads], tag: str) -> APIRouter:
    schema = {"$ref": "#/components/schemas/Failure"}  # not `model`, which would take each route's own media type
    failed = {"description": "An error", "content": {"application/json": {"schema": schema}}}
    return APIRouter(prefix="/v1", route_class=kind, tags=[tag], responses={422: failed, "default": failed})


def gives(kind: Any) -> dict[int | str, dict[str, Any]]:
    """Describes a route's reply, which is not validated: users' JSON must pass untouched."""
    return {200: {"model": model_of(kind)}}


async def _tenant(request: Request) -> Store:
    store: Store = request.scope["turnstore"][0]
    return store


async def _raw(request: Request) -> bytes:
    return await request.body()


def raw_body(media_type: str, example: object) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": {media_type: {"schema": {}, "example": example}}}}


Tenant = Annotated[Store, Depends(_tenant)]
Raw = Annotated[bytes, Depends(_raw)]

# Ids travel in the query, where "/", "." and ".." mean nothing to a browser or a proxy.
BranchId = Annotated[str, Query(description="A conversation's or a fork's id.", examples=["ticket-42"])]
RequestId = Annotated[str, Query(description="BRANCH@POINT", examples=["ticket-42@5"])]
Limit = Annotated[int, Query(ge=1, le=1000)]
Point = Annotated[int, Query(ge=1)]
At = Annotated[int | None, Query(description="A point. Default: the head.")]
