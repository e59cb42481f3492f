"""Drafts the events that record another program's request, and its reply."""

from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import accumulate, compress, islice
from typing import Any, NamedTuple

from ..commands import edits
from ..commands.continuations import with_earlier_pieces
from ..commands.draft import Draft
from ..commands.inputs import IncomingMessage
from ..commands.outcomes import AwaitedRequest, end_request, record_unfinished
from ..commands.reconcile import shared_length
from ..commands.replies import AdmittedResponse
from ..format import events as ev
from ..format.events import Item, MessageAdded, ProfileStored, RenditionStored
from ..format.recipes import condense, source_of
from ..history.fold import History, rendition_key
from ..wires import wire_named
from .alignment import Alignment, Divergence
from .bodies import SplitBody, split
from .edits import Edits, edits_between
from .profiles import Endpoint, ObservedProfile, described
from .similarity import RESPELT, Likeness, plainly

_PROFILES_TRIED = 8  # the latest


@dataclass(slots=True)
class LastRecording:
    """The last request recorded on a branch. It only saves work: without it the same bytes are found in the log."""

    request: int
    endpoint: Endpoint
    body: SplitBody
    described: ObservedProfile
    owns_messages: bool
    hasher: Any  # This SHA-256 has taken in the request's history.
    likenesses: dict[int, Likeness]
    pool: dict[bytes, int]  # This gives the point at which some bytes are stored, as far as the point `pooled`.
    pooled: int

    @property
    def weight(self) -> int:
        return 2 * len(self.body.raw) + 200 * (len(self.body.pieces) + len(self.likenesses) + len(self.pool))


class RecordedRequest(NamedTuple):
    request: ev.RequestIssued
    profile: ProfileStored
    memo: LastRecording


class RecordingPlan:
    """Works out how a body fits a history. Nothing is drafted until `write`.

    If the recorder `owns_messages`, the branch's messages follow the body's. Otherwise somebody else appends them, and
    the bytes that they do not provide are kept apart, as messages of the kind "observed".
    """

    def __init__(
        self, history: History, memo: LastRecording | None, endpoint: Endpoint, raw: bytes, owns_messages: bool
    ) -> None:
        self.history, self.endpoint, self.wire = history, endpoint, wire_named(endpoint.wire)
        self.owns_messages = owns_messages = owns_messages and not (history.turn and history.turn.holds_branch)
        self.memo = memo = (
            memo if memo and (memo.owns_messages, memo.endpoint.wire) == (owns_messages, endpoint.wire) else None
        )
        self.body = body = split(self.wire, raw, memo.body if memo else None)
        same = memo and (memo.endpoint, memo.body.head, memo.body.tail) == (endpoint, body.head, body.tail)
        self.described = memo.described if memo and same else described(endpoint, body)
        self._aligned = owns_messages and not self.described.continues
        have = history.visible() if self._aligned else []
        if history.blanked:
            have = [point for point in have if point not in history.blanked]
        if self.described.continues and not same:  # The body has only new messages, even if they repeat.
            body = body._replace(pieces=[piece._replace(item=None, source=0) for piece in body.pieces])
        self.alignment = Alignment(self.wire, body, history, have, memo.likenesses if memo else {})

    @property
    def is_certain(self) -> bool:
        """Whether the body so plainly belongs here that no other branch need be tried."""
        replaces = any(added and dropped for added, dropped in self.alignment.gaps)
        return not self._aligned or bool(self.alignment.shared and not replaces)

    @property
    def is_the_turns_own(self) -> bool:
        """Whether a turn has recorded this request already, and is sending it through a recording client."""
        turn = self.history.turn
        awaited = turn is not None and turn.status == "open" and turn.request
        return bool(turn and awaited and self.body.raw.startswith(self.history.profile(turn.sent_under).head))

    @property
    def surely_extends(self) -> bool:
        """Whether this is the first request, or plainly extends the last one with its prefix. False means unknown."""
        sent, memo, pieces = self.history.sent.get(self.described.profile.prefix), self.memo, self.body.pieces
        if sent is None or memo is None or memo.request != sent.point:
            return not self.history.sent
        before, wire = memo.body.pieces, self.wire.name
        same = shared_length(before, pieces)
        pairs = zip(before[same:], pieces[same:], strict=False)
        return len(before) <= len(pieces) and all(plainly(wire, a.data) == plainly(wire, b.data) for a, b in pairs)

    def stored_profile(self) -> tuple[ProfileStored, Edits]:
        """The profile to record the request under, and the edits that make it the request's own."""
        wanted, history = self.described.profile, self.history
        if wanted.digest not in history.profiles and wanted.prefix in history.sent:
            for point in islice(reversed(history.profiles.values()), _PROFILES_TRIED):
                if (edits := edits_between(stored := history.profile(point), wanted)) is not None:
                    return stored, edits
        return wanted, []

    def write(self, draft: Draft) -> RecordedRequest:
        return _RequestWriter(self, draft).write()


