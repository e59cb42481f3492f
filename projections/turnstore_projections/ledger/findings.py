"""The ledger of many conversations as users read it: totals, groups, and findings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from ..history.message import to_datetime
from .lines import Kind
from .patterns import PATTERNS
from .report import Counts, Totals
from .scopes import without_times_and_ids
from .summaries import KindTotal, Occurrence


class Example(NamedTuple):
    """A request's id, that of the request that shows what it changed, and the words in which they first differ."""

    request: str | None = None
    compared_with: str | None = None
    earlier: str = ""
    later: str = ""


@dataclass(frozen=True, slots=True)
class Finding:
    """One pattern of waste, in one agent. `began`, `labels` and the example are of its first request in the period."""

    pattern: str
    title: str
    remedy: str
    cause: str | None
    agent: str | None
    requests: int
    wasted: float | None
    wasted_tokens: int
    longer_life: float | None  # for an expiry, what the longer life would have saved after paying for itself
    began: datetime
    last: datetime
    labels: dict[str, str]
    example: str | None
    compared_with: str | None
    earlier: str
    later: str


class Group(NamedTuple):
    """`name` is None for the requests that have no such owner, label or cause."""

    name: str | None
    totals: Totals


@dataclass(frozen=True, slots=True)
class StoreLedger:
    """Days come oldest first, other groups dearest first, and findings with the most waste first."""

    by: str
    since: datetime | None
    until: datetime | None
    totals: Totals
    groups: list[Group] = field(repr=False)
    findings: list[Finding] = field(repr=False)
    labels: list[str]  # the names of the labels that the period's requests bear
    notes: list[str]


def name_in(total: KindTotal, by: str) -> str | None:
    """The group of a total, which must lie within one day."""
    if by == "day":
        return to_datetime(total.last).date().isoformat()
    kind = Kind.unpacked(total.kind)
    return getattr(kind, by) if by in ("agent", "model", "cause") else kind.labels.get(by)


def grouped(named: Iterable[tuple[str | None, Sequence[float]]], by: str) -> list[Group]:
    members: dict[str | None, list[Sequence[float]]] = {}
    for name, counts in named:
        members.setdefault(name, []).append(counts)
    groups = [Group(name, Totals.of(Counts.summed(counts))) for name, counts in members.items()]
    groups.sort(key=lambda group: group.name or "")
    return groups if by == "day" else sorted(groups, key=lambda g: (-(g.totals.cost or 0), -sum(g.totals.usage)))


def findings_in(totals: Sequence[KindTotal], example_of: Callable[[Occurrence], Example]) -> list[Finding]:
    members: dict[tuple[object, ...], list[KindTotal]] = {}
    for total in totals:
        if (kind := Kind.unpacked(total.kind)).pattern:
            # An agent whose name holds a version is still one agent, and each setting has a finding of its own.
            agent = without_times_and_ids((kind.agent or "").encode())
            setting = kind.cause if kind.pattern == "setting_changed" else None
            members.setdefault((kind.pattern, agent, setting), []).append(total)
    findings = [_finding(group, totals, example_of) for group in members.values()]
    return sorted(findings, key=lambda f: (-(f.wasted or 0), -f.wasted_tokens, -f.requests, f.began))


def _finding(
    group: list[KindTotal], totals: Sequence[KindTotal], example_of: Callable[[Occurrence], Example]
) -> Finding:
    first = min(group, key=lambda total: total.first[0])
    kind, counts = Kind.unpacked(first.kind), Counts.summed([total.counts for total in group])
    pattern, example = str(kind.pattern), example_of(Occurrence(*first.first))
    expired = pattern == "expired"
    return Finding(
        pattern=pattern,
        title=PATTERNS[pattern].title,
        remedy=PATTERNS[pattern].remedy,
        cause=kind.cause,
        agent=kind.agent,
        requests=counts.requests,
        wasted=counts.money(counts.lapsed if expired else counts.wasted),
        wasted_tokens=counts.lapsed_tokens if expired else counts.wasted_tokens,
        longer_life=_longer_life(group, totals) if expired else None,
        began=to_datetime(first.first[0]),
        last=to_datetime(max(total.last for total in group)),
        labels=dict(kind.labels),
        example=example.request,
        compared_with=example.compared_with,
        earlier=example.earlier,
        later=example.later,
    )


def _longer_life(expired: list[KindTotal], totals: Sequence[KindTotal]) -> float | None:
    """A longer life is paid for on every write of the same agent, model and labels, whether or not a pause follows."""

    def sender(packed: str) -> str:
        return Kind(*Kind.unpacked(packed)[:3]).packed()

    senders = {sender(kind) for kind in {total.kind for total in expired}}
    kinds = {kind for kind in {total.kind for total in totals} if sender(kind) in senders}
    counts = Counts.summed([total.counts for total in totals if total.kind in kinds])
    return counts.money(counts.longer_life)
