"""Seals: every branch's head, kept where whoever can write to the database cannot reach."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal, Self

import orjson
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from turnstore_projections.audit.verification import Problem
from turnstore_projections.errors import InvalidInput
from turnstore_projections.format.codec import FORMAT
from turnstore_projections.format.conversation import BranchRecord, ConversationRows
from turnstore_projections.history.message import to_datetime

from ..engine.context import Context
from ..engine.journal import now
from .files import File, json_text, reading, writing
from .scope import scope


@dataclass(frozen=True, slots=True)
class SealedHead:
    """The hash of a branch's event at a point, which vouches for all of its history up to there."""

    tenant: str
    conversation: str
    branch: str
    point: Annotated[int, Field(ge=1, lt=2**62)]
    hash: Annotated[str, Field(pattern="^[0-9a-fA-F]{64}$")]

    @classmethod
    def of(cls, conversation: ConversationRows, branch: BranchRecord) -> Self:
        return cls(conversation.tenant, conversation.id, branch.id, branch.head, branch.hash.hex())


@dataclass(frozen=True, slots=True)
class Seal:
    time: datetime
    heads: list[SealedHead] = field(repr=False)

    def dumps(self) -> bytes:
        """As JSON, a head a line."""
        opening = orjson.dumps({"turnstore": "seal", "format": FORMAT, "time": self.time})[:-1]
        return b'%s,"heads":[\n%s\n]}\n' % (opening, b",\n".join(map(orjson.dumps, self.heads)))

    def save(self, target: File) -> None:
        with writing(target, "seal") as file:
            file.write(self.dumps())

    @classmethod
    def load(cls, source: "SealSource") -> "Seal":
        """From a file, or from what `dumps` gave."""
        if isinstance(source, Seal):
            return source
        if not isinstance(source, bytes):
            with reading(source) as file:
                source = file.read()
        try:
            parsed = _SealFile.model_validate_json(json_text(source))
        except ValidationError as error:
            first = error.errors()[0]
            cause = (
                f"This is not a seal of format {FORMAT} or earlier: {'.'.join(map(str, first['loc']))} {first['msg']}."
            )
            raise InvalidInput(cause, "Pass a file that `turnstore seal` wrote, unchanged.") from error
        return cls(parsed.time, parsed.heads)


SealSource = Seal | File | bytes


class _SealFile(BaseModel, defer_build=True):
    turnstore: Literal["seal"]
    format: Literal[1, 2]
    time: AwareDatetime
    heads: list[SealedHead]


def seal(context: Context, tenant: str | None) -> Seal:
    time, found = to_datetime(now()), scope(context.log, tenant).conversations
    return Seal(
        time, [SealedHead.of(conversation, record) for conversation in found for record in sorted(conversation.records)]
    )


class Expected:
    """What a seal says of the conversations that an audit covers. Each is taken out as it is met."""

    def __init__(self, source: SealSource | None, tenant: str | None, conversations: Sequence[str]) -> None:
        heads = [] if source is None else Seal.load(source).heads
        own = [head for head in heads if tenant in (None, head.tenant)]
        if heads and not own:
            raise InvalidInput(f"The seal has nothing of tenant {tenant!r}.", "Check the tenant and the file.")
        self._hashes: dict[tuple[str, str], dict[tuple[str, int], bytes]] = {}
        self._given = source is not None
        self.unsealed: list[str] = []
        named = set(conversations)
        for head in (head for head in own if not named or head.conversation in named):
            hashes = self._hashes.setdefault((head.tenant, head.conversation), {})
            hashes[head.branch, head.point] = bytes.fromhex(head.hash)

    def names(self, tenant: str | None, id: str) -> bool:
        return (tenant, id) in self._hashes

    def take(self, conversation: ConversationRows) -> dict[tuple[str, int], bytes]:
        if self._given and not self.names(conversation.tenant, conversation.id):
            self.unsealed.append(conversation.id)
        return self._hashes.pop((conversation.tenant, conversation.id), {})

    def missing(self) -> list[Problem]:
        what = "The seal has this branch, and its whole conversation is gone."
        return [Problem(*names, *head, what) for names, hashes in self._hashes.items() for head in hashes]
