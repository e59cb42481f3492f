"""The routes that lay out what is stored for a person to read. The viewer is built on them."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated, Literal

from fastapi import Query, Response

from turnstore_projections.ledger import Entry

from .. import Page
from ..frontends import ledger_named
from ..serialise import shape
from .models import LedgerPage
from .outlines import branches, requests
from .reading import PAGE_BYTES
from .replies import reply
from .routing import BranchId, Limit, Point, Reads, RequestId, Tenant, gives, router
from .schemas import Object

routes = router(Reads, "viewing")

Clip = Annotated[int, Query(ge=1, description="The most characters to give of any one text.")]

_ENTRY_FILTERS: dict[str | None, Callable[[Entry], object]] = {
    None: lambda entry: True,
    "breaks": lambda entry: entry.broke,
    "waste": lambda entry: entry.wasted_tokens,
}


@routes.get("/branch/outline", responses=gives(Page[Object, int]))
def transcript_outline(
    store: Tenant,
    branch: BranchId,
    limit: Limit = 100,
    cursor: int | None = None,
    reverse: bool = False,
    clip: Clip = 2000,
) -> Response:
    """The transcript, with long texts cut."""
    opened, order = store.branch(branch), -1 if reverse else 1
    page = opened.transcript(limit=limit, cursor=cursor, reverse=reverse, max_bytes=PAGE_BYTES)
    return reply(Page(branches.transcript_outline(opened, page[::order], clip)[::order], page.cursor))


@routes.get("/branch/point", responses=gives(Object))
def point_outline(
    store: Tenant,
    branch: BranchId,
    point: Point,
    q: Annotated[str, Query(description="Long texts are cut around the words of this search.")] = "",
    clip: Clip = 2000,
) -> Response:
    """What lies at a point: a message, a request or another event, and any rewind that undid it."""
    return reply(branches.point_outline(store.branch(branch), point, clip, q))


@routes.get("/branch/tree/outline", responses=gives(list[Object]))
def tree_outline(store: Tenant, branch: BranchId) -> Response:
    """The conversation's tree, with the title and the opening words of the branches near this one."""
    return reply(branches.tree_outline(store, branch))


@routes.get("/branch/ledger/page", responses=gives(LedgerPage))
def ledger_page(
    store: Tenant,
    branch: BranchId,
    forks: bool = False,
    only: Annotated[Literal["breaks", "waste"] | None, Query(description="Leaves out the other entries.")] = None,
    limit: Limit = 100,
    cursor: Annotated[int | None, Query(ge=0, description="The index to stop before. Default: the end.")] = None,
) -> Response:
    """The whole ledger's totals, and a page of the `matching` entries. Pages run from the latest back."""
    whole = ledger_named(store, branch, forks)
    matching = list(filter(_ENTRY_FILTERS[only], whole.entries))
    earlier = matching[:cursor]
    page = replace(whole, entries=earlier[-limit:], by_agent={}, by_model={}, by_branch={})
    return reply({**shape(page), "matching": len(matching), "cursor": max(len(earlier) - limit, 0) or None})


@routes.get("/request/outline", responses=gives(Object))
def request_outline(
    store: Tenant,
    request: RequestId,
    limit: Limit = 100,
    cursor: Annotated[int | None, Query(ge=0, description="The first message's index. Default: the last page.")] = None,
    clip: Clip = 2000,
) -> Response:
    """What the model saw: the request's head, a page of its messages and its reply, in one form on every wire."""
    return reply(requests.request_outline(store, request, limit=limit, cursor=cursor, clip=clip))
