"""Recorded requests, each with what came of it."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, partial
from typing import Literal, NamedTuple, TypeVar, cast

from turnstore_projections.commands.draft import Draft
from turnstore_projections.commands.outcomes import AwaitedRequest, check_issued_to
from turnstore_projections.errors import Erased, InvalidInput, NotFound
from turnstore_projections.format import events as ev
from turnstore_projections.format.recipes import Omission, Payload, Replayer, payload_around, request_id, request_id_at
from turnstore_projections.history.message import Message, response_of, to_datetime
from turnstore_projections.jsonio import Json, loads
from turnstore_projections.validation import MAX_NAME, check_name
from turnstore_projections.wires.neutral import Usage

from ..log.branches import BranchRef, Log
from . import loading
from .journal import Journal
from .pages import Page, Span, whole
from .reader import Reader, StaleRead, check_not_erased

T = TypeVar("T")

Outcome = Literal["answered", "failed", "cut", "late", "unknown"]

_REPLY_WITHIN = 10_000  # points after a page's newest request
_ID = re.compile(r"(.+)@([0-9]{1,18})(?:\.([1-9][0-9]{0,17}))?", re.DOTALL)


class Request:
    """A payload that was recorded and handed out. In a listing, its body is rebuilt and checked when first read."""

    id: str
    branch: str
    point: int
    turn: int | None
    agent: str
    wire: str
    model: str
    erased: bool

    def __init__(
        self,
        event: ev.RequestIssued,
        profile: ev.ProfileStored,
        rebuild: Callable[[], Payload],
        answers: Sequence[ev.MessageAdded | ev.RequestEnded] = (),
    ) -> None:
        self.id = request_id(event)
        self.branch, self.point, self.turn, self.erased = event.branch, event.point, event.turn or None, event.erased
        self.agent, self.wire, self.model = profile.name, profile.wire, profile.model
        self._time, self._rebuild = event.time, rebuild
        self._payload: Payload | None = None
        self._said: ev.MessageAdded | None = None
        self._logged: ev.RequestEnded | None = None
        for answer in answers:
            if isinstance(answer, ev.MessageAdded):
                self._said = answer
            else:
                self._logged = answer

    @property
    def payload(self) -> Payload:
        self._payload = self._payload or self._rebuild()
        return self._payload

    @property
    def body(self) -> bytes:
        return self.payload.body

    @property
    def path(self) -> str:
        return self.payload.path

    @property
    def headers(self) -> dict[str, str]:
        return self.payload.headers

    @property
    def omitted(self) -> tuple[Omission, ...]:
        return self.payload.omitted

    @property
    def time(self) -> datetime:
        return to_datetime(self._time)

    @property
    def outcome(self) -> Outcome:
        """What had come of it when it was read. It is "unknown" until a response or a failure is recorded."""
        return self._logged.outcome if self._logged else "answered" if self._said else "unknown"

    @property
    def reply(self) -> Message | None:
        """What entered the history."""
        return Message(self._said) if self._said else None

    @property
    def response(self) -> Json:
        """The provider's whole response. A stream's events have been folded into one."""
        if self._logged:
            return loads(self._logged.response) if self._logged.response else None
        return response_of(self._said) if self._said and self._said.cuts is not None else None

    @property
    def error(self) -> str | None:
        return self._logged.error if self._logged else None

    @property
    def usage(self) -> Usage | None:
        answer = self._logged or self._said
        return Usage(*answer.usage) if answer and answer.usage else None

    def __repr__(self) -> str:
        return f"Request(id={self.id!r}, agent={self.agent!r}, model={self.model!r}, outcome={self.outcome!r})"


def awaited(draft: Draft, request: Request, hold: str) -> AwaitedRequest:
    """The stored request that a caller has a response to, if it is this branch's and was issued to this holder."""
    if not isinstance(request, Request):
        raise InvalidInput(f"A value of type {type(request).__name__} is not a request.", "Pass the Request itself.")
    event = draft.past.event(request.point) if request.point <= draft.history.point else None
    # Ids repeat in other tenants and databases, so the time has to agree as well.
    if not isinstance(event, ev.RequestIssued) or (draft.branch, event.branch, to_datetime(event.time)) != (
        request.branch,
        request.branch,
        request.time,
    ):
        raise NotFound(f"Branch {draft.branch!r} did not make request {request.id!r}.", "Use the branch that did.")
    check_issued_to(draft, event, hold)
    return AwaitedRequest(event.point, cast(ev.ProfileStored, draft.past.event(event.profile)))


def replay(log: Log, tenant: str, id: str) -> Request:
    """Rebuilds one request from the database alone, never from this process's cache."""
    return read_at(log, tenant, id, _replay)


def read_at(log: Log, tenant: str, id: str, use: Callable[[Reader, int], T]) -> T:
    """Runs `use` on the branch and the point that a request's id names, again if an erasure overtakes it."""
    branch, point, life = parse_id(id)
    while (found := log.find(tenant, branch)) and life <= found[0].life:
        if life < found[0].life or found[1].buried:
            raise Erased(f"Request {id!r} was erased with its conversation.", "It can no longer be replayed.")
        check_not_erased(*found)
        with suppress(StaleRead):
            return use(Reader(log, *found, cached=False), point)
    raise no_such_request(id)


