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
    wasted: int = 0
    forgone: int = 0


def judge(
    request: Seen, extended: EarlierRequest | None, broke: Break | None, broken: EarlierRequest | None
) -> Verdict:
    """`extended` is the longest request that it extends, and `broken` the one that `broke` parts it from."""
    usage = request.usage
    if usage is None or not usage.total_input:
        return Verdict("unknown", "the request failed" if request.failed else "no usage was recorded")
    if request.profile.wire.startswith("openai") and request.response and b"cache" not in request.response:
        return Verdict("unknown", "the provider reported nothing of its cache")
    cacheable = not request.rules.marked and usage.total_input >= request.rules.minimum
    if not (usage.cache_read or usage.cache_write or cacheable):
        return _uncached(request, usage)
    lost = _unread(request, usage, broken.cached) if broken else 0
    if broke and broken and lost and not broke.deliberate:
        status: Status = "partial miss" if usage.cache_read else "avoidable miss"
        if broken.warm:
            return Verdict(status, broke.summary, lost)
        return Verdict(status, f"{broke.summary}; it was also {broken.expiry}")
    verdict = _against(request, usage, extended)
    if broke and broke.cause == "context" and broken and (before := broken.request.usage):
        lost = _unread(request, usage, before.total_input)  # Context that was never marked is paid for anew as well.
    return verdict._replace(forgone=lost) if broken and broken.warm and not verdict.wasted else verdict


def _against(request: Seen, usage: Usage, extended: EarlierRequest | None) -> Verdict:
    before = extended.request.usage if extended and extended.cached else None
    if extended is None or before is None:
        return _fresh(request, usage)
    if not (lost := _unread(request, usage, before.total_input)):
        return Verdict("hit")
    if (usage.cache_read or not request.rules.marked) and extended.inflated:
        return Verdict("hit") if usage.cache_read else _fresh(request, usage)
    if usage.cache_read > lost and not _unread(request, usage, extended.cached):
        return Verdict("hit")  # of all that was marked, which is most of it
    if not extended.warm:
        return Verdict("partial miss" if usage.cache_read else "expired", extended.expiry)
    if not request.rules.promised:
        return Verdict("partial miss" if usage.cache_read else "uncached", "this provider's cache is best effort")
    status: Status = "partial miss" if usage.cache_read else "avoidable miss"
    if not _unread(request, usage, extended.cached):
        return Verdict(status, f"the last cache marker of {extended.request.id} is short of its end", lost)
    if any(answer.time > request.event.time for answer in extended.request.answers[:1]):
        return Verdict(status, f"sent before {extended.request.id} was answered", lost)
    return Verdict(status, f"it extends {extended.request.id}, which the cache should still have held", lost)


def _fresh(request: Seen, usage: Usage) -> Verdict:
    """Nothing that this conversation sent was there to be read, though another's head may have been."""
    why = request.broke.summary if request.broke else ""
    if usage.cache_read:
        paid_afresh = request.broke and not request.rules.marked
        rest = usage.total_input - usage.cache_read if paid_afresh else usage.cache_write
        if rest <= max(usage.cache_read, request.rules.slack):
            return Verdict("hit")
        return Verdict("partial miss" if request.broke else "first write", why)
    return Verdict("first write", why)


def _uncached(request: Seen, usage: Usage) -> Verdict:
    if usage.total_input < request.rules.minimum:
        return Verdict("uncached", f"below the {request.rules.minimum:,} tokens that this model needs to cache")
    return Verdict("uncached", "no cache marker took effect")


def _unread(request: Seen, usage: Usage, expected: int) -> int:
    """How many of the expected tokens were not read, where that is more than a provider's rounding."""
    expected = min(expected, usage.total_input)
    missing = expected - usage.cache_read
    return missing if missing > (max(request.rules.slack, _TOLERANCE * expected) if usage.cache_read else 0) else 0


def _duration(seconds: float) -> str:
    if seconds >= 7200 or seconds == 3600:
        return f"{seconds / 3600:.0f} h"
    return f"{seconds / 60:.0f} min" if seconds >= 120 else f"{seconds:.0f} s"
