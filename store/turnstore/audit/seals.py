"""Seals: every branch's head, kept where whoever can write to the database cannot reach."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Literal, Self

import orjson
from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from turnstore_projections.audit.verification import Problem, Report, verify_tombstone
from turnstore_projections.errors import InvalidInput
from turnstore_projections.format.codec import FORMAT
from turnstore_projections.format.conversation import BranchRecord, ConversationRows, life_of
from turnstore_projections.format.tombstones import TombstoneRecord, name_of
from turnstore_projections.history.message import to_datetime

from ..engine.context import Context
from ..engine.journal import now
from ..log import tombstones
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
    life: Annotated[int, Field(ge=0, lt=2**62)] = 0  # So many earlier conversations have had this one's id.

    @classmethod
    def of(cls, conversation: ConversationRows, branch: BranchRecord) -> Self:
        return cls(
            conversation.tenant, conversation.id, branch.id, branch.head, branch.hash.hex(), life_of(conversation)
        )


@dataclass(frozen=True, slots=True)
class SealedTombstone:
    """A tombstone never changes, so its checksum vouches for the erasure and for the tokens that it counts."""

    tenant: str
    checksum: str


@dataclass(frozen=True, slots=True)
class Seal:
    """Where every branch and tombstone stood at one time. `verify` holds a store or a bundle to it."""

    time: datetime
    heads: list[SealedHead] = field(repr=False)
    tombstones: list[SealedTombstone] = field(default_factory=list, repr=False)

    def dumps(self) -> bytes:
        """Gives the seal as JSON, with each head on a line of its own."""
        opening = orjson.dumps({"turnstore": "seal", "format": FORMAT, "time": self.time})[:-1]
        heads, buried = (b",\n".join(map(orjson.dumps, each)) for each in (self.heads, self.tombstones))
        return b'%s,"heads":[\n%s\n],"tombstones":[\n%s\n]}\n' % (opening, heads, buried)

    def save(self, target: File) -> None:
        with writing(target, "seal") as file:
            file.write(self.dumps())

    @classmethod
    def load(cls, source: "SealSource") -> "Seal":
        """Reads a seal from a file, or from what `dumps` gave."""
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
        return cls(parsed.time, parsed.heads, parsed.tombstones)


SealSource = Seal | File | bytes


class _SealFile(BaseModel, defer_build=True):
    turnstore: Literal["seal"]
    format: Literal[1, 2]
    time: AwareDatetime
    heads: list[SealedHead]
    tombstones: list[SealedTombstone] = []


def seal(context: Context, tenant: str | None) -> Seal:
    time, found = to_datetime(now()), scope(context.log, tenant).conversations
    heads = [SealedHead.of(conversation, record) for conversation in found for record in sorted(conversation.records)]
    buried = map(tombstones.record_in, tombstones.rows_of(context.database.query, tenant))
    return Seal(time, heads, [SealedTombstone(tombstone.tenant, tombstone.checksum) for tombstone in buried])


_Life = tuple[str, bytes, int]  # It is a conversation's tenant, the digest of its id, and its life.


class Expected:
    """What a seal says of the conversations that an audit covers. Each is taken out as it is met."""

    def __init__(self, source: SealSource | None, tenant: str | None, conversations: Sequence[str]) -> None:
        seal = None if source is None else Seal.load(source)
        heads, buried = (seal.heads, seal.tombstones) if seal else ([], [])
        tenants = {head.tenant for head in heads} | {tombstone.tenant for tombstone in buried}
        if tenants and tenant is not None and tenant not in tenants:
            raise InvalidInput(f"The seal has nothing of tenant {tenant!r}.", "Check the tenant and the file.")
        self._given, self._named = seal is not None, set(conversations)
        self._hashes: dict[_Life, dict[tuple[str, int], bytes]] = {}
        self._ids: dict[bytes, str] = {}
        self._tombstones = set() if conversations else {each for each in buried if tenant in (None, each.tenant)}
        self.unsealed: list[str] = []
        for head in heads:
            if tenant in (None, head.tenant) and (not conversations or head.conversation in self._named):
                self._ids[name := name_of(head.tenant, head.conversation)] = head.conversation
                hashes = self._hashes.setdefault((head.tenant, name, head.life), {})
                hashes[head.branch, head.point] = bytes.fromhex(head.hash)

    def names(self, tenant: str | None, id: str) -> bool:
        return name_of(tenant or "", id) in self._ids

    def hashes_of(self, conversation: ConversationRows) -> dict[tuple[str, int], bytes]:
        return self._hashes.get(_life(conversation), {})

    def met(self, conversation: ConversationRows) -> None:
        if self._hashes.pop(_life(conversation), None) is None and self._given:
            self.unsealed.append(conversation.id)

    def check(self, tombstone: TombstoneRecord) -> Report:
        tenant, name = tombstone.tenant, bytes.fromhex(tombstone.root.name)
        self._tombstones.discard(SealedTombstone(tenant, tombstone.checksum))
        id = self._ids.get(name) or next((id for id in self._named if name_of(tenant, id) == name), None)
        return verify_tombstone(tombstone, id, self._hashes.pop((tenant, name, tombstone.root.life), {}))

    def missing(self) -> list[Problem]:
        what = "The seal has this branch, and its whole conversation is gone."
        return [
            *(
                Problem(tenant, self._ids[name], *head, what)
                for (tenant, name, _), hashes in self._hashes.items()
                for head in hashes
            ),
            *(
                Problem(each.tenant, None, None, None, "The seal has a tombstone that is gone, or was changed.")
                for each in self._tombstones
            ),
        ]


def _life(conversation: ConversationRows) -> _Life:
    return conversation.tenant, name_of(conversation.tenant, conversation.id), life_of(conversation)
