"""Works out which of a conversation's messages the store lacks, and where each run of them belongs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from .. import InvalidInput, Usage
from ..extend import Json
from .outline import Outline, SourceEntry

START = ""  # This key stands for a conversation's beginning.


class StoredPlace(NamedTuple):
    """Where the message that holds an entry is stored."""

    branch: str
    point: int


class PlannedMessage(NamedTuple):
    """One message to store, and the entries that it is made of."""

    entries: list[SourceEntry]
    message: Json
    usage: Usage | None

    @property
    def keys(self) -> list[str]:
        return [entry.key for entry in self.entries]


class PlannedRun(NamedTuple):
    """Consecutive messages, the first of which follows the entry whose key is `after`."""

    after: str
    forks: bool  # The run needs a fork even if the branch ends there, since another run will carry that on.
    steps: list[PlannedMessage]
    main: bool = False  # The run belongs to the session's own branch.


class Plan(NamedTuple):
    runs: list[PlannedRun]
    end: str  # The session's own branch ends with the entry that has this key.


@dataclass(slots=True, eq=False)
class MessageWithResults:
    """A message and, if it calls tools, all that came back. A branch can start only between two of these."""

    pieces: list[SourceEntry]
    results: list[SourceEntry] = field(default_factory=list)
    context: list[SourceEntry] = field(default_factory=list)
    calls: set[str] = field(default_factory=set)
    children: list["MessageWithResults"] = field(default_factory=list)
    rank: int = 0  # This is the position in the file of the latest entry in or below it.
    covered: bool = False  # A later message is stored, though this one cannot be found.

    @property
    def keys(self) -> list[str]:
        return [entry.key for entry in (*self.pieces, *self.results, *self.context)]

    def take(self, entry: SourceEntry) -> bool:
        """Adds the entry and returns True, if it is a piece of this message or came back from its calls."""
        if entry.group and self.pieces and entry.group == self.pieces[0].group:
            self.pieces.append(entry)
        elif entry.answers in self.calls:
            self.results.append(entry)
        elif entry.context and self.calls:
            self.context.append(entry)
        else:
            return False
        return True

    def new_steps(self, places: Mapping[str, StoredPlace]) -> list[PlannedMessage]:
        """If an earlier import met this reply half written, its calls are answered first and the rest of it follows."""
        old = [piece for piece in self.pieces if piece.key in places]
        new = [piece for piece in self.pieces if piece.key not in places]
        old_calls = {call for piece in old for call in piece.calls}
        others = [_step([entry]) for entry in (*self.results, *self.context) if entry.key not in places]
        return [
            *(step for step in others if step.entries[0].answers in old_calls),
            *([_step(new, _usage(old))] if new else []),
            *(step for step in others if step.entries[0].answers not in old_calls),
        ]


def plan(tree: MessageWithResults, places: Mapping[str, StoredPlace]) -> Plan:
    """Returns the runs that are not among the stored `places`. Where the tree splits, the latest side keeps the branch.

    The forks come first, since a fork from a branch's head costs the least.
    """
    runs: list[PlannedRun] = []
    pending, end = [(tree, PlannedRun(START, False, [], main=True))], START
    while pending:
        exchange, run = pending.pop()
        if stored := [key for key in exchange.keys if key in places]:
            run = PlannedRun(max(stored, key=lambda key: places[key].point), False, [], run.main)
        if not exchange.covered and (steps := exchange.new_steps(places)):
            if not run.steps:
                runs.append(run)
            run.steps.extend(steps)
        after = run.steps[-1].keys[-1] if run.steps else run.after
        end = after if run.main else end
        heirs = (child for child in exchange.children if not _needs_fork(child.pieces[0], after))
        latest = max(heirs, key=lambda child: child.rank, default=None)
        forks = [child for child in exchange.children if child is not latest]
        if latest:
            pending.append((latest, PlannedRun(after, False, [], run.main) if forks else run))
        pending += ((child, PlannedRun(after, True, [])) for child in reversed(forks))
    return Plan(runs, end)


def _needs_fork(entry: SourceEntry, after: str) -> bool:
    return entry.fork is not None or (entry.helper and after == START)


def tree_of(outline: Outline) -> MessageWithResults:
    exchanges = [MessageWithResults([])]
    by_key: dict[str | None, MessageWithResults] = {None: exchanges[0]}
    for rank, entry in _parents_first(outline.entries):
        exchange = by_key[entry.parent]
        if entry.message is not None:
            if not exchange.take(entry):
                exchange.children.append(child := MessageWithResults([entry]))
                exchanges.append(exchange := child)
            exchange.calls.update(entry.calls)
            exchange.rank = max(exchange.rank, rank)
        by_key[entry.key] = exchange
    by_key.get(outline.current, exchanges[0]).rank = len(outline.entries)
    for exchange in reversed(exchanges):
        exchange.rank = max([exchange.rank, *(child.rank for child in exchange.children)])
    return exchanges[0]


def _parents_first(entries: list[SourceEntry]) -> Iterator[tuple[int, SourceEntry]]:
    """Yields each entry with its position. They come in the file's order, except that none precedes its parent."""
    given: set[str | None] = {None}
    waiting: dict[str | None, list[tuple[int, SourceEntry]]] = {}
    for numbered in enumerate(entries):
        waiting.setdefault(numbered[1].parent, []).append(numbered)
        ready = waiting.pop(numbered[1].parent) if numbered[1].parent in given else []
        for rank, entry in ready:
            yield rank, entry
            given.add(entry.key)
            ready += waiting.pop(entry.key, ())
    for (_, entry), *_ in waiting.values():
        cause = f"At {entry.where}: the parent {entry.parent!r:.80} is missing, or the chain of parents is a loop."
        raise InvalidInput(cause, "Export the conversation again.")


def _step(entries: list[SourceEntry], counted: Usage | None = None) -> PlannedMessage:
    """Joins the pieces of a message. An earlier import has already stored the tokens that are `counted`."""
    message, usage = entries[0].message, _usage(entries)
    if isinstance(message, list):
        message = [item for entry in entries for item in entry.message]
    elif len(entries) > 1:
        message = {**message, "content": [block for entry in entries for block in entry.message["content"]]}
    if usage and counted:
        usage = Usage(*(max(total - part, 0) for total, part in zip(usage, counted, strict=True)))
    return PlannedMessage(entries, message, usage)


def _usage(entries: list[SourceEntry]) -> Usage | None:
    return next((entry.usage for entry in reversed(entries) if entry.usage), None)
