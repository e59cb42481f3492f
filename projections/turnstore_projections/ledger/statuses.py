"""A request's status, from the usage that the provider reported and what its cache should have held."""

from typing import NamedTuple

from ..format.events import MessageAdded
from ..history.message import parts_of
from ..wires.neutral import Opaque, Usage
from .prefixes import Seen
from .report import Break, Status

_TOLERANCE = 0.05  # the share of a prefix that a hit may leave unread


class EarlierRequest(NamedTuple):
    """A request whose prefix the cache may hold, and the seconds since any request had that prefix."""

    request: Seen
    idle: float

    @property
    def warm(self) -> bool:
        return self.idle <= self.request.life

    @property
    def cached(self) -> int:
        """The tokens that it left in the cache."""
        usage, rules = self.request.usage, self.request.rules
        if usage is None:
            return 0
        reported = usage.cache_read + usage.cache_write
        if rules.marked or usage.cache_write:
            return reported
        return usage.total_input if reported or usage.total_input >= rules.minimum else 0

    @property
    def inflated(self) -> bool:
        """The provider ran tools of its own, so the usage sums several prompts and overstates the prefix."""
        replies = (answer for answer in self.request.answers if isinstance(answer, MessageAdded))
        return any(isinstance(part, Opaque) and not part.silent for reply in replies for part in parts_of(reply))

    @property
    def expiry(self) -> str:
        return f"idle for {_duration(self.idle)}, and the cache lasts {_duration(self.request.life)}"


class Verdict(NamedTuple):
    status: Status
    reason: str = ""
    wasted: int = 0  # in tokens, as are the next two
    forgone: int = 0
    lapsed: int = 0
    pattern: str | None = None


def judge(
    request: Seen, extended: EarlierRequest | None, broke: Break | None, broken: EarlierRequest | None
) -> Verdict:
    """`extended` is the longest request that it extends, and `broken` the one that `broke` parts it from."""
    verdict, usage = _by_usage(request, extended, broke, broken), request.usage
    if broke and not broke.deliberate:
        return verdict._replace(pattern=broke.pattern)
    if not extended or not (pattern := marker_pattern(extended.request)):
        return verdict
    if pattern == "caching_off" and request.reach != "none":  # It has just been turned on.
        return verdict
    before = extended.request.usage
    if not (usage and before):
        return verdict._replace(pattern=pattern)
    would_be_cached = extended.warm and before.total_input >= request.rules.minimum and not extended.inflated
    lost = _unread(request, usage, before.total_input, 0) * would_be_cached
    return verdict._replace(wasted=lost, pattern=pattern) if lost or pattern == "caching_off" else verdict


def marker_pattern(request: Seen) -> str | None:
    """What is wrong with the request's cache markers. A provider that caches without them is believed."""
    if (reach := request.reach) == "none":
        return None if (usage := request.usage) and (usage.cache_read or usage.cache_write) else "caching_off"
    return "marker_misplaced" if reach == "part" else None


def is_full_hit(request: Seen, earlier: Seen) -> bool:
    usage, cached = request.usage, EarlierRequest(earlier, 0).cached
    return bool(usage and usage.cache_read and cached) and not _unread(request, usage or Usage(0, 0, 0, 0), cached)


