"""The ledger as users read it. Money is in US dollars, and None where no price is known."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from ..wires.neutral import Usage

Status = Literal["hit", "partial miss", "first write", "expired", "uncached", "avoidable miss", "unknown"]


@dataclass(frozen=True, slots=True)
class Break:
    """Why a request does not extend the earlier `request` of its branch.

    `cause` is "agent_swap", "compaction", "rewind", "exclusion", "redaction", "wire", "account", "model", "tools",
    "system", a setting's name, or "message". `earlier` and `later` show the first differing bytes in context.
    """

    cause: str
    deliberate: bool
    request: str
    point: int | None = None  # of the first message that differs
    earlier: str = ""
    later: str = ""

    @property
    def summary(self) -> str:
        what = f"the message at point {self.point}" if self.cause == "message" and self.point else self.cause
        told = self.cause in ("agent_swap", "compaction", "rewind", "exclusion", "redaction")
        return f"{what.replace('_', ' ') if told else f'{what} changed'} since {self.request}"

    def __str__(self) -> str:
        shown = f"\n  earlier: {self.earlier}\n  later:   {self.later}" if self.earlier or self.later else ""
        return f"{self.summary}.{shown}"


@dataclass(frozen=True, slots=True)
class Entry:
    """One request. It `extends` the longest earlier request, of any branch, that is a prefix of it."""

    request: str
    branch: str
    point: int
    time: datetime
    agent: str
    wire: str
    model: str
    status: Status
    reason: str
    usage: Usage | None
    extends: str | None
    shared_messages: int
    shared_bytes: int
    new_messages: int
    idle: float | None  # seconds since any request last had the shared prefix
    broke: Break | None
    wasted_tokens: int  # paid for afresh though the cache held them, through no choice of the caller's
    forgone_tokens: int  # the same, as the price of a deliberate break
    cost: float | None
    saved: float | None  # against no caching at all; below zero where a write has yet to pay off
    wasted: float | None
    forgone: float | None


@dataclass(frozen=True, slots=True)
class Totals:
    """Money sums the requests that have a price. `unpriced` counts those that have usage and no price."""

    requests: int
    statuses: dict[str, int]
    usage: Usage
    hit_rate: float  # the share of all input that was read from the cache
    accidental_breaks: int
    deliberate_breaks: int
    wasted_tokens: int
    forgone_tokens: int
    cost: float | None
    saved: float | None
    wasted: float | None
    forgone: float | None
    unpriced: int

    @classmethod
    def of(cls, entries: Sequence[Entry]) -> "Totals":
        usage = Usage(*map(sum, zip((0, 0, 0, 0), *(entry.usage for entry in entries if entry.usage), strict=True)))
        breaks = Counter(entry.broke.deliberate for entry in entries if entry.broke)
        return cls(
            len(entries),
            dict(Counter(entry.status for entry in entries)),
            usage,
            usage.cache_read / (usage.total_input or 1),
            breaks[False],
            breaks[True],
            sum(entry.wasted_tokens for entry in entries),
            sum(entry.forgone_tokens for entry in entries),
            _money(entry.cost for entry in entries),
            _money(entry.saved for entry in entries),
            _money(entry.wasted for entry in entries),
            _money(entry.forgone for entry in entries),
            sum(entry.usage is not None and entry.cost is None for entry in entries),
        )


@dataclass(frozen=True, slots=True)
class Ledger:
    """Its entries, oldest first, which it also gives as a sequence. `notes` say why any price is missing."""

    conversation: str
    entries: list[Entry] = field(repr=False)
    totals: Totals
    by_agent: dict[str, Totals] = field(repr=False)
    by_model: dict[str, Totals] = field(repr=False)
    by_branch: dict[str, Totals] = field(repr=False)
    notes: list[str]

    @classmethod
    def of(cls, conversation: str, entries: list[Entry], notes: list[str]) -> "Ledger":
        def by(key: Callable[[Entry], str]) -> dict[str, Totals]:
            groups: dict[str, list[Entry]] = {}
            for entry in entries:
                groups.setdefault(key(entry), []).append(entry)
            return {name: Totals.of(group) for name, group in groups.items()}

        groups = by(lambda entry: entry.agent), by(lambda entry: entry.model), by(lambda entry: entry.branch)
        return cls(conversation, entries, Totals.of(entries), *groups, notes)

    @property
    def breaks(self) -> list[Break]:
        return [entry.broke for entry in self.entries if entry.broke]

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Entry:
        return self.entries[index]


def _money(amounts: Iterable[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return round(sum(known), 10) if known else None