def _replay(reader: Reader, point: int) -> Request:
    if reader.ref.forked_at < point <= reader.tip.head and (request := _from_snapshot(reader, point)):
        return request
    events = _by_point(reader, point) if reader.ref.forked_at < point <= reader.tip.head else {}
    event = events.get(point)
    if not isinstance(event, ev.RequestIssued):
        raise no_such_request(request_id_at(reader.ref.id, point, reader.ref.life))
    payload = Replayer(events).payload(event)
    return _with_answers(reader, [event], events, lambda _: payload)[0]


def _from_snapshot(reader: Reader, point: int) -> Request | None:
    """A long history is taken from a snapshot's view, if the request's own digest proves that it starts with it."""
    if point < loading.SNAPSHOT_FROM or not isinstance(event := reader.event(point), ev.RequestIssued) or event.erased:
        return None
    if not isinstance(profile := reader.event(event.profile), ev.ProfileStored) or profile.erased:
        return None
    views = (view for view in loading.views_reaching(reader, point, profile) if not view.omitted)
    payload = next(filter(None, (payload_around(view.buffer[: event.size], event, profile) for view in views)), None)
    return _with_answers(reader, [event], {profile.point: profile}, lambda _: payload)[0] if payload else None


class RequestAddress(NamedTuple):
    """The parts of a request's id."""

    branch: str
    point: int
    life: int


def parse_id(id: str) -> RequestAddress:
    if not (parts := _ID.fullmatch(check_name(id, "request id", 2 * MAX_NAME))):
        raise no_such_request(id)
    return RequestAddress(check_name(parts[1], "branch id"), int(parts[2]), int(parts[3] or 0))


def no_such_request(id: object) -> NotFound:
    return NotFound(
        f"There is no request {id!r:.300}.", "Take the id from the branch's requests; it has the form BRANCH@POINT."
    )


def listing(journal: Journal, ref: BranchRef, span: Span, inherited: bool) -> Page[Request, int]:
    def read(reader: Reader) -> Page[Request, int]:
        seen: dict[int, ev.LogEvent] = {}

        def requests() -> Iterator[ev.RequestIssued]:
            for event in span.scan(reader, whole(reader, inherited)):
                if isinstance(event, ev.RequestIssued):
                    yield event
                elif isinstance(event, ev.ProfileStored) or (isinstance(event, ev.MessageAdded) and event.request):
                    seen[event.point] = event

        taken, cursor = span.take(requests())
        newest = max((event.point for event in taken), default=0)
        replayer = cache(lambda: Replayer(journal.scan(ref, lambda reader: _by_point(reader, newest))))

        def rebuild(event: ev.RequestIssued) -> Payload:
            return replayer().payload(replayer().events[event.point])  # type: ignore[arg-type]

        return Page(_with_answers(reader, taken, seen, rebuild), cursor)

    return journal.scan(ref, read)


def _by_point(reader: Reader, through: int) -> dict[int, ev.LogEvent]:
    return {event.point: event for event in reader.read(1, through).events}


def _with_answers(
    reader: Reader,
    requests: list[ev.RequestIssued],
    seen: dict[int, ev.LogEvent],
    rebuild: Callable[[ev.RequestIssued], Payload],
) -> list[Request]:
    """Pairs requests with what came of them. `seen` holds the replies that lie among the requests."""
    if not requests:
        return []
    answers: dict[int, list[ev.MessageAdded | ev.RequestEnded]] = {}
    for event in (*seen.values(), *reader.sparse("outcome")):
        if isinstance(event, ev.MessageAdded | ev.RequestEnded):
            answers.setdefault(event.request, []).append(event)
    for reply in _replies_beyond(reader, requests, answers):
        answers.setdefault(reply.request, []).append(reply)
    for point in {request.profile for request in requests} - seen.keys():
        seen[point] = reader.event(point)
    return [Request(r, seen[r.profile], partial(rebuild, r), answers.get(r.point, ())) for r in requests]  # type: ignore[arg-type]


def _replies_beyond(
    reader: Reader, requests: list[ev.RequestIssued], known: Mapping[int, Sequence[ev.LogEvent]]
) -> Iterator[ev.MessageAdded]:
    """Finds replies that lie past the page. Only a recorded program's can come after its next request."""
    newest = max(request.point for request in requests)
    overlapping = {r.point for r in requests if r.extra and r.extra.get("observed")}
    wanted = {point for point in (newest, *overlapping) if not any(map(_settles, known.get(point, ())))}
    for event in reader.scan(newest + 1, min(newest + _REPLY_WITHIN, reader.tip.head)) if wanted else ():
        if isinstance(event, ev.MessageAdded) and event.request in wanted:
            wanted.remove(event.request)
            yield event
        elif isinstance(event, ev.RequestIssued):
            wanted &= overlapping
        if not wanted:
            return


def _settles(answer: ev.LogEvent) -> bool:
    """Says whether nothing more can come of the request. A cut or late response may have its text follow it."""
    return not isinstance(answer, ev.RequestEnded) or answer.outcome == "failed"
