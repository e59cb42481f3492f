"""Draws up a ledger from a conversation's events."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Protocol

from ..history.message import to_datetime
from ..wires.neutral import Usage
from .breaks import break_of
from .charges import Charge, charges_of
from .prefixes import BranchEvents, Seen, Walk
from .report import Break, Entry, Ledger
from .statuses import EarlierRequest, Verdict, judge

Money = tuple[float | None, float | None, float | None, float | None]


class Pricing(Protocol):
    """The source of prices. Its `notes` say why any is missing."""

    notes: list[str]

    def tariff(self, charge: Charge, time: datetime) -> Callable[[Usage], float] | None:
        """Returns a function that prices the charge's usage, or the same tokens cached otherwise."""


def build_ledger(
    conversation: str, streams: Sequence[BranchEvents], shown: Callable[[str], bool], pricing: Pricing
) -> Ledger:
    """Every branch's requests bear on the cache. Only those of the branches that are `shown` get entries."""
    walk, requests = Walk(streams), []
    deleted = {stream.id for stream in streams if stream.deleted}
    for request in walk:
        if not (request.event.erased and request.event.branch in deleted):
            request.broke = break_of(request, walk.line) if shown(request.event.branch) else None
        requests.append(request)
    # A deleted branch's request stays on the bill if its token counts were kept.
    requests = [r for r in requests if r.usage or not (r.event.erased and r.event.branch in deleted)]
    cache, entries = _ProviderCache(), []
    for request in sorted(requests, key=lambda request: request.order):
        if shown(request.event.branch):
            entries.append(_entry(request, cache, pricing))
        cache.add(request)
    return Ledger.of(conversation, entries, pricing.notes)


class _ProviderCache:
    """The requests that reached the provider so far."""

    def __init__(self) -> None:
        self._by_id: dict[str, Seen] = {}
        self._by_head: dict[int, list[Seen]] = {}
        self._ends: dict[int, dict[int, Seen]] = {}  # by head, then by the hash of all its messages

    def add(self, request: Seen) -> None:
        self._by_id[request.id] = request
        if not request.failed:
            self._by_head.setdefault(request.head.key, []).append(request)
            ends = self._ends.setdefault(request.head.key, {})
            for part in filter(None, (request.before_context(), request)):
                if part.usage or part.hashes[part.length] not in ends:
                    ends[part.hashes[part.length]] = part

    def extended_by(self, request: Seen) -> EarlierRequest | None:
        ends = self._ends.get(request.head.key)
        for length in range(request.length, 0, -1) if ends else ():
            if ends and (earlier := ends.get(request.hashes[length])):
                return self._since(earlier, request)
        return None

    def broken_by(self, request: Seen) -> tuple[Break | None, EarlierRequest | None]:
        """Finds the request's own break, or that of the failed attempts before it, which it is the first to pay for."""
        attempt = request
        while not attempt.broke and attempt.previous and attempt.previous.failed:
            attempt = attempt.previous
        earlier = self._by_id.get(attempt.broke.request) if attempt.broke else None
        while earlier and earlier.failed:  # it cached nothing, so what is lost is what it extended
            earlier = earlier.previous if earlier.previous and earlier.extends(earlier.previous) else None
        return attempt.broke, self._since(earlier, request) if earlier else None

    def _since(self, earlier: Seen, request: Seen) -> EarlierRequest:
        users = reversed(self._by_head.get(earlier.head.key, ()))
        latest = next((user for user in users if user.holds(earlier)), earlier)
        return EarlierRequest(earlier, (request.order - latest.order) / 1e6)


def _entry(request: Seen, cache: _ProviderCache, pricing: Pricing) -> Entry:
    extended = cache.extended_by(request)
    verdict = judge(request, extended, *cache.broken_by(request))
    event, profile, shared = request.event, request.profile, extended.request if extended else None
    cost, saved, wasted, forgone = _money(request, verdict, pricing)
    return Entry(
        request=request.id,
        branch=event.branch,
        point=event.point,
        time=to_datetime(event.time),
        agent=profile.name,
        wire=profile.wire,
        model=profile.model,
        status=verdict.status,
        reason=verdict.reason,
        usage=request.usage,
        extends=shared.id if shared else None,
        shared_messages=shared.length if shared else 0,
        shared_bytes=len(shared.profile.head) + len(shared.profile.tail) + shared.event.size if shared else 0,
        new_messages=request.length - (shared.length if shared else 0),
        idle=extended.idle if extended else None,
        broke=request.broke,
        wasted_tokens=verdict.wasted,
        forgone_tokens=verdict.forgone,
        cost=cost,
        saved=saved,
        wasted=wasted,
        forgone=forgone,
    )


def _money(request: Seen, verdict: Verdict, pricing: Pricing) -> Money:
    """What the request cost, saved, wasted and forwent. All are unknown if any of its models has no price."""
    charges = charges_of(request, request.usage) if request.usage else []
    time = to_datetime(request.event.time)
    priced = [(charge.usage, price) for charge in charges if (price := pricing.tariff(charge, time))]
    if not priced or len(priced) < len(charges):
        return None, None, None, None
    costs = [price(usage) for usage, price in priced]
    saved = sum(
        price(Usage(usage.total_input, 0, 0, usage.output)) - cost
        for (usage, price), cost in zip(priced, costs, strict=True)
        if usage.cache_read or usage.cache_write
    )
    usage, price = priced[0]

    def above_reading(tokens: int) -> float:
        written = max(usage.cache_write - tokens, 0)
        read = min(usage.cache_read + tokens, usage.total_input)
        better = Usage(usage.total_input - read - written, read, written, usage.output)
        return round(costs[0] - price(better), 10) if tokens else 0.0

    return sum(costs), round(float(saved), 10), above_reading(verdict.wasted), above_reading(verdict.forgone)
