"""Draws up a ledger from a conversation's events."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ..history.message import to_datetime
from .breaks import break_of, dropped_by, shared_size
from .caches import DOCUMENTED, HOUR
from .charges import charges_of, response_to, usage_of
from .money import Bill, Counterfactual, Pricing
from .prefixes import BranchEvents, Seen, UnrecordedReply, Walk
from .repeats import mark_repeats
from .report import Break, Entry, Ledger
from .statuses import EarlierRequest, Verdict, is_full_hit, judge, marker_pattern


class JudgedRequest(NamedTuple):
    request: Seen
    entry: Entry
    bill: Bill
    cause: str | None  # of its break, or of the break of the failed attempts that it pays for
    compared_with: Seen | None  # the earlier request that shows what its pattern changed


def build_ledger(
    conversation: str, streams: Sequence[BranchEvents], shown: Callable[[str], bool], pricing: Pricing
) -> Ledger:
    """Every branch's requests bear on the cache. Only those of the branches that are `shown` get entries."""
    entries = [each.entry for each in judged(requests_in(streams)[0], shown, pricing)]
    return Ledger.of(conversation, entries, pricing.notes)


def requests_in(streams: Sequence[BranchEvents]) -> tuple[list[Seen], list[UnrecordedReply]]:
    """A conversation's requests in the order that they were sent, each with its break, and its replies to none."""
    requests, unrecorded = believed(streams)
    mark_repeats(requests)
    return sorted(requests, key=lambda request: request.order), unrecorded


def believed(streams: Sequence[BranchEvents]) -> tuple[list[Seen], list[UnrecordedReply]]:
    """As `requests_in`, with ancestors first and each break taken alone. A change that cost nothing is no break."""
    found = _walked(streams, frozenset())
    return _walked(streams, harmless) if (harmless := _harmless_settings(found[0])) else found


def _walked(streams: Sequence[BranchEvents], harmless: frozenset[str]) -> tuple[list[Seen], list[UnrecordedReply]]:
    walk, requests = Walk(streams, harmless), []
    deleted = {stream.id for stream in streams if stream.deleted}
    for request in walk:
        if not (request.event.erased and request.event.branch in deleted):
            request.broke = break_of(request, walk.line)
        requests.append(request)
    # A deleted branch's request stays on the bill if its token counts were kept.
    return [r for r in requests if r.usage or not (r.event.erased and r.event.branch in deleted)], walk.unrecorded


def _harmless_settings(requests: list[Seen]) -> frozenset[str]:
    """The settings that no cache is known to depend on, and that changed while the provider reported a full hit."""
    harmless: set[str] = set()
    for request in requests:
        if (previous := request.previous) and previous.head.key != request.head.key and request.holds(previous):
            one, other = previous.head.view, request.head.view
            changed = {name for name in one | other if one.get(name) != other.get(name)}
            if changed.isdisjoint(DOCUMENTED) and is_full_hit(request, previous):
                harmless |= changed
    return frozenset(harmless)


def judged(requests: list[Seen], shown: Callable[[str], bool], pricing: Pricing) -> Iterator[JudgedRequest]:
    cache = _ProviderCache()
    followers = Counter[Seen | None]()  # for each request, how many later ones go on from it with no break
    for request in reversed(requests):
        if not request.broke:
            followers[request.previous] += 1 + followers[request]
    for request in requests:
        cache.note_dropped(request)
        if shown(request.event.branch):
            yield _judged(request, cache, followers[request], pricing)
        cache.add(request)


