"""One live Strands agent and its branch, kept in step."""

from typing import Any, cast
from uuid import uuid4

from strands import Agent

from turnstore_projections.errors import Conflict, TurnstoreError
from turnstore_projections.format.events import QUOTING, MessageAdded
from turnstore_projections.jsonio import Json, Object
from turnstore_projections.wires.json_access import obj

from ...branch import Branch
from ..backend import Hold
from ..window import Change, View, Window
from . import private
from .messages import WIRE, Known, decoded, difference, encoded
from .state import State, is_interrupted


class Link:
    """It does not refer to its agent, so that a dropped agent is freed and loses its hold."""

    def __init__(self, branch: Branch, agent: Agent) -> None:
        """A stored history replaces the agent's own, which otherwise becomes the first."""
        self.hold, self._branch, self._window = Hold(branch), branch, Window(branch, WIRE)
        self._state, self._view, status = State(agent), self._window.read(), branch.status
        self._entries: list[MessageAdded] = []
        self._known: list[Known] = []
        self._objects: list[Any] = []  # the agent's own objects for those
        self._stateful = agent.model.stateful
        view = self._view
        if status == "running" and view.entries and view.entries[-1].calls:
            view = view._replace(entries=view.entries[:-1])  # or Strands would answer another agent's calls
        self._state.load(agent, view.state, paused=status == "suspended")
        if view.stored:
            agent.messages = []
            self._load(agent, view)
        elif agent.messages:
            self.save(agent)

    def enter(self, agent: Agent) -> None:
        """Takes the branch, stores what the agent changed meanwhile, and gives it what others did."""
        interrupted = is_interrupted(agent)
        if agent.model.stateful != self._stateful:
            self.save(agent)
            self._stateful, agent.messages[:] = agent.model.stateful, []
            self._entries, self._known = [], []
        resumed = self.hold.take(resume=interrupted or private.resumes_checkpoint(agent))
        try:
            view = self._window.read()
            stale = interrupted and not (resumed and self._state.pauses_as_stored(view.state))
            self._state.load(agent, view.state, paused=resumed)
            unmoved = view.entries == self._entries  # so nothing will be overwritten
            self._load(agent, self._window.read() if self.save(agent, thorough=not unmoved) else view)
            if stale:
                raise Conflict("The interrupt that this agent would resume is over.", "Invoke it with a new prompt.")
        except BaseException:
            self.hold.release(suspend=resumed, failed=True)
            raise

    def leave(self, agent: Agent, stop_reason: str | None) -> None:
        """A paused invocation keeps the branch. Of any other, open calls get results that say what is known."""
        paused = is_interrupted(agent) or stop_reason == "checkpoint"
        try:
            self.save(agent)
        finally:
            self.hold.release(suspend=paused, failed=stop_reason is None)
        if not paused and self._entries and self._entries[-1].calls:
            self._load(agent, self._window.read())

    def save(self, agent: Agent, *, thorough: bool = True) -> bool:
        """Stores how the agent differs from what it last read or wrote. False if its messages do not.

        Only a `thorough` one looks inside every message. Otherwise an edit made in place waits for the next that is.
        """
        with self.hold.lock:
            messages, count = cast(list[Object], agent.messages), len(self._known)
            grown = not thorough and len(self._objects) == count and messages[:count] == self._objects
            changes, new = ([], messages[count:]) if grown else difference(self._known, messages)
            if self._stateful:
                changes = []
            state = self._state.changes(agent)
            quotes = bool(changes) or any(name.startswith(QUOTING) for name in state)
            in_step = self._append(agent, new, {} if quotes else state)
            if quotes:
                self._window.rewrite(self._view, changes, state)
            self._state.saved(state)
            if changes or not in_step:
                self._entries = []
                self._load(agent, self._window.read())
            self._objects = agent.messages[:]
            return bool(changes or new)

    def redact(self, agent: Agent, message: Object) -> None:
        """Destroys the stored original. The agent's replacement, and its other edits, are then stored afresh."""
        with self.hold.lock:
            id = message.get("tracking_id", uuid4().hex)
            points = [found.point for found in self._branch.messages() if obj(found.extra).get("tracking_id") == id]
            points = points or [p for known in self._known if known.message["tracking_id"] == id for p in known.points]
            for point in points:
                self._branch.redact(point, reason="Redacted by a guardrail.")
            if points:
                self._state.redacted()
                self._window.rewrite(self._window.read(), [Change(points, [encoded(message)])])
                self._know(self._window.read())
            self.save(agent)

    def _append(self, agent: Agent, new: list[Object], state: dict[str, Json]) -> bool:
        """False where the store added to the messages or changed them, as when it repairs text."""
        if not new and not state:
            return True
        for message in new:
            message["tracking_id"] = message.get("tracking_id") or str(uuid4())
        try:
            added = self._window.append(self.hold, [encoded(message, agent.name) for message in new], state)
        except TurnstoreError:  # they must not reach the model, nor turn up later after somebody else's turn
            del agent.messages[len(agent.messages) - len(new) :]
            raise
        known = decoded(added)
        self._entries, self._known = self._entries + added, self._known + known
        return all(stored.kind == "message" for stored in added) and [entry.message for entry in known] == new

    def _know(self, view: View) -> None:
        self._view, self._entries, self._known = view, view.entries, decoded(view.entries)

    def _load(self, agent: Agent, view: View) -> None:
        """Messages that are as they were stay the same objects, since Strands holds some by identity."""
        if self._stateful:
            self._view, self._entries = view, []
            self._known = [Known((), {**message}) for message in agent.messages]
            return
        if view.entries and view.entries == self._entries:
            self._view, self._entries = view, view.entries
            return
        self._know(view)
        own: dict[Any, Any] = {message.get("tracking_id"): message for message in agent.messages}
        fresh: Any = (known.message for known in decoded(view.entries))
        agent.messages[:] = [mine if (mine := own.get(new["tracking_id"])) == new else new for new in fresh]
        self._objects = agent.messages[:]
