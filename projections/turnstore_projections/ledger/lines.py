"""What the store's ledger keeps of each request. A line holds no text of a conversation and no readable id."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple

import orjson

from ..format.tombstones import DaySpent
from ..history.message import to_datetime, to_microseconds
from ..wires.neutral import Usage
from .build import JudgedRequest, judged, requests_in
from .charges import Charge, plain_charge
from .money import Bill, Counterfactual, Pricing
from .prefixes import BranchEvents, Seen
from .report import Counts, bounded

UNDATED = 0  # the time of a line that only carries a note, for every period's report

_MOSTLY_READ = 0.75  # A head's tokens are an estimate, so one of which this share was read counts as read.


class Kind(NamedTuple):
    """All that requests can be grouped by, but for their day and their owner. It is kept as JSON text."""

    agent: str | None = None
    model: str | None = None
    labels: Mapping[str, str] = {}
    cause: str | None = None
    pattern: str | None = None
    note: str = ""  # why something of them is unknown

    def packed(self) -> str:
        return orjson.dumps(tuple(self), option=orjson.OPT_SORT_KEYS).decode()

    @staticmethod
    @lru_cache(maxsize=4096)
    def unpacked(packed: str) -> "Kind":
        return Kind(*orjson.loads(packed))


class UnreadHead(NamedTuple):
    """What a request wasted, should another conversation have had its head in the cache."""

    tokens: int
    money: float | None
    pattern: str | None  # why, if that head was the very same


class HeadUse(NamedTuple):
    """A request's use of its tools and system prompt, which other conversations may share."""

    digests: Sequence[str]  # `HeadDigests`
    answered: int
    expires: int
    size: int  # the bytes that it could read of another conversation's, and could not of its own
    unread: Sequence[object] | None  # an `UnreadHead`


class Line(NamedTuple):
    time: int
    kind: str
    counts: Sequence[float]
    place: Sequence[int] = ()  # the request's stream and point
    compared_with: Sequence[int] = ()  # the same, of the request that shows what changed
    head: HeadUse | None = None


def pack_lines(lines: Sequence[Line]) -> bytes:
    return zlib.compress(orjson.dumps(lines, default=list), 1)


def unpack_lines(packed: bytes) -> list[Line]:
    return [Line._make([*line[:-1], line[-1] and HeadUse(*line[-1])]) for line in orjson.loads(zlib.decompress(packed))]


def lines_of(streams: Sequence[BranchEvents], numbers: Mapping[str, int], pricing: Pricing) -> Iterator[Line]:
    """A line for each request of a conversation, and each reply to none. `numbers` has the stream of each branch."""
    requests, unrecorded = requests_in(streams)

    def place(request: Seen | None) -> Sequence[int]:
        return (numbers[request.event.branch], request.event.point) if request else ()

    for each in judged(requests, lambda _: True, pricing):
        request, entry = each.request, each.entry
        cause = each.cause or entry.pattern or ("expired" if entry.lapsed_tokens else None)
        kind = Kind(entry.agent, entry.model, entry.labels, cause, entry.pattern, each.bill.note).packed()
        yield Line(request.event.time, kind, Counts.of(entry), place(request), place(each.compared_with), _use(each))
    for reply, profile in unrecorded:
        charge = plain_charge(profile.wire, profile.model, Usage(*reply.usage or ()), profile.provider)
        yield _tokens_alone(reply.time, reply.agent or profile.name, charge, 1, pricing)


def erased_lines(spent: Sequence[DaySpent], pricing: Pricing) -> Iterator[Line]:
    """A line for each day and model of a tombstone. It is dated at the start of that day."""
    for day in spent:
        usage = Usage(day.input, day.cache_read, day.cache_write, day.output)
        time = to_microseconds(datetime.fromisoformat(day.day).replace(tzinfo=UTC))
        yield _tokens_alone(time, None, plain_charge(day.wire, day.model, usage, day.provider), day.requests, pricing)


def note_line(note: str) -> Line:
    return Line(UNDATED, Kind(note=note).packed(), Counts())


def _tokens_alone(time: int, agent: str | None, charge: Charge, requests: int, pricing: Pricing) -> Line:
    """Rates may rise with the size of one request, so this prices the average one."""
    average = Usage(*(round(count / max(requests, 1)) for count in charge.usage))
    bill = Bill([charge._replace(usage=average)], to_datetime(time), pricing)
    priced, (fresh, read, written, output) = bill.cost is not None, bounded(charge.usage)
    counts = Counts(unknown=requests, input=fresh, cache_read=read, cache_write=written, output=output)
    counts = counts._replace(priced=requests * priced, unpriced=requests * (not priced), estimated=requests * priced)
    counts = counts._replace(cost=(bill.cost or 0) * requests, saved=(bill.saved or 0) * requests)
    return Line(time, Kind(agent, charge.models[0] or None, note=bill.note).packed(), counts)


def _use(each: JudgedRequest) -> HeadUse | None:
    request, time = each.request, each.request.event.time
    if request.failed or request.profile.erased:
        return None
    answered = request.answers[0].time if request.answers else time
    size = request.head.size if request.caches_head and not each.entry.reusable_bytes else 0
    return HeadUse(request.head.digests, answered, time + request.life * 10**6, size, _unread(each))


def _unread(each: JudgedRequest) -> UnreadHead | None:
    request, entry, usage = each.request, each.entry, each.request.usage
    if usage is None or entry.status == "unknown" or entry.extends or entry.wasted_tokens or entry.forgone_tokens:
        return None
    head = request.tokens_in(request.head.size)
    if head < request.rules.minimum or usage.cache_read >= _MOSTLY_READ * head:
        return None
    if request.caches_head:
        pattern = "unexplained" if request.rules.promised and not usage.cache_read else None
    else:
        pattern = "caching_off" if request.reach == "none" else "marker_misplaced"
    [tokens] = bounded([head - usage.cache_read])
    return UnreadHead(tokens, each.bill.above(Counterfactual(tokens, marked=request.reach != "end")), pattern)
