"""Conversations share the cache of a system prompt, so one's first request is judged by those of the others."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NamedTuple

from .lines import HeadUse, Kind, Line, UnreadHead
from .patterns import family_pattern
from .report import Counts
from .scopes import HeadDigests

Lines = Mapping[int, Sequence[Line]]  # by conversation
Verdicts = dict[str, Sequence[Any]]  # Each is a `SharedHead`, under its line's `key_of`.


class SharedHead(NamedTuple):
    """What other conversations say of one request."""

    same: bool  # one of them had the very same head
    cause: str | None = None
    pattern: str | None = None  # set where it paid for a head that it need not have
    compared_with: Sequence[int] = ()  # the conversation, stream and point of a request whose head differed


class _Use(NamedTuple):
    time: int
    conversation: int
    place: Sequence[int]
    head: HeadUse


def key_of(conversation: int, place: Sequence[int]) -> str:
    return f"{conversation} {place[0]} {place[1]}" if place else ""


def shared_heads(before: Lines, lines: Lines) -> Verdicts:
    """Judges `lines` by one another, and by those of the time just `before` them."""
    families: dict[
        str, dict[str, list[_Use]]
    ] = {}  # the uses of each head, with the head that was used last at the end
    verdicts: Verdicts = {}
    for judging, uses in ((False, _uses(before)), (True, _uses(lines))):
        for use in uses:
            family, *_, exact = use.head.digests
            heads = families.setdefault(family, {})
            same = heads.pop(exact, [])
            if judging and (use.head.size or use.head.unread) and (verdict := _judge(use, same, heads)):
                verdicts[key_of(use.conversation, use.place)] = verdict
            same.append(use)
            heads[exact] = same
    return verdicts


def _uses(lines: Lines) -> list[_Use]:
    uses = (_Use(line.time, key, line.place, line.head) for key, own in lines.items() for line in own if line.head)
    return sorted(uses, key=lambda use: use[:3])


def _judge(use: _Use, same: list[_Use], others: dict[str, list[_Use]]) -> SharedHead | None:
    unread = UnreadHead(*use.head.unread) if use.head.unread else None  # type: ignore[arg-type]
    # A cache entry is there only once the request that wrote it has been answered.
    held = next((earlier for earlier in reversed(same) if earlier.head.answered <= use.time), None)
    if unread and held and use.time <= held.head.expires:
        return SharedHead(True, unread.pattern, unread.pattern)
    # One other head may only be the last release's. It takes two to show that the head keeps changing.
    latest = [uses[-1] for uses in islice(reversed(others.values()), 2)]
    if unread and len(latest) == 2 and use.time <= latest[0].head.expires:
        other = latest[0]
        found = family_pattern(HeadDigests(*other.head.digests), HeadDigests(*use.head.digests))
        return SharedHead(bool(same), *found, (other.conversation, *other.place))
    return SharedHead(True) if same else None


def with_verdicts(conversation: int, lines: Iterable[Line], verdicts: Verdicts) -> Iterator[Line]:
    """The lines as the other conversations show them to be. Each `compared_with` now starts with a conversation."""
    for line in lines:
        verdict = verdicts.get(key_of(conversation, line.place)) if line.head else None
        if line.compared_with:
            line = line._replace(compared_with=(conversation, *line.compared_with))
        yield _corrected(line, SharedHead(*verdict)) if verdict else line


def _corrected(line: Line, verdict: SharedHead) -> Line:
    assert line.head is not None
    counts, kind = Counts._make(line.counts), Kind.unpacked(line.kind)
    counts = counts._replace(reusable_bytes=counts.reusable_bytes + line.head.size * verdict.same)
    unread = UnreadHead(*line.head.unread) if verdict.pattern and line.head.unread else None  # type: ignore[arg-type]
    if unread is None or (unread.money or 0) < 0:
        return line._replace(counts=counts)
    missed = counts.avoidable_miss + counts.first_write
    counts = counts._replace(
        wasted_tokens=unread.tokens, wasted=unread.money or 0, avoidable_miss=missed, first_write=0
    )
    if kind.pattern:
        return line._replace(counts=counts)
    kind = kind._replace(cause=verdict.cause, pattern=verdict.pattern)
    counts = counts._replace(caching_off=int(verdict.pattern == "caching_off"))
    return line._replace(counts=counts, kind=kind.packed(), compared_with=verdict.compared_with)
