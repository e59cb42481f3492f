"""The routes that read."""

from typing import Annotated, cast

from fastapi import Query, Request, Response

from turnstore_projections.jsonio import parse
from turnstore_projections.validation import if_given

from .. import (
    Branch,
    Comparison,
    Hit,
    Ledger,
    Listing,
    Message,
    Node,
    Page,
    Profile,
    Request as Recorded,
    Sibling,
    StoreLedger,
    ToolCall,
    compare,
)
from ..frontends import ledger_named
from . import schemas
from .replies import exact_bytes, reply
from .routing import At, BranchId, Limit, Point, Reads, RequestId, Tenant, gives, router
from .schemas import Object

PAGE_BYTES = 8 * 1024 * 1024  # A page waits in memory, several times over, for as long as its reader takes.

routes = router(Reads, "reading")


@routes.get("/access")
async def access(request: Request) -> Response:
    """The caller's tenant, and whether it may only read."""
    return reply(request.scope["turnstore"][1])


@routes.get("/conversations", responses=gives(Page[Listing, str]))
def list_conversations(
    store: Tenant,
    owner: str | None = None,
    metadata: Annotated[str | None, Query(description="A JSON object.", examples=['{"plan": "pro"}'])] = None,
    agent: str | None = None,
    model: str | None = None,
    since: schemas.Moment | None = None,
    until: schemas.Moment | None = None,
    named: Annotated[str | None, Query(description="Part of an id or a title.")] = None,
    active_since: schemas.Moment | None = None,
    active_until: schemas.Moment | None = None,
    limit: Limit = 50,
    cursor: str | None = None,
) -> Response:
    """The conversations that match every filter, latest activity first."""
    wanted = None if metadata is None else parse(metadata, "metadata")
    page = store.conversations(
        owner=if_given(owner),
        metadata=wanted,
        agent=agent,
        model=model,
        since=since,
        until=until,
        named=named,
        active_since=active_since,
        active_until=active_until,
        limit=limit,
        cursor=cursor,
    )
    return reply(page)


@routes.get("/search", responses=gives(Page[Hit, str]))
def search(
    store: Tenant,
    q: Annotated[str, Query(examples=["late order"])],
    owner: str | None = None,
    conversation: str | None = None,
    limit: Limit = 20,
    cursor: str | None = None,
) -> Response:
    """The messages that hold every word, newest first. `matches` count Unicode code points."""
    return reply(store.search(q, owner=if_given(owner), conversation=conversation, limit=limit, cursor=cursor))


@routes.get("/ledger", responses=gives(StoreLedger))
def store_ledger(
    store: Tenant,
    since: schemas.Moment | None = None,
    until: schemas.Moment | None = None,
    owner: str | None = None,
    by: Annotated[str, Query(description="day, owner, agent, model, cause, or the name of a label.")] = "day",
) -> Response:
    """What all requests did with the prompt cache, and the patterns that wasted most."""
    return reply(store.ledger(since=since, until=until, owner=if_given(owner), by=by))


@routes.get("/branch", responses=gives(Branch))
def get_branch(store: Tenant, branch: BranchId, owner: str | None = None) -> Response:
    """Where a branch stands. With `owner`, another owner's is not found."""
    return reply(store.branch(branch, owner=if_given(owner)))


@routes.get("/branch/profile")
def profile(store: Tenant, branch: BranchId) -> Response:
    """The open turn's profile, or else the standing one."""
    return reply(store.branch(branch).profile)


@routes.get("/branch/tree", responses=gives(list[Node]))
def tree(store: Tenant, branch: BranchId) -> Response:
    """Every branch of its conversation, each before its forks."""
    return reply(list(store.tree(branch)))


@routes.get("/branch/transcript", responses=gives(Page[Message, int]))
def transcript(
    store: Tenant,
    branch: BranchId,
    limit: Limit = 100,
    cursor: int | None = None,
    reverse: bool = False,
) -> Response:
    """What a person saw. A page starts past the point `cursor`."""
    return reply(store.branch(branch).transcript(limit=limit, cursor=cursor, reverse=reverse, max_bytes=PAGE_BYTES))


