"""A turn over several calls, each of which may reach another worker."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from fastapi import Depends, Header, Query, Response

from turnstore_projections.jsonio import Json, Object, dumps_unlimited

from .. import Interrupted, Turn
from ..frontends import TurnOpening, enter, has_first_request, request_named
from ..serialise import shape
from . import schemas
from .idempotency import Idempotent, WriteCall
from .replies import as_json, exact_bytes
from .routing import BranchId, Writes, gives, raw_body, router
from .schemas import profile_from

HOLD, MODEL_HOLD = 60, 600  # seconds: after most steps, and while the model answers

routes = router(Writes, "turns")

Token = Annotated[str, Header(alias="Turnstore-Turn", description="The turn's token.", examples=["5be1c0de5be1c0de5b"])]
Answered = Annotated[str | None, Query(description="The request's id. With it, a late response is still logged.")]
Closing = Annotated[bool, Query(description="Whether a final reply also closes the turn, in the same commit.")]
Hold = Annotated[
    float | None,
    Query(ge=0, le=3600, description=f"Seconds to keep the turn alive. Default: {HOLD}; {MODEL_HOLD} after a request."),
]


@dataclass(frozen=True)
class TurnStep:
    """One call in a turn. This worker then keeps the turn alive for a while, though any worker can carry it on."""

    write: WriteCall
    branch: str
    hold: float | None

    @contextmanager
    def keeping(self, turn: Turn, default: float = HOLD) -> Iterator[Turn]:
        try:
            yield turn
        finally:
            turn.detach(keep=default if self.hold is None else self.hold)

    def enter(self, body: schemas.TurnIn, options: Object | None = None) -> Turn:
        """With `options`, the first request is stored too."""
        key = self.write.name if body.key is None else body.key
        opening = TurnOpening(body.input, body.context, profile_from(body.profile), key, body.actor, body.interrupt)
        branch = self.write.store.branch(self.branch, profile_from(body.standing))
        return enter(branch, opening, None if options is None else lambda _: (options, None))

    def rejoin(self, token: str) -> Turn:
        return self.write.store.branch(self.branch).rejoin(token)

    def standing(self, turn: Turn, act: Callable[[Turn], object] = lambda turn: None) -> Json:
        """Does something in the turn, and gives how the turn then stands."""
        with self.keeping(turn):
            act(turn)
            return shape(turn)

    def reply(self, token: str, act: Callable[[Turn], object]) -> Response:
        return self.write.reply(lambda: self.standing(self.rejoin(token), act), self.branch)


async def _step(write: Idempotent, branch: BranchId, hold: Hold = None) -> TurnStep:
    return TurnStep(write, branch, hold)


Stepping = Annotated[TurnStep, Depends(_step)]


@routes.post("/turn", responses=gives(Turn))
def start_turn(step: Stepping, body: schemas.TurnIn) -> Response:
    """Takes the branch and stores the input. With no input, it continues from the history as it is."""
    return step.write.reply(lambda: step.standing(step.enter(body)), step.branch, repeatable=True)


@routes.post("/turn/ask", status_code=201, responses=gives(Turn))
def ask(step: Stepping, body: schemas.AskIn) -> Response:
    """Starts a turn and records its first request, in one commit. A 201 is that request, as from `turn/request`, with
    the token in `Turnstore-Turn`. A 200 is the turn: its key has a final reply already, or calls are open."""
    issued = []

    def start() -> bytes:
        with step.keeping(step.enter(body, body.options), MODEL_HOLD) as turn:
            if not has_first_request(turn):
                return dumps_unlimited(shape(turn))
            issued.append(turn.issue(body.options))
        return f"{turn.token} {issued[0].id}".encode()

    if (answer := step.write.run(start, step.branch, repeatable=True)).startswith(b"{"):
        return as_json(answer)
    token, _, id = answer.decode().partition(" ")
    response = exact_bytes(issued[0] if issued else step.write.store.replay(id))
    response.status_code, response.headers["Turnstore-Turn"] = 201, token
    return response


@routes.post("/turn/resume", responses=gives(Turn))
def resume_turn(step: Stepping, body: schemas.ResumeIn | None = None) -> Response:
    """Takes up the suspended turn or an abandoned one, with its calls open. Of several callers, one wins."""
    store, given = step.write.store, dict(body or ())
    return step.write.reply(lambda: step.standing(store.branch(step.branch).resume(**given)), step.branch)


@routes.post("/turn/request")
def next_request(step: Stepping, token: Token, body: schemas.RequestIn | None = None) -> Response:
    """Records the next request, and answers with its exact bytes. Post them to the provider's `Turnstore-Path`."""
    issued = []

    def issue() -> bytes:  # only the id is kept for a repeat, since the log can rebuild the bytes
        with step.keeping(step.rejoin(token), MODEL_HOLD) as turn:
            issued.append(turn.issue(body.options if body else {}))
        return issued[0].id.encode()

    id = step.write.run(issue).decode()
    return exact_bytes(issued[0] if issued else step.write.store.replay(id))


_RESPONSE = {"role": "assistant", "content": [{"type": "text", "text": "It has shipped."}], "stop_reason": "end_turn"}


@routes.post("/turn/response", responses=gives(Turn), openapi_extra=raw_body("application/json", _RESPONSE))
def record_response(step: Stepping, token: Token, request: Answered = None, close: Closing = False) -> Response:
    """Stores the provider's response to the latest request. Post its bytes as they came, a stream's too."""
    store = partial(Turn.record, response=step.write.body, close=close)
    if request is None:
        return step.reply(token, store)

    def record() -> Json:
        branch = step.write.store.branch(step.branch)
        return step.standing(branch.rejoin(token, request_named(step.write.store, request)), store)

    return step.write.reply(record, step.branch)


@routes.post("/turn/result", responses=gives(Turn))
def tool_result(step: Stepping, token: Token, body: schemas.ResultIn) -> Response:
    """Answers an open tool call with text, any JSON value, or the wire's own blocks."""
    return step.reply(token, lambda turn: turn.tool_result(body.call_id, body.content, body.is_error))


@routes.post("/turn/failure", responses=gives(Turn))
def record_failure(step: Stepping, token: Token, body: schemas.FailureIn) -> Response:
    """Records that the latest request failed. The turn keeps its input, and may send again."""
    return step.reply(token, lambda turn: turn.fail(body.error, body.response))


@routes.post("/turn/append", responses=gives(Turn))
def append_in_turn(step: Stepping, token: Token, body: schemas.MessagesIn) -> Response:
    """Adds messages within the turn."""
    return step.reply(token, lambda turn: turn.append(*body.messages, state=body.state, repair=body.repair))


@routes.post("/turn/renew", responses=gives(Turn))
def renew_turn(step: Stepping, token: Token) -> Response:
    """Keeps the turn alive for another `hold` seconds. It fails with `Interrupted` once the turn is stopped."""
    return step.reply(token, lambda turn: None)


@routes.post("/turn/suspend")
def suspend_turn(step: Stepping, token: Token) -> Response:
    """Leaves the turn with its calls open, for an approval. The branch stays taken, with no expiry."""
    return step.write.reply(lambda: step.rejoin(token).suspend())


@routes.post("/turn/close")
def close_turn(step: Stepping, token: Token, failed: bool = False) -> Response:
    """Releases the branch. Closing a turn that has already ended does nothing."""

    def close() -> None:
        with suppress(Interrupted):
            step.rejoin(token).close(failed=failed)

    return step.write.reply(close, repeatable=True)
