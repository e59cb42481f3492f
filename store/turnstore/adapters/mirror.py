"""A branch as a framework's own records, kept in memory and proved current on each use.

A backend writes one record with each append: JSON state that names messages by number and never holds their text.
"""

import re
from bisect import bisect_left, bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import dropwhile, takewhile
from threading import Lock
from typing import Any, ClassVar, Generic, TypeVar

from turnstore_projections.commands.inputs import Annotated
from turnstore_projections.errors import Conflict, Erased, NotFound
from turnstore_projections.format import events as ev
from turnstore_projections.format.events import QUOTING, MessageAdded
from turnstore_projections.jsonio import Json, Object, loads
from turnstore_projections.payloads.profile import Profile
from turnstore_projections.validation import check_count, check_name

from ..branch import Branch, address_of
from ..engine.reader import not_found
from ..process_fork import ForkAware
from ..store import Store
from .backend import profile_in
from .chat import WIRE

T = TypeVar("T")
H = TypeVar("H")
M = TypeVar("M", bound="Mirror[Any]")

CACHE_BYTES = 128 * 1024 * 1024
_BYTES_AN_EVENT = 900  # of Python's own, with what a mirror indexes
_BYTES_A_BRANCH = 4000
_GENERATION = re.compile(r"#[0-9]+\Z")


class _Moved(Exception):
    """Another write came first. Decide again."""


class Mirror(Generic[H]):
    """The fold of one branch's events. `head` is where the framework stands, and goes back with a rewind."""

    STATE: ClassVar[str]
    COPIES: ClassVar[int]  # of a message's stored size that it holds in memory, once decoded

    def __init__(self, branch: Branch, start: H) -> None:
        self.branch, self.head = branch, start
        self.owner: str | None = None
        self.point = self.redacted_at = 0
        self.weight = _BYTES_A_BRANCH
        self.messages: list[MessageAdded] = []  # by number
        self._billed = False  # a recording client has stored the usage of the reply that comes next
        self._heads: list[tuple[int, H]] = [(0, start)]
        self._loose: list[MessageAdded] = []  # not yet known to be the backend's or anyone else's

    def recorded(self, record: Object, event: ev.StateSet, quoted: bytes) -> None:
        """Takes in a record. The messages that it added are the last of `messages`."""
        raise NotImplementedError

    def overheard(self, number: int) -> None:
        """Takes in a message that somebody else put in the history."""
        raise NotImplementedError

    def move(self, head: H, point: int) -> None:
        self.head = head
        self.passed(head, point)

    def passed(self, head: H, point: int) -> None:
        """Notes where a rewind to this point would leave the framework."""
        self._heads.append((point, head))

    def rewound(self, event: ev.BranchRewound) -> None:
        self.move(self._heads[bisect_right(self._heads, event.to, key=lambda pair: pair[0]) - 1][1], event.point)

    def fold(self, events: Sequence[ev.LogEvent]) -> None:
        quoted = b""
        for event in events:
            if type(event) is MessageAdded and event.kind == "observed":
                self._billed |= bool(event.usage)
            elif type(event) is MessageAdded:
                self._loose.append(event)
                self._billed &= event.role != "assistant"
                self.weight += _BYTES_AN_EVENT + self.COPIES * (len(event.data) + len(event.attachment))
            elif type(event) is ev.StateSet and event.name == QUOTING + self.STATE:
                quoted = event.value
            elif type(event) is ev.StateSet and event.name == self.STATE and event.value:
                record = loads(event.value)
                self._settle(own=len(record.get("added", ())))
                self.recorded(record, event, quoted)
                self.weight += _BYTES_AN_EVENT + len(event.value) + len(quoted)
                quoted = b""
            elif type(event) is ev.BranchRewound:
                self._settle()
                self._loose.clear()
                self.rewound(event)
            elif type(event) is ev.ContentErased:
                self.redacted_at = event.point
            elif type(event) is ev.ConversationCreated:
                self.owner = event.owner
            self.point = event.point
        self._settle()

    def _settle(self, own: int = 0) -> None:
        """Numbers the loose messages, of which the last `own` are the backend's.

        The store's notices count only ahead of somebody else's message: a framework closes its own calls its own way.
        """
        if not (loose := self._loose):
            return
        spoken = [index for index, message in enumerate(loose) if message.kind != "notice"]
        stop = spoken[-own - 1] + 1 if len(spoken) > own else 0
        for message in loose[:stop]:
            self.messages.append(message)
            if message.kind != "orphan":
                self.overheard(len(self.messages) - 1)
        self.messages += [loose[index] for index in spoken[len(spoken) - own :]]
        self._loose = [] if own else loose[stop:]

    def append(
        self, record: Object, messages: Sequence[Annotated] = (), quoted: Json = None, rewind: int | None = None
    ) -> None:
        """Stores a record, whose "added" has an item for each message. These take the next numbers."""
        state = {QUOTING + self.STATE: quoted} if quoted else {}
        state[self.STATE] = record
        if self._billed:
            messages = [replace(message, usage=None) for message in messages]
        try:
            self.branch.append(*messages, state=state, expect=self.point, repair=True, rewind=rewind)
        except Conflict:
            raise _Moved from None

    def compacted(self, numbers: list[int], summary: int) -> list[int]:
        """These messages under a summary of the store's own. Opening system messages stay."""
        opening = list(takewhile(lambda number: self.messages[number].role == "system", numbers))
        through = self.messages[summary].through
        later = dropwhile(lambda number: not _follows(self.messages[number], through), numbers[len(opening) :])
        return [*opening, summary, *later]

    def answered_by(self, number: int) -> list[list[str]]:
        """The id and name of each call that a message answers, which outlive a redaction."""
        if not (answers := self.messages[number].answers):
            return []
        earlier = (self.messages[n] for n in range(number, -1, -1))
        calls = next((message.calls for message in earlier if message.calls and message.kind != "orphan"), [])
        return [calls[index][:2] for index in answers if index < len(calls)]


