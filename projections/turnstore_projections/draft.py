"""The events of one write, gathered against the history that they follow. Nothing changes until they are stored."""

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, TypeVar

from . import events as ev
from .errors import InvalidInput
from .events import Event, Said, Setup
from .history import History, OpenCalls
from .incoming import Incoming, built
from .jsonio import Json
from .views import Views
from .wires import wire_named
from .wires.neutral import Call

UNKNOWN_OUTCOME = "This call was interrupted, and its outcome is unknown: it may or may not have taken effect."

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")  # within every wire's rules
_IDS_SEARCHED = 32

E = TypeVar("E", bound=Event)


def is_paused(message: Said) -> bool:
    return bool(message.request) and message.kind == "message" and not (message.calls or message.traits & ev.FINAL)


class Draft:
    def __init__(self, history: History, views: Views, branch: str, time: int) -> None:
        self.history, self.views, self.branch, self.time = history, views, branch, time
        self.events: list[Event] = []
        self.open = history.open
        self._setups: dict[str, Setup] = {}
        self._call_ids: set[str] = set()
        self._searching, self._paused_dropped = True, False

    @property
    def next_point(self) -> int:
        return self.history.point + len(self.events) + 1

    def add(self, event_type: type[E], *fields: Any) -> E:
        event: Any = event_type(self.next_point, self.branch, False, self.time, *fields)
        self.events.append(event)
        return event  # type: ignore[no-any-return]

    def store(self, setup: Setup) -> Setup:
        """The setup with its point, stored now unless this ancestry already has it."""
        if point := self.history.profiles.get(setup.digest):
            return self.history.setup(point)
        if setup.digest not in self._setups:
            self._setups[setup.digest] = self.add(Setup, *setup[4:])
        return self._setups[setup.digest]

    def stand(self, setup: Setup | None) -> Setup:
        """Makes a setup the standing one, and returns the standing one."""
        if setup is None:
            return self.history.setup(self.history.standing)
        setup = self.store(setup)
        # On a new fork, a profile that the guard will refuse must not replace the one that it would accept.
        inherited = self.history.inherited
        if setup.point != self.history.standing and (
            not inherited or self.history.setup(inherited).prefix == setup.prefix
        ):
            self.add(ev.Adopted, setup.point)
        return setup

    def say(
        self,
        message: Incoming,
        setup: Setup,
        turn: int = 0,
        kind: ev.Kind = "message",
        request: int = 0,
        through: int = 0,
    ) -> Said:
        """Adds a message, if it may come next: results for the open calls, and anything else once there are none."""
        facts = message.facts
        answers = self._pair(message) if kind not in ("summary", "orphan", "observed") else None
        if kind in ("message", "boundary") and not (request or answers or self._paused_dropped):
            self._drop_paused_replies()
        signed = facts.reasoning and not message.foreign
        calls = self._named(facts.calls) if facts.calls else None
        origin = f"{setup.signer}/{setup.binding}" if signed else None
        said = Said._make(
            (
                self.next_point, self.branch, False, message.time or self.time,
                message.wire, facts.role, kind, message.traits, turn, request, through, calls, answers,
                message.agent or setup.name, origin, facts.markers, message.usage, message.stop_reason,
                message.cuts, message.attachment, message.data,
            )
        )  # fmt: skip
        self.events.append(said)
        if (calls or answers) and kind not in ("orphan", "observed"):
            still = OpenCalls.after(self.open, said)
            self.open = still if still and still.waiting else None
        return said

    def answer(self, call_id: str, content: Json, is_error: bool, setup: Setup, turn: int) -> Said:
        return self.say(self._result(call_id, content, is_error), setup, turn)

    def close_calls(
        self, setup: Setup, turn: int = 0, note: str = UNKNOWN_OUTCOME, results: Mapping[str, Json] | None = None
    ) -> None:
        for call_id, content in (results or {}).items():
            self.answer(call_id, content, False, setup, turn)
        for call in self.waiting():
            self.close_call(call.id, setup, turn, note)

    def close_call(
        self, call_id: str, setup: Setup, turn: int, note: str = UNKNOWN_OUTCOME, time: int | None = None
    ) -> None:
        self.say(self._result(call_id, note, note is UNKNOWN_OUTCOME)._replace(time=time), setup, turn, "notice")

    def _result(self, call_id: str, content: Json, is_error: bool) -> Incoming:
        """A result, in the wire of its call."""
        open = self.open
        found = open and next((open.calls[index] for index in open.waiting if open.calls[index][0] == call_id), None)
        if not (open and found):
            raise self._no_such_call(call_id)
        call, wire = Call(*found), wire_named(open.wire)
        result = built(wire, wire.result(call, content, is_error))
        facts = result.facts._replace(results=((call.id, call.name),))
        return Incoming(result.wire, result.data, facts, result.traits | ev.BUILT)

    def waiting(self) -> list[Call]:
        return [Call(*self.open.calls[index]) for index in self.open.waiting] if self.open else []

    def match(self, message: Incoming) -> list[int] | None:
        """The positions of the open calls that the message answers, or None if any of its results has no call."""
        if self.open is None or self.open.wire != message.wire:
            return None
        waiting, answers = self.open.waiting[:], []
        for call_id, name in message.facts.results:
            field, wanted = (0, call_id) if call_id else (1, name)
            index = next((index for index in waiting if self.open.calls[index][field] == wanted), None)
            if index is None:
                return None
            waiting.remove(index)
            answers.append(index)
        return answers

    def _drop_paused_replies(self) -> None:
        """A paused reply holds an unfinished server-side call, which providers refuse ahead of anything new."""
        for point in reversed(self.history.entries):
            if not is_paused(self.history.message(point)):
                break
            self.add(ev.Excluded, point)
        self._paused_dropped = True

    def _pair(self, message: Incoming) -> list[int] | None:
        answers = self.match(message) if message.facts.results else None
        if message.facts.results and answers is None:
            raise self._no_such_call(", ".join(call_id or name for call_id, name in message.facts.results))
        if self.open and (not answers or (message.facts.mixed and len(answers) < len(self.open.waiting))):
            raise self.calls_open()
        return answers

    def _named(self, calls: tuple[Call, ...]) -> list[list[str]]:
        """Gives each call an id, and an alias where other wires would refuse that id or have seen it before."""
        named = []
        for index, call in enumerate(calls):
            if self._reused(call.id) or not _PORTABLE_ID.fullmatch(call.id):
                fresh = "call_" + sha256(f"{self.next_point} {index} {call.id}".encode()).hexdigest()[:24]
                call = call._replace(alias=fresh) if call.id else call._replace(id=fresh)
            named.append(list(call if call.alias else call[:3] if call.kind else call[:2]))
        return named

    def _reused(self, call_id: str) -> bool:
        """Searching the history's ids is quick for a few calls. A bulk append reads them into its set instead."""
        if len(self._call_ids) >= _IDS_SEARCHED and self._searching:
            self._call_ids.update(self.history.call_ids.decode().split("\n"))
            self._searching = False
        reused = call_id in self._call_ids or (self._searching and f"\n{call_id}\n".encode() in self.history.call_ids)
        self._call_ids.add(call_id)
        return reused

    def calls_open(self) -> InvalidInput:
        return InvalidInput(f"Tool calls are still open: {self._listed()}.", "Give each one its tool result first.")

    def _no_such_call(self, call_id: object) -> InvalidInput:
        remedy = f"The open calls are: {self._listed()}." if self.open else "Each call takes one result, after it."
        return InvalidInput(f"No tool call {call_id!r:.200} is open.", remedy)

    def _listed(self) -> str:
        return ", ".join(repr(call.id) for call in self.waiting())