@routes.get("/branch/message", responses=gives(Message))
def message(store: Tenant, branch: BranchId, point: Point) -> Response:
    """The message at a point, even if it has been compacted or rewound."""
    return reply(store.branch(branch).message(point))


@routes.get("/branch/siblings", responses=gives(list[Sibling]))
def siblings(store: Tenant, branch: BranchId, point: Annotated[int, Query(examples=[4])]) -> Response:
    """The versions of a message that edits and regenerations made, oldest first."""
    return reply(store.branch(branch).siblings(point))


@routes.get("/branch/siblings/all", responses=gives(dict[str, list[Sibling]]))
def all_siblings(store: Tenant, branch: BranchId) -> Response:
    """The versions of each message in the transcript that has several, by its point."""
    return reply({str(point): versions for point, versions in store.branch(branch).all_siblings().items()})


@routes.get("/branch/messages", responses=gives(list[Message]))
def messages(store: Tenant, branch: BranchId, at: At = None) -> Response:
    """What the model sees at a point."""
    return reply(store.branch(branch).messages(at))


@routes.get("/branch/events", responses=gives(Page[Object, int]))
def events(
    store: Tenant,
    branch: BranchId,
    limit: Limit = 100,
    cursor: int | None = None,
    reverse: bool = False,
    inherited: bool = False,
) -> Response:
    """The branch's own events, or with `inherited` all from the conversation's first."""
    return reply(
        store.branch(branch).events(
            limit=limit, cursor=cursor, reverse=reverse, inherited=inherited, max_bytes=PAGE_BYTES
        )
    )


@routes.get("/branch/requests", responses=gives(Page[Recorded, int]))
def requests(
    store: Tenant,
    branch: BranchId,
    limit: Limit = 100,
    cursor: int | None = None,
    reverse: bool = False,
    inherited: bool = False,
) -> Response:
    """The requests made on the branch, or with `inherited` those before its fork too."""
    return reply(store.branch(branch).requests(limit=limit, cursor=cursor, reverse=reverse, inherited=inherited))


@routes.get("/branch/payload")
def payload(store: Tenant, branch: BranchId, at: At = None) -> Response:
    """The exact request body for a point. It records nothing."""
    return exact_bytes(store.branch(branch).payload(at))


@routes.get("/branch/state", responses=gives(Object))
def state(store: Tenant, branch: BranchId, prefix: str = "", at: At = None) -> Response:
    """The named values that travel with the branch."""
    return reply(store.branch(branch).states(prefix, at))


@routes.get("/branch/queued", responses=gives(list[Message]))
def queued(store: Tenant, branch: BranchId) -> Response:
    """The queued input that has yet to enter the history."""
    return reply(store.branch(branch).queued)


@routes.get("/branch/calls", responses=gives(list[ToolCall]))
def open_calls(store: Tenant, branch: BranchId) -> Response:
    """The tool calls that still need a result."""
    return reply(store.branch(branch).open_calls)


@routes.get("/branch/ledger", responses=gives(Ledger))
def ledger(store: Tenant, branch: BranchId, forks: bool = False) -> Response:
    """What each request of the branch, or with `forks` of its conversation, did with the prompt cache."""
    return reply(ledger_named(store, branch, forks))


@routes.get("/request")
def get_request(store: Tenant, request: RequestId) -> Response:
    """A recorded request: how it was addressed, and what came of it."""
    found = store.replay(request)
    return reply({"request": found, "payload": found.payload, "reply": found.reply, "response": found.response})


@routes.get("/request/body")
def replay(store: Tenant, request: RequestId) -> Response:
    """The exact bytes that were sent, rebuilt from the log and checked against their SHA-256."""
    return exact_bytes(store.replay(request))


@routes.post("/request/body")
def replay_as(store: Tenant, request: RequestId, body: schemas.ReplayIn) -> Response:
    """The body that the request would have had under another profile, with its own options. It records nothing."""
    profile = cast(Profile, schemas.profile_from(body.profile))
    return exact_bytes(store.replay_as(request, profile, **body.options))


@routes.get("/diff", responses=gives(Comparison))
def diff(store: Tenant, earlier: RequestId, later: RequestId) -> Response:
    """Whether the later request extends the earlier, or where they first part."""
    return reply(compare(store.replay(earlier), store.replay(later)))
