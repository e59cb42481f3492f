"""Full-text search. The index only proposes messages: each is read from the log, and checked, before it is a hit."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from itertools import islice

from turnstore_projections.catalogue import words
from turnstore_projections.catalogue.tally import Tally
from turnstore_projections.errors import CorruptLog, Erased, InvalidInput
from turnstore_projections.format import events as ev
from turnstore_projections.format.ranges import covers
from turnstore_projections.history.message import parts_of, to_datetime
from turnstore_projections.validation import check_count, check_name, check_optional_name
from turnstore_projections.wires.neutral import Role

from ..engine.context import Context
from ..engine.pages import Page, standing_ranges
from ..engine.reader import Reader, StaleRead, check_not_erased, not_found
from ..log import catalogue
from ..log.branches import BranchRef, BranchTip, Log, branch_in
from ..log.catalogue import SearchPosition
from ..log.database import IndexedMessage, SqlTransaction
from ..log.intake import Lag
from ..log.keys import Keyring
from .catching_up import Projection, Stretch, when_current
from .cursors import read_cursor, tie_of, write_cursor
from .listing import LISTING, add_tallies, keys_of_owner, owner_of

Forks = dict[int | None, list[tuple[BranchRef, BranchTip]]]  # by their parent's stream

MAX_ASKED = 128  # terms put to the index; the check of each message covers the rest


@dataclass(frozen=True, slots=True)
class Hit:
    """A message that holds the query's words. `snippet[start:stop]` is one of them, for each pair in `matches`."""

    conversation: str
    branch: str  # the one that it was written on, or else a fork whose transcript still has it
    point: int
    time: datetime
    role: Role | None = None
    kind: ev.Kind | None = None
    agent: str | None = None
    snippet: str = ""  # plain text, as it was stored: escape it to show it
    matches: tuple[tuple[int, int], ...] = ()
    damage: str | None = None  # why it can no longer be read, and so has no role, kind or snippet


def search(
    context: Context,
    tenant: str,
    query: str,
    owner: str | None,
    conversation: str | None,
    limit: int,
    cursor: str | None,
) -> Page[Hit, str]:
    if not isinstance(query, str):
        raise InvalidInput(f"The query is of type {type(query).__name__}.", "Pass the words to find, as a str.")
    log, before, wanted = context.log, SearchPosition(*read_cursor(cursor, 3)), check_count(limit, "limit", 1) + 1
    scopes = [] if check_optional_name(owner, "owner") is None else [_owner_term(log.keyring, tenant, owner)]
    needed = None if owner is None else partial(keys_of_owner, context, tenant, owner)
    if conversation is not None:
        scopes.append(_conversation_term(ref := _open(context, tenant, conversation, owner)))
        needed = partial(set, [ref.conversation])
    if not (sought := words.sought(query)):
        return Page()
    terms = [
        *sorted(words.terms_of(f" {' '.join(sought)}", tenant, log.keyring.secret("words")).split())[:MAX_ASKED],
        *scopes,
    ]

    def find() -> list[tuple[SearchPosition, Hit]]:
        return list(islice(_Finder(log, tenant, sought).hits(terms, before, wanted), wanted))

    found = when_current(context, tenant, [LISTING, INDEXING], find, needed)
    return Page([hit for _, hit in found[:limit]], write_cursor(found[-2][0]) if len(found) == wanted else None)


def _open(context: Context, tenant: str, id: str, owner: str | None) -> BranchRef:
    if (found := context.log.find(tenant, check_name(id, "conversation id"))) is None:
        raise not_found(id)
    ref, tip = found
    check_not_erased(ref, tip)
    if owner is not None and getattr(Reader(context.log, ref, tip).event(1), "owner", None) != owner:
        raise not_found(id)
    return ref


class _Finder:
    """Turns the index's candidates into hits, for one search."""

    def __init__(self, log: Log, tenant: str, sought: list[str]) -> None:
        self.log, self.tenant, self.sought = log, tenant, sought
        self.standing = cache(lambda ref, tip: standing_ranges(Reader(log, ref, tip)))
        self.forks: dict[int, Forks] = {}  # by conversation

    def hits(self, terms: list[str], before: SearchPosition, batch: int) -> Iterator[tuple[SearchPosition, Hit]]:
        while True:
            rows = catalogue.candidates(self.log.database, terms, before, batch)
            for row in rows:
                before = SearchPosition(*row[:3])
                if row[3] == self.tenant and (hit := self._check(*branch_in(row[3:]), before)):
                    yield before, hit
            if len(rows) < batch:
                return
            batch = max(batch, min(4 * batch, 4096))

    def _check(self, ref: BranchRef, tip: BranchTip, place: SearchPosition) -> Hit | None:
        point, time = place.point, to_datetime(place.time)
        try:
            message = Reader(self.log, ref, tip).event(point)
            if not isinstance(message, ev.MessageAdded) or not (found := words.snippet(_text(message), self.sought)):
                return None
            branch = self._showing(ref, tip, point)
        except (StaleRead, Erased):
            return None
        except CorruptLog as error:
            return Hit(ref.root, ref.id, point, time, damage=error.cause)
        return Hit(ref.root, branch, point, time, message.role, message.kind, message.agent, *found) if branch else None

    def _showing(self, ref: BranchRef, tip: BranchTip, point: int) -> str | None:
        """The nearest branch whose transcript has the message, which its own may have lost by rewind or deletion."""
        heirs = [(ref, tip)]
        for heir, its_tip in heirs:
            if its_tip.status == "live" and covers(self.standing(heir, its_tip), point):
                return heir.id
            heirs += [fork for fork in self._forks(ref)[heir.stream] if fork[0].forked_at >= point]
        return None

    def _forks(self, ref: BranchRef) -> Forks:
        if ref.conversation not in self.forks:
            by_parent = self.forks[ref.conversation] = defaultdict(list)
            for member in self.log.branches(ref):
                by_parent[member[0].parent].append(member)
        return self.forks[ref.conversation]


def _text(message: ev.MessageAdded) -> str:
    return "" if message.erased or not ev.in_transcript(message) else words.searchable(parts_of(message))


def _owner_term(keyring: Keyring, tenant: str, owner: str | None) -> str:
    return "o" + keyring.digest(f"{tenant}\n{owner}".encode(), "owners").hex()[:32]


def _conversation_term(ref: BranchRef) -> str:
    return f"s{ref.conversation:x}"


def _derive(keyring: Keyring, stretch: Stretch) -> tuple[list[IndexedMessage], str | None]:
    ref, owner, secret = stretch.lag.ref, owner_of(keyring, stretch.lag), keyring.secret("words")
    scopes = _conversation_term(ref) + ("" if owner is None else f" {_owner_term(keyring, ref.tenant, owner)}")
    tie = tie_of(ref.id)
    documents = [
        IndexedMessage(ref.conversation, ref.stream, event.point, event.time, tie, terms, scopes)
        for event in stretch.events
        if type(event) is ev.MessageAdded and (terms := words.terms_of(words.fold(_text(event)), ref.tenant, secret))
    ]
    return documents, stretch.damage


def _store(
    keyring: Keyring, transaction: SqlTransaction, derived: list[tuple[Lag, tuple[list[IndexedMessage], str | None]]]
) -> None:
    if documents := [document for _, (own, _) in derived for document in own]:
        transaction.dialect.index.add(transaction, documents)
    if damaged := [(lag, Tally(lag.ref.root, damage=damage)) for lag, (_, damage) in derived if damage]:
        add_tallies(keyring, transaction, damaged)


INDEXING = Projection("indexed", _derive, _store)