class _RequestWriter:
    """Brings the history in line with the body, stores the bytes that are new, and then drafts the request."""

    def __init__(self, plan: RecordingPlan, draft: Draft) -> None:
        self.plan, self.draft, self.history = plan, draft, plan.history
        self.alignment, self.pieces = plan.alignment, plan.alignment.pieces
        self.first_point = draft.next_point
        self.renamed: set[int] = set()  # These replies' results came under the program's own ids.
        self.pool, self.pooled = (plan.memo.pool, plan.memo.pooled) if plan.memo else ({}, 0)
        profile, self.edits = plan.stored_profile()
        self.profile = draft.store(profile)

    def write(self) -> RecordedRequest:
        plan, memo = self.plan, self.plan.memo
        # After a restart there is no memo, and edits alone must not make another standing profile either.
        same_agent = _agent(memo.described.profile) == _agent(self.profile) if memo else self._edits_the_last_profile()
        if plan.owns_messages and not same_agent:
            self.draft.stand(plan.described.standing(plan.body))
        *inner, last = self.alignment.gaps
        for gap in inner:
            self._drop(self._summarise(gap) if gap is inner[0] else gap.dropped)
        self._drop(last.dropped)
        for index in last.added if plan.owns_messages else ():
            self._append(index)
        for index in [index for index, piece in enumerate(self.pieces) if piece.item is None]:
            self._place(index)
        return self._request()

    def _edits_the_last_profile(self) -> bool:
        sent = self.history.sent
        return bool(self.edits) and next(reversed(sent)) == self.profile.prefix and sent[self.profile.prefix].observed

    # The history

    def _summarise(self, gap: Divergence) -> list[int]:
        """A text that replaces the start of the history is its summary. Returns what is still to be dropped."""
        history, entries = self.history, self.history.entries
        count = len(gap.dropped)
        if gap.added[:1] != [0] or count <= len(gap.added) or entries[:count] != gap.dropped or count == len(entries):
            return gap.dropped
        reading, through = self.alignment.reading(0), entries[count] - 1
        splits_calls = history.message(entries[count]).answers
        if (
            reading.role != "user"
            or not reading.understood
            or splits_calls
            or history.covered_by(through) != (0, count)
        ):
            return gap.dropped
        self._stored(0, self.draft.say(reading.message, self.profile, kind="summary", through=through))
        return []

    def _drop(self, points: list[int]) -> None:
        draft = self.draft
        for message in map(self.history.message, points):
            if draft.open and draft.open.point == message.point:
                draft.close_calls(self.profile)
            if not message.answers:  # A result leaves with its call, or stays to keep that call paired.
                draft.add(ev.MessageExcluded, message=message.point)

    def _append(self, index: int) -> None:
        reading = self.alignment.reading(index)
        if reading.understood:
            message = self._with_own_ids(reading.message, index)
            self._stored(index, edits.append(self.draft, self.profile, [message], repair=True)[-1])

    def _with_own_ids(self, message: IncomingMessage, index: int) -> IncomingMessage:
        """A program may rename a reply's calls, or give them ids that they lacked. Results then pair by position."""
        calls = self.draft.open
        if not calls or not message.facts.results or self.draft.match(message) is not None:
            return message
        echo = next((at for at in reversed(range(index)) if self.pieces[at].source == calls.point), None)
        given = (
            () if echo is None or echo in self.alignment.edited else self.alignment.reading(echo).message.facts.calls
        )
        own = {call.id: stored[0] for call, stored in zip(given, calls.calls, strict=False)}
        results = tuple((own.get(id, id), name) for id, name in message.facts.results)
        if results != message.facts.results:
            self.renamed.add(calls.point)
        return message._replace(facts=message.facts._replace(results=results))

    # The bytes

    def _place(self, index: int) -> None:
        piece = self.pieces[index]
        if piece.source:
            self._stored(index, self.history.message(piece.source))
        elif (event := self._pooled(piece.data)) and (item := _within(event, piece.data)):
            source = event.source if isinstance(event, RenditionStored) else event.point
            self.pieces[index] = piece._replace(item=item, source=source)
        else:
            kind: ev.Kind = "orphan" if self.plan.owns_messages else "observed"
            self._stored(index, self.draft.say(self.alignment.reading(index).message, self.profile, kind=kind))

    def _stored(self, index: int, message: MessageAdded) -> None:
        """Points the piece at this message's bytes, or else at a rendition of it, which is stored if it is new."""
        piece, wire = self.pieces[index], self.plan.wire.name
        item = _within(message, piece.data)
        renditions = [self.history.renditions.get(rendition_key(message.point, v)) for v in (wire, wire + RESPELT)]
        for point in filter(None, renditions):
            item = item or _within(self.history.stored[point], piece.data)
        if item is None:
            variant = wire if not renditions[0] and self._is_echo(index, message) else wire + RESPELT
            item = self.draft.add(RenditionStored, source=message.point, variant=variant, data=piece.data).point
        self.pieces[index] = piece._replace(item=item, source=message.point)

    def _is_echo(self, index: int, message: MessageAdded) -> bool:
        """A program's echo of a reply is what the provider has cached, so our own turns should send it too."""
        if not message.request or message.wire != self.plan.wire.name or index in self.alignment.edited:
            return False
        echo = self.alignment.reading(index).message
        same_ids = all(new.id in ("", old[0]) for new, old in zip(echo.facts.calls, message.calls or (), strict=False))
        return echo.data == self.pieces[index].data and (same_ids or message.point in self.renamed)

    def _pooled(self, data: bytes) -> MessageAdded | RenditionStored | None:
        """Returns any event of the history that has these bytes, apart from white space at their ends."""
        history = self.history
        if self.pooled < history.point:
            sent = {source_of(item) for s in history.sent.values() for item in s.items} if not self.pooled else ()
            since = range(self.pooled + 1, history.point + 1) if self.pooled else list(history.stored)
            for event in (*map(self._fetch, sorted(sent)), *map(history.stored.get, since)):
                if isinstance(event, MessageAdded | RenditionStored) and event.data:
                    self.pool[event.data.strip()] = event.point
            self.pooled = history.point
        return self._fetch(self.pool.get(data.strip(), 0))

    def _fetch(self, point: int) -> MessageAdded | RenditionStored | None:
        with suppress(KeyError):
            if point and isinstance(event := self.history.stored[point], MessageAdded | RenditionStored):
                return event
        return None

    # The request

    def _request(self) -> RecordedRequest:
        plan, history, pieces = self.plan, self.history, self.pieces
        items: list[Item] = [piece.item for piece in pieces]  # type: ignore[misc]
        base, parts = _recipe(history, self.profile, items)
        starts = list(accumulate([len(piece.data) + 1 for piece in pieces], initial=0))
        marked = compress(zip(starts, pieces, strict=False), [piece.marks for piece in pieces])
        marks = [[start + offset, text] for start, piece in marked for offset, text in piece.marks]
        given = {"observed": self.first_point, "marks": marks, "edits": self.edits}
        extra = {name: value for name, value in given.items() if value}
        hasher = self._hasher(items)
        size, last = max(starts[-1] - 1, 0), starts[-2] if pieces else 0
        request = self.draft.add(
            ev.RequestIssued,
            turn=0,
            profile=self.profile.point,
            base=base,
            life=self.draft.life,
            parts=parts,
            size=size,
            last=last,
            extra=extra,
            digest=hasher.digest(),
        )
        found = (hasher, self.alignment.known, self.pool, self.pooled)
        memo = LastRecording(
            request.point, plan.endpoint, plan.body._replace(pieces=pieces), plan.described, plan.owns_messages, *found
        )
        return RecordedRequest(request, self.profile, memo)

    def _hasher(self, items: list[Item]) -> Any:
        memo = self.plan.memo
        before = [piece.item for piece in memo.body.pieces] if memo else []
        if memo and before and items[: len(before)] == before:
            hasher = memo.hasher.copy()
            hasher.update(b",".join([b"", *(piece.data for piece in self.pieces[len(before) :])]))
            return hasher
        return sha256(b",".join([piece.data for piece in self.pieces]))


