"""A conversation's requests, each with hashes of its prefixes, so that which extends which needs no body."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Literal, NamedTuple

from ..format import events as ev
from ..format.events import Item, LogEvent, MessageAdded, ProfileStored, RenditionStored, RequestIssued
from ..format.recipes import bytes_of, opening_run, request_id, source_of, walk
from ..history.activity import billed
from ..history.sent import BeforeContext
from ..jsonio import Object
from ..recording.similarity import plainly
from ..wires.models import claude_version
from ..wires.neutral import Usage
from ..wires.providers import Provider
from .caches import MARKER, CacheRules, lives_in, rules_for
from .platforms import addressed_provider
from .report import Break
from .scopes import CacheScope, scope_of

Reach = Literal["none", "part", "end"]


class BranchEvents(NamedTuple):
    """One branch's own events."""

    id: str
    parent: str | None
    events: Sequence[LogEvent]
    deleted: bool = False


class Piece(NamedTuple):
    identity: int  # equal for pieces that a provider's cache takes for the same
    point: int  # of its message, or 0
    data: bytes
    marked: bool = False  # its own bytes hold a cache marker


class UnrecordedReply(NamedTuple):
    """A reply that has token counts and no request, as from an import or a framework."""

    event: MessageAdded
    profile: ProfileStored


@dataclass(slots=True, eq=False)
class Seen:
    """A request. Those that extend one another share `pieces` and `hashes`, of which `length` are this one's."""

    event: RequestIssued
    head: CacheScope
    provider: Provider
    previous: "Seen | None"  # on its branch, or before its fork
    borrowed: bool  # it ran under a profile for that turn only
    pieces: list[Piece]
    hashes: "array[int]"  # of the first so many pieces, from none on
    length: int
    own: int  # where its own recipe's pieces start, which is 0 unless the provider holds earlier ones
    order: int  # its time, or its predecessor's if the clock went back
    turns: int  # how many turns its ancestry has had, its own included
    last_turn_ended: int  # the point of the previous turn's last request
    answers: list[MessageAdded | ev.RequestEnded] = field(default_factory=list)
    reach: Reach = "end"  # how much of it the provider was asked to cache, as its bytes tell
    broke: Break | None = None
    dropped: int = 0  # the bytes of history that its own break left out

    @property
    def id(self) -> str:
        return request_id(self.event)

    @property
    def profile(self) -> ProfileStored:
        return self.head.profile

    @property
    def rules(self) -> CacheRules:
        return rules_for(self.profile.wire, self.profile.model, self.provider.name)

    @property
    def path(self) -> str:
        return _path(self.event, self.profile)

    @property
    def extra(self) -> Object:
        return self.event.extra or {}

    @property
    def size(self) -> int:
        return self.head.size + self.event.size

    @property
    def usage(self) -> Usage | None:
        return next((Usage(*answer.usage) for answer in self.answers if answer.usage), None)

    @property
    def failed(self) -> bool:
        return bool(self.answers) and all(getattr(answer, "outcome", "") == "failed" for answer in self.answers)

    @property
    def response(self) -> bytes:
        """All of the response that is not its message."""
        return b"".join(
            answer.attachment if isinstance(answer, MessageAdded) else answer.response for answer in self.answers
        )

    @property
    def life(self) -> int:
        """How long the provider keeps its whole prefix. Short lives come last, so the shortest is the end's."""
        marks = "".join(text for _, text in self.extra.get("marks", ())).encode()
        last = self.pieces[self.length - 1].data if self.length and self.rules.marked else b""
        own = lives_in(self.rules, self.event.tail + marks + last)
        return min(own or self.head.lives, default=self.rules.life)

    @property
    def needs_markers(self) -> bool:
        """Other makers' servers speak Anthropic's wire too, and cache with no marker."""
        is_claude = claude_version(self.profile.model) or self.provider.name in ("anthropic", "bedrock")
        return bool(self.provider.markers and is_claude)

    @property
    def caches_head(self) -> bool:
        """Whether a request with other messages could read its tools and its system prompt."""
        return self.head.marks_head or not self.needs_markers

    @property
    def cached_size(self) -> int:
        """The bytes that it asked the provider to cache."""
        if (reach := self.reach) != "part":
            return self.size if reach == "end" else 0
        return self.head.size + max((int(offset) for offset, _ in self.extra.get("marks", ())), default=0)

    def tokens_in(self, size: int) -> int:
        """An estimate of the tokens in so many of its bytes."""
        return round(usage.total_input * size / (self.size or 1)) if (usage := self.usage) else 0

    def before_context(self) -> "Seen | None":
        """The part that the next turn can read, as a request of its own. Its size in tokens is only estimated, so it
        is put low enough that an error does not pass for a miss."""
        before, usage = BeforeContext.of(self.event), self.usage
        if not (before and before.length):
            return None
        part = replace(self, event=self.event._replace(size=before.size), length=before.length)
        if usage is None:
            return part
        tokens = max(usage.total_input - 2 * before.tokens_after, 0)
        low = [0, tokens, 0, 0] if usage.cache_read or usage.cache_write else [tokens, 0, 0, 0]
        return replace(part, answers=[answer._replace(usage=low) for answer in self.answers])

    def holds(self, other: "Seen") -> bool:
        """Whether the other's messages open this one's."""
        return other.length <= self.length and self.hashes[other.length] == other.hashes[other.length]

    def extends(self, other: "Seen") -> bool:
        return self.head.key == other.head.key and self.holds(other)


