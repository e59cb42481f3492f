"""`Idempotency-Key`: a write runs once, and a repeat of it gets the first answer from any worker."""

from collections.abc import Callable
from dataclasses import dataclass
from hashlib import sha256
from typing import Annotated

from fastapi import Depends, Header, Request, Response

from turnstore_projections.jsonio import dumps_unlimited
from turnstore_projections.validation import check_name

from .. import Branch, Conflict, Erased, Store, StoreUnavailable, TurnstoreError
from ..frontends import EarlierCall, keyed_answers
from ..serialise import shape
from .replies import as_json

ABANDONED = 60  # seconds after which a write that never answered has died with its worker


@dataclass(frozen=True)
class WriteCall:
    """One call that writes."""

    store: Store
    key: str | None
    address: str
    body: bytes

    @property
    def name(self) -> str | None:
        """What the key stands for in the log: a retry key, or the id of a new branch."""
        return None if self.key is None else self._digest("name").hex()[:32]

    def reply(self, act: Callable[[], object], branch: str = "", *, repeatable: bool = False) -> Response:
        return as_json(self.run(lambda: dumps_unlimited(shape(act())), branch, repeatable=repeatable))

    def open(self, id: str | None, act: Callable[[], Branch]) -> Branch:
        """For an act that may create the conversation `id`. A repeat after its erasure must not make it again.

        The stored answer quotes nothing, since an erasure may come before the key is tied to the new conversation.
        """
        if self.key is None or id is None:
            return act()

        def opened() -> bytes:
            act()
            return b"opened"

        self.run(opened, id, repeatable=True)
        return self.store.branch(id)

    def run(self, act: Callable[[], bytes], branch: str = "", *, repeatable: bool = False) -> bytes:
        """An answer that quotes a `branch` is erased with it. A `repeatable` act is safe to run again if in doubt."""
        if self.key is None:
            return act()
        answers, key = keyed_answers(self.store), self._digest("key")
        fingerprint = answers.digest(self._digest(self.address) + self.body)
        if key[0] < 4:  # now and then
            answers.expire()
        earlier = answers.claim(key, fingerprint, branch and check_name(branch, "id"))
        if earlier and (answer := _answer(earlier, fingerprint, repeatable)):
            return answer
        try:
            answer = act()
        except TurnstoreError as error:
            if repeatable or not isinstance(error, StoreUnavailable):
                answers.release(key)
            raise
        answers.settle(key, answer, branch)
        return answer

    def _digest(self, purpose: str) -> bytes:
        return sha256(f"{self.store.tenant_name}\n{self.key}\n{purpose}".encode()).digest()


def _answer(earlier: EarlierCall, fingerprint: bytes, repeatable: bool) -> bytes | None:
    if earlier.answer == b"":
        raise Erased("This key was used, and its answer has since been erased.", "Read the branch, or use a new key.")
    if earlier.fingerprint != fingerprint:
        raise Conflict("This Idempotency-Key was used for another call.", "Use a new key for each call.")
    if earlier.answer is None and earlier.age < ABANDONED:
        raise Conflict("The first call with this Idempotency-Key has not finished.", "Try again shortly.")
    if earlier.answer is None and not repeatable:
        raise Conflict(
            "The first call with this Idempotency-Key never answered.", "Read the branch to see if it wrote."
        )
    return earlier.answer


async def _write(
    request: Request,
    idempotency_key: Annotated[
        str | None, Header(min_length=1, max_length=256, description="Makes the call safe to repeat for a day.")
    ] = None,
) -> WriteCall:
    route = request.scope["path"].rpartition("/v1/")[2]
    address = f"{request.method} {route} {sorted(request.query_params.multi_items())}"
    return WriteCall(request.scope["turnstore"][0], idempotency_key, address, await request.body())


Idempotent = Annotated[WriteCall, Depends(_write)]