def _agent(profile: ProfileStored) -> tuple[str, str]:
    return profile.name, profile.prefix


def _within(event: ev.LogEvent, data: bytes) -> Item | None:
    whole: bytes = getattr(event, "data", b"")
    if event.erased or (front := whole.find(data)) < 0:
        return None
    return event.point if len(whole) == len(data) else [event.point, front, len(whole) - front - len(data)]


def _recipe(history: History, profile: ProfileStored, items: list[Item]) -> tuple[int, list[Item]]:
    """Returns the point of the earlier request that the recipe builds on, and the recipe's parts."""
    recent = list(history.sent.values())
    if not recent or not items:
        return 0, items
    likeliest = history.sent.get(profile.prefix, recent[-1])
    shared = min(shared_length(items, likeliest.items), likeliest.length)
    if 0 < shared == likeliest.length:
        return likeliest.point, [[0, shared], *items[shared:]]
    parts, base = condense(items, likeliest.items[: likeliest.length]), likeliest
    for other in reversed(recent):  # A call for a title or a summary may have come between.
        if len(parts) <= 16:
            break
        if len(fewer := condense(items, other.items[: other.length])) < len(parts):
            parts, base = fewer, other
    return base.point, parts


def write_reply(draft: Draft, recorded: RecordedRequest, response: AdmittedResponse) -> None:
    """The reply enters the history only if nothing has changed that history since the request."""
    request, profile = recorded.request.point, recorded.profile
    reply = with_earlier_pieces(draft, request, profile, response)
    if _is_next(draft.history, recorded):
        draft.close_calls(profile)
        draft.say(reply, profile, request=request)
    elif draft.history.holds_erased and draft.past.event(request).erased:  # It may quote what was redacted meanwhile.
        end_request(draft, request, "late", usage=reply.usage)
    else:
        draft.say(reply, profile, kind="orphan" if recorded.memo.owns_messages else "observed", request=request)


def write_cut(draft: Draft, recorded: RecordedRequest, response: AdmittedResponse) -> None:
    request = AwaitedRequest(recorded.request.point, recorded.profile)
    record_unfinished(draft, request, response, "cut", is_next=not draft.open and _is_next(draft.history, recorded))


def _is_next(history: History, recorded: RecordedRequest) -> bool:
    latest = max(history.revision, *history.visible()[-1:], *(edit.point for edit in history.edits[-1:]), 0)
    held = history.turn and history.turn.holds_branch
    return recorded.memo.owns_messages and latest < recorded.request.point and not held
