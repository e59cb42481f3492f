"""A handle on one branch. It holds no history of its own, so any number of handles agree."""

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

from turnstore_projections import edits, events as ev, payloads, turns
from turnstore_projections.draft import Draft
from turnstore_projections.errors import Conflict, InvalidInput, NotFound
from turnstore_projections.incoming import Annotated, Input, admit
from turnstore_projections.jsonio import Json, Object, dumps, loads
from turnstore_projections.message import Event, Message
from turnstore_projections.names import check_count, check_name, check_optional_name
from turnstore_projections.profile import Profile, cache_key_for, profile_of, setup_for
from turnstore_projections.recipes import Payload
from turnstore_projections.views import seen_by
from turnstore_projections.wires import wire_named
from turnstore_projections.wires.neutral import ToolCall

from . import entering, pages, requests
from .folded import Folded, load
from .leases import Leases
from .log.branches import Ref, Tip
from .pages import Page, Span
from .reader import Reader, check_live
from .requests import Request
from .tree import Node, tree_of
from .turn import Entered, Turn, open_calls

if TYPE_CHECKING:
    from turnstore_projections.ledger import Ledger

    from .audit.erasure import Receipt

T = TypeVar("T")


class Branch:
    """Made by `Store.conversation`, `Store.branch` or `fork`."""

    def __init__(self, leases: Leases, ref: Ref, profile: Profile | None = None) -> None:
        self._leases, self._journal, self._ref = leases, leases.journal, ref
        self._pinned = self._setup(profile)

    @property
    def id(self) -> str:
        return self._ref.id

    @property
    def conversation(self) -> str:
        return self._ref.root

    @property
    def forked_at(self) -> int | None:
        return self._ref.forked_at or None

    @property
    def head(self) -> int:
        return Reader(self._journal.log, self._ref).tip.head

    @property
    def owner(self) -> str | None:
        return self._read(lambda folded: folded.history.owner)

    @property
    def metadata(self) -> Object:
        """What was given to `conversation()` or `fork()` when this branch was made."""
        first: Any = self._journal.scan(self._ref, lambda reader: reader.event(self._ref.forked_at + 1))
        return loads(first.metadata) if first.metadata else {}

    @property
    def profile(self) -> Profile:
        """The open turn's profile, or else the standing one, with its system prompt and tools in the wire's form."""
        return profile_of(self._read(lambda folded: folded.history.active))

    @property
    def open_calls(self) -> list[ToolCall]:
        """The tool calls that still need a result."""
        return self._read(open_calls)

    @property
    def status(self) -> str:
        """One of "idle", "running" and "suspended"."""
        status = self._read(lambda folded: folded.history.turn.status if folded.history.turn else "")
        return {"open": "running", "suspended": "suspended"}.get(status, "idle")

    # Turns

    def turn(
        self,
        *input: Input,
        profile: Profile | None = None,
        key: str | None = None,
        actor: str | None = None,
        interrupt: bool = False,
    ) -> Turn:
        """Takes the branch and stores the input. With no input, it continues from the history as it is.

        `profile` holds for this turn only. Repeating a `key` resumes that turn, or gives its reply if it finished.
        """
        own, hold = self._setup(profile), os.urandom(9).hex()
        key, actor = check_optional_name(key, "key"), check_optional_name(actor, "actor")

        def decide(draft: Draft, dead: str | None) -> Entered:
            if key is not None and key in draft.history.keys:
                reader = Reader(self._journal.log, self._ref)
                return entering.repeat(draft, reader, key, input, hold, actor, interrupt=interrupt, dead=dead)
            turns.make_way(draft, interrupt=interrupt, dead=dead)
            setup = draft.store(own) if own else draft.stand(self._pinned)
            point = turns.start(draft, hold, setup, admit(wire_named(setup.wire), input), key, actor).point
            return Entered(point, setup, point)

        def enter() -> Entered:
            return self._leases.when_free(self._ref, decide, durable=False, holder=True)

        return Turn(self._leases, self._ref, hold, enter(), enter)

    def resume(self, *, actor: str | None = None) -> Turn:
        """Takes up the suspended turn. Of several callers one wins, and the rest get `Conflict`."""
        hold, actor = os.urandom(9).hex(), check_optional_name(actor, "actor")
        entered = self._journal.write(
            self._ref, lambda draft: entering.taken_up(draft, turns.resume(draft, hold, actor)), holder=True
        )
        return Turn(self._leases, self._ref, hold, entered)

    def rejoin(self, token: str, request: Request | None = None) -> Turn:
        """The open turn with this `Turn.token`, in any process: for a holder that works over several web requests.

        Given the `request` whose response is at hand, a turn that has been stopped comes back too, to log it as late.
        """

        def find(draft: Draft) -> Entered:
            if request is not None and not turns.is_held(draft.history, token):
                return Entered(request.turn or 0, request._setup, 0, None, (request.point, request._setup))
            turn = turns.held(draft, token)
            return entering.as_it_stands(draft.history, turn, turn.id)

        turn = Turn(self._leases, self._ref, token, self._journal.write(self._ref, find))
        turn.renew()
        return turn

    def interrupt(self) -> bool:
        """Ends the running or suspended turn, from any process. False if there was none."""

        def decide(draft: Draft) -> bool:
            turns.make_way(draft, interrupt=True)
            return bool(draft.events)

        return self._journal.write(self._ref, decide)

    # Other writes

    def append(
        self,
        *messages: Input,
        key: str | None = None,
        state: Mapping[str, Json] | None = None,
        expect: int | None = None,
        rewind: int | None = None,
        repair: bool = False,
    ) -> list[Message]:
        """Adds messages without a model call, and sets named `state`, after any `rewind`: all or nothing.

        It is a `Conflict` if the head is not at `expect`. With `repair`, calls that go unanswered are closed, and a
        result with no call is stored as an "orphan", which no request holds. State that may quote messages belongs
        under a name that starts with "quoting:", which any redaction in the conversation destroys.
        """
        key, rewind = check_optional_name(key, "key"), _point(rewind)
        expect = None if expect is None else check_count(expect, "expected head")

        def decide(draft: Draft, dead: str | None) -> list[ev.Said]:
            history = draft.history
            if key is not None and key in history.keys:
                reader = Reader(self._journal.log, self._ref)
                return entering.earlier_use(reader, history.keys[key][0], ev.Keyed, messages)[1]
            if expect is not None and expect != history.point:
                raise Conflict(f"Branch {self.id!r} is at point {history.point}, not {expect}.", "Read it again.")
            added = []
            if messages or key is not None or rewind:
                turns.make_way(draft, dead=dead)
            if rewind:
                edits.check_reached(draft, rewind)
                edits.rewind(draft, load(Reader(self._journal.log, self._ref), rewind).history)
            if messages or key is not None:
                setup = draft.stand(self._pinned)
                admitted = admit(wire_named(setup.wire), messages)
                if key is not None:
                    draft.add(ev.Keyed, key, len(admitted))
                added = edits.append(draft, setup, admitted, repair=repair)
            edits.set_state(draft, {} if state is None else state)
            return added

        return list(map(Message, self._leases.when_free(self._ref, decide, durable=True, holder=False)))

    def fork(
        self,
        at: int | None = None,
        *,
        before: int | None = None,
        boundary: str | None = None,
        id: str | None = None,
        profile: Profile | None = None,
        results: Mapping[str, Json] | None = None,
        metadata: Mapping[str, Json] | None = None,
    ) -> "Branch":
        """A new branch with this one's history through `at`, or up to `before`, or as it is now.

        `boundary` follows that history as a message of its own. `results` answers calls that are open at the point.
        """
        if before is not None:
            if at is not None:
                raise InvalidInput("A fork has one point.", "Pass either `at` or `before`.")
            at = check_count(before, "point", 1) - 1
        if not isinstance(results, Mapping | None):
            raise InvalidInput("A fork's results are a dict.", "Map each open call's id to its result.")
        setup, packed = self._setup(profile), pack_metadata(metadata)
        id = uuid4().hex if id is None else check_name(id, "branch id")
        ref = self._journal.fork(self._ref, _point(at), id, lambda d: edits.fork(d, setup, boundary, results, packed))
        return Branch(self._leases, ref)

    def compact(self, summary: str | Annotated, through: int | None = None, *, as_of: int | None = None) -> Message:
        """Replaces the history through a point, by default the head, with a summary. The originals stay in the log.

        It is a `Conflict` if what it covers changed after `as_of`: the head when you read it, by default `through`.
        """
        return Message(self._journal.write(self._ref, lambda draft: edits.compact(draft, summary, through, as_of)))

    def rewind(self, to: int) -> None:
        """Returns the branch to its state at a point. What came after stays in the log."""
        self.append(rewind=check_count(to, "point"))

    def exclude(self, point: int) -> None:
        """Keeps one message out of later requests. A call goes with its results; a result leaves a placeholder."""
        check_count(point, "point")
        self._journal.write(self._ref, lambda draft: edits.exclude(draft, point))

    def redact(self, point: int, *, reason: str | None = None) -> list[Message]:
        """Destroys one message on every branch that has it. Returns the summaries that covered it."""
        from .audit.erasure import redact

        return redact(self._journal, self._ref, point, reason)

    def delete(self, *, reason: str | None = None, dry_run: bool = False) -> "Receipt":
        """Removes this branch, and destroys all of it that no surviving fork inherits."""
        from .audit.erasure import delete

        return delete(self._journal, self._ref, reason, dry_run)

    # Reads

    def payload(self, at: int | None = None, *, profile: Profile | None = None) -> Payload:
        """The request body for a point, by default the head. It writes nothing."""
        setup = self._setup(profile)
        return self._read(lambda f: payloads.project(f.history, f.views, setup or f.history.active), at)

    def messages(self, at: int | None = None) -> list[Message]:
        """What the model sees at a point, by default the head."""
        return list(map(Message, self._read(lambda folded: seen_by(folded.history, folded.history.active), at)))

    def message(self, point: int) -> Message:
        """The message at a point of this branch's history, even if it has been compacted or rewound."""
        check_count(point, "point", 1)
        event = self._journal.scan(self._ref, lambda reader: reader.find(point))
        if not isinstance(event, ev.Said):
            raise NotFound(
                f"Branch {self.id!r} has no message at point {point}.", "Take the point from the branch's transcript."
            )
        return Message(event)

    def state(self, name: str, at: int | None = None) -> Json:
        """The value that `append(state=)` last gave this name, or None."""
        return self._state(lambda names: [name] if name in names else [], at).get(name)

    def states(self, prefix: str = "", at: int | None = None) -> dict[str, Json]:
        """Every value whose name starts with `prefix`, by name, the latest set last."""
        return self._state(lambda names: [name for name in names if name.startswith(prefix)], at)

    def state_names(self, at: int | None = None) -> list[str]:
        return self._read(lambda folded: list(folded.history.state), at)

    def _state(self, choose: Callable[[Mapping[str, int]], list[str]], at: int | None) -> dict[str, Json]:
        def values(folded: Folded) -> list[Any]:
            return [folded.history.stored[folded.history.state[name]] for name in choose(folded.history.state)]

        return {event.name: loads(event.value) for event in self._read(values, at)}

    def transcript(
        self, *, limit: int | None = None, cursor: int | str | None = None, reverse: bool = False
    ) -> Page[Message, int]:
        """What a person saw, in the order that it happened: compacted turns included, rewound ones not."""
        return self._journal.scan(self._ref, lambda reader: pages.transcript(reader, Span(limit, cursor, reverse)))

    def events(
        self,
        *,
        limit: int | None = None,
        cursor: int | str | None = None,
        reverse: bool = False,
        inherited: bool = False,
    ) -> Page[Event, int]:
        """This branch's own events, or with `inherited` all from the conversation's first."""
        span = Span(limit, cursor, reverse)
        return self._journal.scan(self._ref, lambda reader: pages.events(reader, span, inherited))

    def requests(
        self,
        *,
        limit: int | None = None,
        cursor: int | str | None = None,
        reverse: bool = False,
        inherited: bool = False,
    ) -> Page[Request, int]:
        """The requests made on this branch, or with `inherited` those before its fork too."""
        return requests.listing(self._journal, self._ref, Span(limit, cursor, reverse), inherited)

    def changes(self, mark: Tip | None = None) -> pages.Changes:
        """The stored events since an earlier call's `mark`, inherited ones too, to keep a projection of one's own."""
        return self._journal.scan(self._ref, lambda reader: pages.changes(reader, mark))

    def tree(self) -> Node:
        """The whole conversation, from its root."""
        check_live(self._ref, self._journal.log.tip(self._ref))
        return tree_of(self._journal.log, self._ref)

    def ledger(self, *, forks: bool = False) -> "Ledger":
        """What each request of this branch, or with `forks` of its whole conversation, did with the prompt cache."""
        from .audit.ledger import ledger_of

        return ledger_of(self._journal, self._ref, forks)

    def __repr__(self) -> str:
        return f"Branch(id={self.id!r})"

    def _read(self, use: Callable[[Folded], T], at: int | None = None) -> T:
        return self._journal.read(self._ref, use, _point(at))

    def _setup(self, profile: Profile | None) -> ev.Setup | None:
        return None if profile is None else setup_in(self._ref, profile)


def setup_in(ref: Ref, profile: Profile) -> ev.Setup:
    if not isinstance(profile, Profile):
        raise InvalidInput(
            f"A value of type {type(profile).__name__} is not a profile.", "Make one with turnstore.Profile()."
        )
    return setup_for(profile, cache_key_for(ref.tenant, ref.root))


def pack_metadata(metadata: Mapping[str, Json] | None) -> bytes:
    if not isinstance(metadata, Mapping | None):
        raise InvalidInput(f"The metadata is of type {type(metadata).__name__}.", "Pass a dict.")
    return dumps(metadata, "metadata") if metadata else b""


def _point(at: int | None) -> int | None:
    if at is not None and check_count(at, "point") < edits.FIRST_POINT:
        raise InvalidInput(f"Point {at} comes before the history starts.", f"The nearest is {edits.FIRST_POINT}.")
    return at
