"""The routes that write outside a turn."""

from fastapi import Response

from turnstore_projections.validation import if_given

from .. import Branch, Message
from . import schemas
from .idempotency import Idempotent
from .replies import reply
from .routing import BranchId, Writes, gives, router
from .schemas import profile_from

routes = router(Writes, "writing")


@routes.post("/conversations", responses=gives(Branch))
def open_conversation(write: Idempotent, body: schemas.ConversationIn) -> Response:
    """Creates a conversation, or opens the one with this id and writes nothing."""
    id = write.name if body.id is None else body.id
    profile, owner = profile_from(body.profile), if_given(body.owner)
    return reply(write.open(id, lambda: write.store.conversation(id, profile, owner=owner, metadata=body.metadata)))


@routes.post("/branch/append", responses=gives(list[Message]))
def append(write: Idempotent, branch: BranchId, body: schemas.AppendIn) -> Response:
    """Adds messages without a model call, and sets named state: all or nothing."""
    key = write.name if body.key is None and body.messages else body.key
    return write.reply(
        lambda: write.store.branch(branch).append(
            *body.messages, key=key, state=body.state, expect=body.expect, repair=body.repair, rewind=body.rewind
        ),
        branch,
        repeatable=key is not None,
    )


@routes.post("/branch/enqueue", responses=gives(list[Message]))
def enqueue(write: Idempotent, branch: BranchId, body: schemas.EnqueueIn) -> Response:
    """Stores input beside a running turn. It enters the history before the next request, or opens the next turn."""
    return write.reply(lambda: write.store.branch(branch).enqueue(*body.input), branch)


@routes.post("/branch/fork", responses=gives(Branch))
def fork(write: Idempotent, branch: BranchId, body: schemas.ForkIn) -> Response:
    """A new branch with this one's history through `at`, up to `before`, or as it is now."""
    fields = {**dict(body), "id": write.name if body.id is None else body.id, "profile": profile_from(body.profile)}
    return write.reply(lambda: write.store.branch(branch).fork(**fields), branch, repeatable=True)


@routes.post("/branch/update", responses=gives(schemas.Object))
def update(write: Idempotent, branch: BranchId, body: schemas.UpdateIn) -> Response:
    """Merges into the branch's metadata, and gives the result. It may be called during a turn."""
    return write.reply(lambda: write.store.branch(branch).update(body.metadata), branch)


@routes.post("/branch/compact", responses=gives(Message))
def compact(write: Idempotent, branch: BranchId, body: schemas.CompactIn) -> Response:
    """Replaces the history through a point with a summary. It may be called during a turn."""
    return write.reply(lambda: write.store.branch(branch).compact(body.summary, body.through, as_of=body.as_of), branch)


@routes.post("/branch/rewind")
def rewind(write: Idempotent, branch: BranchId, body: schemas.PointIn) -> Response:
    """Returns the branch to its state at a point."""
    return write.reply(lambda: write.store.branch(branch).rewind(body.point))


@routes.post("/branch/exclude")
def exclude(write: Idempotent, branch: BranchId, body: schemas.PointIn) -> Response:
    """Keeps one message out of later requests."""
    return write.reply(lambda: write.store.branch(branch).exclude(body.point))


@routes.post("/branch/clear-results", responses=gives(list[int]))
def clear_results(write: Idempotent, branch: BranchId, body: schemas.ClearIn) -> Response:
    """Puts a placeholder in the place of old tool results, in one write. Gives their points."""
    return write.reply(lambda: write.store.branch(branch).clear_results(**dict(body)))


@routes.post("/branch/interrupt")
def interrupt(write: Idempotent, branch: BranchId) -> Response:
    """Ends the running or suspended turn, and says whether there was one."""
    return write.reply(lambda: {"interrupted": write.store.branch(branch).interrupt()})