class Walk:
    """Goes through a tree of streams. While a request is being yielded, `line` is its ancestry, by point."""

    def __init__(self, streams: Sequence[BranchEvents], harmless: frozenset[str] = frozenset()) -> None:
        self.streams, self._harmless = streams, harmless
        self.unrecorded: list[UnrecordedReply] = []
        self.line: dict[int, LogEvent] = {}
        self._states: dict[int, tuple[Seen | None, int]] = {0: (None, 0)}  # the last request; the standing profile
        self._heads: dict[tuple[str, int], CacheScope] = {}
        self._pieces: dict[tuple[object, ...], Piece] = {}
        self._respelt = any(_respells(event) for stream in streams for event in stream.events)

    def __iter__(self) -> Iterator[Seen]:
        forks: dict[str | None, list[BranchEvents]] = {}
        for stream in sorted((s for s in self.streams if s.events), key=lambda stream: stream.events[0].point):
            forks.setdefault(stream.parent, []).append(stream)
        # The latest fork goes first, so that none overwrites a point that another still needs.
        pending = forks.get(None, [])
        while pending:
            stream = pending.pop()
            yield from self._stream(stream)
            pending += forks.get(stream.id, ())

    def _stream(self, stream: BranchEvents) -> Iterator[Seen]:
        last, standing = self._states[stream.events[0].point - 1]
        kept = {point: extra for e in stream.events if type(e) is ev.ContentErased for point, extra in e.kept or ()}
        for event in stream.events:
            if event.point in kept and isinstance(event, RequestIssued):
                event = event._replace(extra={**kept[event.point], **(event.extra or {})})
            self.line[event.point] = event
            if isinstance(event, MessageAdded | ev.RequestEnded):
                asked = self._states[event.request][0] if event.request else None
                if asked and asked.event.branch == event.branch:
                    asked.answers.append(event)
                elif isinstance(event, MessageAdded) and billed(event):
                    self.unrecorded.append(UnrecordedReply(event, self._profile(self._turns_profile(event, standing))))
            elif isinstance(event, RequestIssued):
                yield (last := self._seen(event, last, standing))
            elif isinstance(event, ProfileStored):
                standing = standing or event.point
            elif isinstance(event, ev.ProfileAdopted | ev.BranchForked):
                standing = event.profile
            elif isinstance(event, ev.BranchRewound):
                standing = self._states[event.to][1]
            self._states[event.point] = (last, standing)

    def _seen(self, request: RequestIssued, previous: Seen | None, standing: int) -> Seen:
        head = self._head(request.profile)
        base = self._states[request.base][0] if request.base else None
        start = previous if head.continues else None
        parts: Sequence[Item] = request.parts
        own = kept = start.length if start else 0
        if base and not start and not base.own and (opening := opening_run(parts))[0]:
            start, (kept, parts) = base, opening
        added: list[Piece] = []
        for part in walk(parts):
            if isinstance(part, slice):
                added += base.pieces[base.own + part.start : base.own + part.stop] if base else ()
            else:
                added.append(self._piece(part, head.profile.wire))
        pieces, hashes = _grown(start, kept, added)
        borrowed = self._turns_profile(request, standing) != standing
        order = max(request.time, previous.order + 1 if previous else 0)
        provider = addressed_provider(head.profile, _path(request, head.profile))
        if previous and self._goes_on(previous, request, pieces):
            turns = previous.turns, previous.last_turn_ended
        else:
            turns = (previous.turns + 1, previous.event.point) if previous else (1, 0)
        seen = Seen(request, head, provider, previous, borrowed, pieces, hashes, len(pieces), own, order, *turns)
        seen.reach = _reach_of(seen)
        return seen

    def _goes_on(self, previous: Seen, request: RequestIssued, pieces: list[Piece]) -> bool:
        """Whether the request is in the same turn as the one before. A recorded one is, if it ends in a result."""
        if request.turn or not pieces:
            return request.turn == previous.event.turn
        return getattr(self.line.get(pieces[-1].point), "role", "") == "tool"

    def _turns_profile(self, event: RequestIssued | MessageAdded, standing: int) -> int:
        return turn.profile if isinstance(turn := self.line.get(event.turn), ev.TurnStarted) else standing

    def _profile(self, point: int) -> ProfileStored:
        profile = self.line[point]
        assert isinstance(profile, ProfileStored)
        return profile

    def _head(self, point: int) -> CacheScope:
        profile = self._profile(point)
        if (key := (profile.branch, point)) not in self._heads:
            self._heads[key] = scope_of(profile, self._harmless)
        return self._heads[key]

    def _piece(self, item: Item, wire: str) -> Piece:
        if isinstance(item, str):
            return Piece(hash(item), 0, item.encode())
        event = self.line[source_of(item)]
        assert isinstance(event, MessageAdded | RenditionStored)
        key = (event.branch, item) if isinstance(item, int) else (event.branch, *item)
        if key not in self._pieces:
            data = bytes_of(item, lambda _: event.data)
            marked = b'"cache' in data and MARKER.search(data) is not None
            data = plainly(wire, data) if self._respelt else data
            point = event.source if isinstance(event, RenditionStored) else event.point
            self._pieces[key] = Piece(hash(key if event.erased else data), point, data, marked)
        return self._pieces[key]


