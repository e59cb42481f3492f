"""The routes that prove, move and destroy conversations."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from io import BytesIO
from typing import IO, Annotated, Literal

from fastapi import Query, Response
from fastapi.responses import StreamingResponse

from turnstore_projections.validation import if_given

from .. import CorruptLog, InvalidInput, Receipt, Report
from ..frontends import redaction, spool
from ..serialise import picked
from . import schemas
from .idempotency import Idempotent
from .replies import as_json, reply
from .routing import BranchId, Raw, Reads, Tenant, Writes, gives, raw_body, router

reads, writes = router(Reads, "audit"), router(Writes, "audit")

Conversations = Annotated[tuple[str, ...], Query(description="May be repeated. Default: all the tenant's.")]


class BundleResponse(StreamingResponse):
    media_type = "application/x-ndjson"


@reads.get("/verify", responses=gives(Report))
def verify(store: Tenant, conversation: Conversations = ()) -> Response:
    """Checks every chain, fork link and request."""
    return reply(store.verify(*conversation))


_SEAL = {"turnstore": "seal", "format": 1, "time": "2027-01-01T00:00:00Z", "heads": []}


@reads.post("/verify", responses=gives(Report), openapi_extra=raw_body("application/json", _SEAL))
def verify_against_seal(store: Tenant, seal: Raw, conversation: Conversations = ()) -> Response:
    """With a seal as the body, it also catches a rewritten chain, a cut tail and a missing branch."""
    return reply(store.verify(*conversation, seal=seal))


@reads.get("/seal")
def seal(store: Tenant) -> Response:
    """Every branch's head, to keep outside the database."""
    return as_json(store.seal().dumps())


@reads.get("/export", response_class=BundleResponse)
def export(
    store: Tenant,
    conversation: Annotated[tuple[str, ...], Query(description="Only this one. May be repeated.")] = (),
    owner: Annotated[str | None, Query(description="Only this owner's.")] = None,
    everything: Annotated[bool, Query(alias="all", description="All the tenant's.")] = False,
    format: Literal["bundle", "messages"] = "bundle",
) -> BundleResponse:
    """A bundle, or readable transcripts. It is whole before its first byte is sent, so a failure has a status."""
    # HTTP clients leave an empty list or a None out of a query, so the whole tenant must be asked for by name.
    if everything == (bool(conversation) or owner is not None):
        raise InvalidInput("An export needs one selection.", "Give `conversation` or `owner`, or else `all=true`.")
    file = spool()
    try:
        store.export(file, ids=conversation or ..., owner=if_given(owner), format=format)
    except BaseException:
        file.close()
        raise
    return BundleResponse(_chunks(file), headers={"Content-Length": str(file.tell())})


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        while chunk := file.read(1 << 20):
            yield chunk


@writes.post("/restore", openapi_extra=raw_body("application/octet-stream", "The bytes of an export."))
def restore(write: Idempotent) -> Response:
    """Loads a bundle, all or nothing."""
    try:
        return write.reply(lambda: write.store.restore(BytesIO(write.body)), repeatable=True)
    except CorruptLog as error:  # the caller's bundle, and so no fault of the server's
        raise InvalidInput(error.cause, error.remedy) from error


@writes.post("/erase", responses=gives(Receipt))
def erase(write: Idempotent, body: schemas.EraseIn) -> Response:
    """Destroys a conversation, or all that have this `owner`, or no activity since `before`, or both."""
    return _answer(write, lambda: write.store.erase(**body.model_dump(exclude_unset=True)))


def _answer(write: Idempotent, erasure: Callable[[], Receipt]) -> Response:
    """The copy of a receipt that is kept for a retry has no ids, since they must not outlast the erasure."""
    receipts: list[Receipt] = []

    def act() -> Receipt:
        receipts.append(erasure())
        return replace(receipts[0], conversations=[], branches=[], records=[])

    kept = write.reply(act, repeatable=True)
    return reply(receipts[0]) if receipts else kept


@writes.post("/branch/delete", responses=gives(Receipt))
def delete(write: Idempotent, branch: BranchId, body: schemas.DeleteIn | None = None) -> Response:
    """Removes a branch, and destroys all of it that no surviving fork inherits."""
    return _answer(write, lambda: write.store.branch(branch).delete(**dict(body or {})))


@writes.post("/branch/redact")
def redact(write: Idempotent, branch: BranchId, body: schemas.RedactIn) -> Response:
    """Destroys one message on every branch. The answer says where the summaries and repeats that stay are."""

    def act() -> object:
        receipt = redaction(write.store.branch(branch), body.point, body.reason, False)
        return {
            "summaries": [picked(summary, ("branch", "point")) for summary in receipt.summaries],
            "repeats": [picked(repeat, ("branch", "point")) for repeat in receipt.repeats],
        }

    return write.reply(act, repeatable=True)


@writes.post("/rebuild")
def rebuild(write: Idempotent) -> Response:
    """Makes the tenant's catalogue and search index again from the log."""
    return write.reply(write.store.rebuild, repeatable=True)