class _ProviderCache:
    """The requests that reached the provider so far."""

    def __init__(self) -> None:
        self._by_id: dict[str, Seen] = {}
        self._by_head: dict[int, list[Seen]] = {}
        self._ends: dict[int, dict[int, Seen]] = {}  # by head, then by the hash of all its messages
        self.dropped: dict[Seen | None, int] = {}  # the tokens that accidents have taken out of each request's history

    def note_dropped(self, request: Seen) -> None:
        broke, so_far = request.broke, self.dropped.get(request.previous, 0)
        if broke and not broke.deliberate and (earlier := self._by_id.get(broke.request)):
            request.dropped = dropped_by(request, earlier)
            so_far += request.tokens_in(request.dropped)
        if so_far and not (broke and broke.cause in ("compaction", "rewind") and broke.deliberate):
            self.dropped[request] = so_far

    def reusable(self, request: Seen, extended: EarlierRequest | None, broken: EarlierRequest | None) -> int:
        """The bytes that a cache with no expiry and no minimum would have held of the request."""
        if request.reach == "none":
            return 0
        earlier = self._by_head.get(request.head.key, ())
        head = request.head.size if earlier and earlier[-1].caches_head else 0
        if broken and not request.needs_markers and broken.request.head.key == request.head.key:
            head += shared_size(broken.request, request)  # With no markers, a cache is read up to any message.
        return min(max(head, extended.request.cached_size if extended else 0), request.size)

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


def _judged(request: Seen, cache: _ProviderCache, followers: int, pricing: Pricing) -> JudgedRequest:
    extended, (broke, broken) = cache.extended_by(request), cache.broken_by(request)
    verdict = judge(request, extended, broke, broken)
    if followers and not (extended or broke) and marker_pattern(request) == "caching_off":
        verdict = verdict._replace(pattern="caching_off")
    event, profile, shared = request.event, request.profile, extended.request if extended else None
    response, time = response_to(request), to_datetime(event.time)
    usage, estimated = usage_of(request, response)
    bill = Bill(charges_of(request, usage, response) if usage else [], time, pricing)
    entry = Entry(
        request=request.id,
        branch=event.branch,
        point=event.point,
        time=time,
        agent=profile.name,
        wire=profile.wire,
        model=profile.model,
        status=verdict.status,
        reason=verdict.reason,
        usage=usage,
        extends=shared.id if shared else None,
        shared_messages=shared.length if shared else 0,
        shared_bytes=shared.size if shared else 0,
        new_messages=request.length - (shared.length if shared else 0),
        idle=extended.idle if extended else None,
        broke=request.broke,
        wasted_tokens=verdict.wasted,
        forgone_tokens=verdict.forgone,
        cost=bill.cost,
        saved=bill.saved,
        wasted=_wasted(request, verdict, bill, cache.dropped.get(request, 0) * (1 + followers), opens=shared is None),
        forgone=bill.above(Counterfactual(verdict.forgone)),
        lapsed_tokens=verdict.lapsed,
        lapsed=bill.above(Counterfactual(verdict.lapsed)),
        longer_life=bill.above(_with_longer_life(request, verdict)),
        pattern=verdict.pattern,
        labels=request.extra.get("labels", {}),
        failed=request.failed,
        estimated=estimated,
        sent_bytes=request.size,
        reusable_bytes=cache.reusable(request, extended, broken),
    )
    changed = broken.request if broken and broke and not broke.deliberate else None
    return JudgedRequest(request, entry, bill, broke.cause if broke else None, changed)


def _wasted(request: Seen, verdict: Verdict, bill: Bill, dropped: int, opens: bool) -> float | None:
    """How much more the request cost than it would have in a conversation that only grew, and was cached.

    `dropped` are the tokens that it, and the requests that go on from it, no longer have to read.
    """
    unmarked, usage = verdict.pattern in ("caching_off", "marker_misplaced"), request.usage
    if unmarked and opens and usage and usage.total_input >= request.rules.minimum:
        return bill.above(Counterfactual(marked=True))  # It is below zero, since it did not pay for a write.
    if not verdict.wasted:
        return bill.above(Counterfactual())
    wasted = bill.above(Counterfactual(verdict.wasted, dropped, unmarked))
    return wasted and max(wasted, 0.0)


def _with_longer_life(request: Seen, verdict: Verdict) -> Counterfactual:
    if request.life >= (longest := request.rules.longest):
        return Counterfactual()
    return Counterfactual(verdict.lapsed if verdict.pattern == "expired" else 0, for_an_hour=longest == HOUR)