def _reach_of(request: Seen) -> Reach:
    """A provider that needs no marker caches all of a request. Of an erased one, only what was kept is known."""
    if request.event.erased or not request.needs_markers:
        kept: Reach = request.extra.get("reach", "end")
        return kept
    event, head, marks = request.event, request.head, request.extra.get("marks", ())
    if b'"cache_control"' in event.tail if event.tail else head.marks_end:
        return "end"
    if (marks and marks[-1][0] >= event.last) or (request.length and request.pieces[request.length - 1].marked):
        return "end"
    if not (marks or head.marks_head or any(piece.marked for piece in request.pieces[: request.length])):
        return "none"
    # A turn's context is left unmarked on purpose, and Nova takes no marker after a tool's result.
    return "end" if "context" in request.extra or request.provider.markers == "nova" else "part"


def _path(request: RequestIssued, profile: ProfileStored) -> str:
    return str((request.extra or {}).get("path") or profile.path)


def _grown(start: Seen | None, kept: int, added: list[Piece]) -> tuple[list[Piece], "array[int]"]:
    if start is None:
        pieces, hashes = [], array("q", [0])
    elif len(start.pieces) == kept:
        pieces, hashes = start.pieces, start.hashes
    else:
        pieces, hashes = start.pieces[:kept], start.hashes[: kept + 1]
    pieces += added
    identities = [piece.identity for piece in added]
    hashes.extend(accumulate(identities, lambda before, identity: hash((before, identity)), initial=hashes.pop()))
    return pieces, hashes


def _respells(event: LogEvent) -> bool:
    """Whether the event shows that one message may have been sent in two spellings, which a cache takes for one."""
    if isinstance(event, RenditionStored):
        return event.variant.endswith("+no_markers")
    return isinstance(event, RequestIssued) and bool(event.extra and event.extra.get("observed"))
