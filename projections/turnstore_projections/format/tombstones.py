"""What is left of a conversation once it has been erased, as docs/format.md specifies it."""

from hashlib import sha256
from typing import Literal, NamedTuple

import orjson

from ..errors import CorruptLog


def name_of(tenant: str, id: str) -> bytes:
    """The digest that stands for a branch's id where the id itself must not outlast erasure."""
    return sha256(f"{tenant}\n{id}".encode()).digest()


class BuriedBranch(NamedTuple):
    """Where a branch ended. Its `name` is `name_of` its id. Both that and its hash are in hex."""

    name: str
    life: int
    head: int
    hash: str


class DaySpent(NamedTuple):
    """The tokens that one model was billed for on one day, by UTC."""

    day: str
    wire: str
    model: str
    provider: str  # It is empty where the profile declared none.
    requests: int  # So many responses were billed.
    input: int
    cache_read: int
    cache_write: int
    output: int


class TombstoneRecord(NamedTuple):
    """A tombstone as it is stored. It holds no id, owner or content."""

    tenant: str
    time: int
    action: Literal["erase", "delete"]
    reason: str | None
    origin: str  # The digest of its first event's envelope tells it from another store's conversation with its id.
    branches: list[BuriedBranch]  # The root comes first.
    events: int
    messages: int
    requests: int
    spent: list[DaySpent]

    @property
    def status(self) -> Literal["erased", "deleted"]:
        return "erased" if self.action == "erase" else "deleted"

    @property
    def root(self) -> BuriedBranch:
        return self.branches[0]

    @property
    def checksum(self) -> str:
        return self.packed()[:64].decode()

    def packed(self) -> bytes:
        """The SHA-256 of its JSON in hex, and then that JSON."""
        data = orjson.dumps(self, default=list)
        return sha256(data).hexdigest().encode() + data

    @classmethod
    def unpacked(cls, packed: bytes) -> "TombstoneRecord":
        try:
            record = cls(*orjson.loads(packed[64:]))
            record = record._replace(
                branches=[BuriedBranch(*branch) for branch in record.branches],
                spent=[DaySpent(*day) for day in record.spent],
            )
            if record.packed() == packed and record._is_well_formed():
                return record
        except (ValueError, TypeError):
            pass
        raise CorruptLog("A tombstone is damaged.")

    def _is_well_formed(self) -> bool:
        """A checksum vouches for no field's type."""
        counts = [self.time, self.events, self.messages, self.requests]
        counts += [count for branch in self.branches for count in (branch.life, branch.head)]
        counts += [count for day in self.spent for count in day[4:]]
        texts = [self.tenant, self.reason or "", self.origin, *(text for day in self.spent for text in day[:4])]
        return (
            self.action in ("erase", "delete")
            and 0 <= self.time < 2**57
            and all(type(count) is int and 0 <= count < 2**63 for count in counts)
            and all(type(text) is str for text in texts)
            and {len(bytes.fromhex(branch.name)) for branch in self.branches} == {32}
            and all(type(branch.hash) is str for branch in self.branches)
        )