def _follows(message: MessageAdded, through: int) -> bool:
    return message.point > through and not message.through and message.kind != "orphan"


class _Slot(Generic[M]):
    def __init__(self) -> None:
        self.lock = Lock()
        self.mirror: M | None = None
        self.mark: Any = None
        self.weight = self.users = 0


class Mirrors(ForkAware, Generic[M]):
    """A backend's mirrors, by the framework's own ids, within a bound on memory.

    A deleted branch's id is spent, so an id that is used again gets the branch "id#2", and then "id#3".
    """

    def __init__(
        self, store: Store, framework: str, profile: Profile | None, new: Callable[[Branch], M], cache_bytes: int
    ) -> None:
        self.store, self._profile, self._new = store, profile_in(store, framework, WIRE, profile), new
        self._limit = check_count(cache_bytes, "cache's size")
        self._reset()
        self.watch_forks()

    def _reset(self) -> None:
        self._slots: OrderedDict[str, _Slot[M]] = OrderedDict()
        self._lock, self._weight = Lock(), 0

    after_fork_in_child = _reset

    def read(self, name: str, owner: str | None, use: Callable[[M], T]) -> T | None:
        """None where there is no such conversation."""
        return self._use(name, owner, use, create=False)

    def write(self, name: str, owner: str | None, use: Callable[[M], T]) -> T:
        """Creates the conversation if need be. `use` runs again whenever its append comes second."""
        return self._use(name, owner, use, create=True)  # type: ignore[return-value]

    def _use(self, name: str, owner: str | None, use: Callable[[M], T], create: bool) -> T | None:
        with self._lock:
            slot = self._slots.get(name) or self._slots.setdefault(name, _Slot())
            self._slots.move_to_end(name)
            slot.users += 1
        try:
            with slot.lock:
                while mirror := self._refresh(slot, name, owner, create):
                    if owner is not None and mirror.owner != owner:
                        raise not_found(name)
                    with suppress(_Moved):
                        return use(mirror)
                return None
        finally:
            self._weigh(slot)

    def _refresh(self, slot: _Slot[M], name: str, owner: str | None, create: bool) -> M | None:
        mirror, slot.mirror = slot.mirror, None  # left empty if the fold fails half-way
        while True:
            branch = mirror.branch if mirror else self._open(name, owner, create)
            if branch is None:
                return None
            try:
                slot.mark, _, afresh = branch.changes(slot.mark if mirror else None)
                events = _stored(branch, 0 if afresh or not mirror else mirror.point, int(slot.mark.partition(".")[0]))
            except (NotFound, Erased):
                mirror = None
                continue
            mirror = self._new(branch) if afresh or not mirror else mirror
            mirror.fold(events)
            slot.mirror = mirror
            return mirror

    def _weigh(self, slot: _Slot[M]) -> None:
        """The latest used always stays, however large: reading it again for every call would be far worse."""
        with self._lock:
            weight = mirror.weight if (mirror := slot.mirror) else _BYTES_A_BRANCH
            self._weight, slot.weight, slot.users = self._weight + weight - slot.weight, weight, slot.users - 1
            while self._weight > self._limit:
                idle = next((name for name, old in self._slots.items() if not old.users and old is not slot), None)
                if idle is None:
                    break
                self._weight -= self._slots.pop(idle).weight

    def _open(self, name: str, owner: str | None, create: bool) -> Branch | None:
        id, status = self.locate(name)
        if status is None:
            return self.store.conversation(id, self._profile, owner=owner) if create else None
        return self.store.branch(id, self._profile)

    def locate(self, name: str) -> tuple[str, str | None]:
        """The branch that the name now stands for, and its status: "live", "erased", or None if yet to be made."""
        check_name(name, "conversation id")

        def status(generation: int) -> str | None:
            return self.store.status(_branch_id(name, generation))

        found = status(1)
        if found in (None, "live"):
            return _branch_id(name, 1), found
        free = 2
        while status(free):
            free *= 2
        last = bisect_left(range(free), True, lo=free // 2, key=lambda generation: not status(generation)) - 1
        found = status(last)
        return (_branch_id(name, last + 1), None) if found == "deleted" else (_branch_id(name, last), found)

    def free(self, name: str) -> None:
        """Lets an erased conversation's name be used again, as a deleted one's can."""
        id, status = self.locate(name)
        if status == "erased":
            generation = 1 if id == name else int(id.rpartition("#")[2])
            with suppress(NotFound):
                self.store.conversation(_branch_id(name, generation + 1), self._profile).delete()

    def names(self, owner: str | None) -> Iterator[str]:
        """Of every live branch, from the conversation that was last spoken in."""
        return map(name_of, self._branch_ids(owner))

    def activity(self, owner: str | None) -> Iterator[tuple[datetime, str]]:
        """The time of each live branch's last event, and its name."""
        for id in self._branch_ids(owner):
            with suppress(NotFound, Erased):
                yield self.store.branch(id).events(limit=1, reverse=True)[0].time, name_of(id)

    def _branch_ids(self, owner: str | None) -> Iterator[str]:
        for listing in self.store.conversations(owner=owner):
            if listing.branches == 1:
                yield listing.latest_branch
                continue
            with suppress(NotFound, Erased):
                yield from [node.id for node in self.store.branch(listing.latest_branch).tree() if not node.deleted]


def _stored(branch: Branch, after: int, head: int) -> list[ev.LogEvent]:
    context, ref = address_of(branch)
    return context.journal.scan(ref, lambda reader: reader.read(after + 1, head).events) if head > after else []


def _branch_id(name: str, generation: int) -> str:
    return f"{name}#{generation}" if generation > 1 or _GENERATION.search(name) else name


def name_of(branch_id: str) -> str:
    return _GENERATION.sub("", branch_id)