def _by_usage(
    request: Seen, extended: EarlierRequest | None, broke: Break | None, broken: EarlierRequest | None
) -> Verdict:
    usage = request.usage
    if usage is None or not usage.total_input:
        return Verdict("unknown", "the request failed" if request.failed else "no usage was recorded")
    if request.profile.wire.startswith("openai") and request.response and b"cache" not in request.response:
        return Verdict("unknown", "the provider reported nothing of its cache")
    cacheable = not request.rules.marked and usage.total_input >= request.rules.minimum
    if not (usage.cache_read or usage.cache_write or cacheable):
        return _uncached(request, usage)
    lost = _unread(request, usage, broken.cached) if broken else 0
    if broke and broken and not broke.deliberate:
        # The bytes prove this loss, so it counts even where it is too small a share to spoil a hit.
        wasted = _unread(request, usage, broken.cached - request.tokens_in(request.dropped), 0) * broken.warm
        if lost:
            why = broke.summary if broken.warm else f"{broke.summary}; it was also {broken.expiry}"
            return Verdict("partial miss" if usage.cache_read else "avoidable miss", why, wasted)
        if wasted:
            return Verdict("hit", broke.summary, wasted)
    verdict = _against(request, usage, extended)
    if broke and broke.cause == "context" and broken and (before := broken.request.usage):
        lost = _unread(request, usage, before.total_input)  # Context that was never marked is paid for anew as well.
    return verdict._replace(forgone=lost) if broken and broken.warm and not verdict.wasted else verdict


def _against(request: Seen, usage: Usage, extended: EarlierRequest | None) -> Verdict:
    before = extended.request.usage if extended and extended.cached else None
    if extended is None or before is None:
        return _fresh(request, usage)
    if not (lost := _unread(request, usage, before.total_input)):
        lapsed = 0 if extended.warm else _unread(request, usage, extended.cached, 0)
        return _lapsed(extended, Verdict("hit"), lapsed)
    if (usage.cache_read or not request.rules.marked) and extended.inflated:
        return Verdict("hit") if usage.cache_read else _fresh(request, usage)
    if usage.cache_read > lost and not _unread(request, usage, extended.cached):
        return Verdict("hit")  # of all that was marked, which is most of it
    if not extended.warm:
        verdict = Verdict("partial miss" if usage.cache_read else "expired", extended.expiry)
        return _lapsed(extended, verdict, _unread(request, usage, extended.cached))
    if not request.rules.promised:
        return Verdict("partial miss" if usage.cache_read else "uncached", "this provider's cache is best effort")
    status: Status = "partial miss" if usage.cache_read else "avoidable miss"
    if not _unread(request, usage, extended.cached):
        why = f"the last cache marker of {extended.request.id} is short of its end"
        return Verdict(status, why, lost, pattern="marker_misplaced")
    if any(answer.time > request.event.time for answer in extended.request.answers[:1]):
        return Verdict(status, f"sent before {extended.request.id} was answered", lost, pattern="unexplained")
    why = f"it extends {extended.request.id}, which the cache should still have held"
    return Verdict(status, why, lost, pattern="unexplained")


def _lapsed(extended: EarlierRequest, verdict: Verdict, tokens: int) -> Verdict:
    """An expiry is a pattern only where the request could have asked for a life that is long enough."""
    avoidable = tokens and extended.idle <= extended.request.rules.longest
    return verdict._replace(lapsed=tokens, pattern="expired" if avoidable else None)


def _fresh(request: Seen, usage: Usage) -> Verdict:
    """Nothing that this conversation sent was there to be read, though another's head may have been."""
    why = request.broke.summary if request.broke else ""
    if usage.cache_read:
        rest = usage.cache_write if request.rules.marked else usage.total_input - usage.cache_read
        if rest <= max(usage.cache_read, request.rules.slack):
            return Verdict("hit")
        return Verdict("partial miss" if request.broke else "first write", why)
    return Verdict("first write", why)


def _uncached(request: Seen, usage: Usage) -> Verdict:
    if usage.total_input < request.rules.minimum:
        return Verdict("uncached", f"below the {request.rules.minimum:,} tokens that this model needs to cache")
    return Verdict("uncached", "no cache marker took effect")


def _unread(request: Seen, usage: Usage, expected: int, tolerance: float = _TOLERANCE) -> int:
    """How many of the expected tokens were not read, where that is more than a provider's rounding."""
    expected = min(expected, usage.total_input)
    missing = expected - usage.cache_read
    return missing if missing > (max(request.rules.slack, tolerance * expected) if usage.cache_read else 0) else 0


def _duration(seconds: float) -> str:
    if seconds >= 7200 or seconds == 3600:
        return f"{seconds / 3600:.0f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
