"""Draws up a ledger from a conversation's events."""

import re
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Protocol

from ..history.message import to_datetime
from ..wires.neutral import Usage
from .breaks import break_of
from .caches import HOUR
from .prefixes import BranchEvents, Seen, Walk
from .report import Break, Entry, Ledger
from .statuses import EarlierRequest, Verdict, judge

_WRITTEN_FOR_AN_HOUR = re.compile(rb'"ephemeral_1h_input_tokens":(\d{1,12})')

Money = tuple[float | None, float | None, float | None, float | None]


class Pricing(Protocol):
    notes: list[str]

    def tariff(self, wire: str, model: str, time: datetime) -> Callable[[Usage, int], float] | None:
        """What prices a usage, given how many of its written tokens are kept for an hour."""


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
            ends, end = self._ends.setdefault(request.head.key, {}), request.hashes[request.length]
            if request.usage or end not in ends:
                ends[end] = request

    def extended_by(self, request: Seen) -> EarlierRequest | None:
        ends = self._ends.get(request.head.key)
        for length in range(request.length, 0, -1) if ends else ():
            if ends and (earlier := ends.get(request.hashes[length])):
                return self._since(earlier, request)
        return None

    def broken_by(self, request: Seen) -> tuple[Break | None, EarlierRequest | None]:
        """Its break, or that of the failed attempts before it, which it is the first to pay for."""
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
    return Entry(
        *(request.id, event.branch, event.point, to_datetime(event.time), profile.name, profile.wire, profile.model),
        *(verdict.status, verdict.reason, request.usage),
        shared.id if shared else None,
        shared.length if shared else 0,
        len(shared.profile.head) + len(shared.profile.tail) + shared.event.size if shared else 0,
        request.length - (shared.length if shared else 0),
        extended.idle if extended else None,
        request.broke,
        verdict.wasted,
        verdict.forgone,
        *_money(request, verdict, pricing),
    )


def _money(request: Seen, verdict: Verdict, pricing: Pricing) -> Money:
    """What it cost, saved, wasted and forwent."""
    usage, profile = request.usage, request.profile
    price = pricing.tariff(profile.wire, profile.model, to_datetime(request.event.time)) if usage else None
    if usage is None or price is None:
        return None, None, None, None
    reported = _WRITTEN_FOR_AN_HOUR.search(request.response) if usage.cache_write else None
    hour = int(reported[1]) if reported else usage.cache_write * (request.rules.marked and request.life >= HOUR)
    cost = price(usage, min(hour, usage.cache_write))

    def above_reading(tokens: int) -> float:
        written = max(usage.cache_write - tokens, 0)
        read = usage.cache_read + tokens
        better = Usage(usage.total_input - read - written, read, written, usage.output)
        return round(cost - price(better, min(hour, written)), 10) if tokens else 0.0

    uncached = Usage(usage.total_input, 0, 0, usage.output)
    saved = round(price(uncached, 0) - cost, 10) if uncached != usage else 0.0
    return cost, saved, above_reading(verdict.wasted), above_reading(verdict.forgone)
