"""Brings a derived table up to date with the log, in short transactions that any number of processes may attempt."""

import logging
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import accumulate, groupby, islice
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from turnstore_projections.errors import Conflict, CorruptLog, Erased
from turnstore_projections.format.events import LogEvent

from ..engine.context import Context
from ..engine.metadata import is_helper
from ..engine.reader import Reader, StaleRead
from ..log import intake
from ..log.branches import Log
from ..log.database import Row, SqlTransaction
from ..log.intake import Lag
from ..log.keys import Keyring
from ..progress import Progress
from ..waiting import Retry

T = TypeVar("T")

CONVERSATIONS = 200  # looked at together
WINDOW = 256  # events read together
BATCH = 4_000_000  # bytes of the log behind one transaction
SHARE = 2000  # events of other conversations that a narrow query takes in

Needed = Callable[[], Container[int]] | None

logger = logging.getLogger("turnstore")


class Stretch(NamedTuple):
    """The events of `lag` that could be read, and what is wrong with the first that could not."""

    lag: Lag
    events: list[LogEvent]
    size: int = 0
    damage: str | None = None
    helper: bool = False  # Only the catalogue asks whether the branch is a helper.


class Projection(NamedTuple):
    """`derive` runs outside the transaction, and `store` is given what it made of each stretch that still counts.

    `finish` is given the tenant after any catching up.
    """

    stage: intake.Stage
    derive: Callable[[Keyring, Stretch], Any]
    store: Callable[[Keyring, SqlTransaction, list[tuple[Lag, Any]]], None]
    finish: Callable[[Log, str], None] = lambda log, tenant: None


def when_current(
    context: Context, tenant: str, projections: Sequence[Projection], query: Callable[[], T], needed: Needed = None
) -> T:
    """Runs a query that sees all written before this call, and runs it again if its tables were cleared meanwhile.

    `needed` narrows the last projection's work to the conversations that the query can reach.
    """
    context.keyring.check_unlocked()
    clearings = partial(intake.clearings, context.database, projections[-1].stage, tenant)
    retry = None  # The first try may have any amount to take in, so the time counts from its end.
    while retry is None or retry.again():
        before = clearings()
        for projection in projections:
            catch_up(context.log, tenant, projection, needed=needed if projection is projections[-1] else None)
        result = query()
        if clearings() == before:
            return result
        retry = retry or Retry(context.timeout)
    raise Conflict("Erasures or a rebuild kept clearing the tables under this query.", "Try again once they end.")


def catch_up(
    log: Log, tenant: str, projection: Projection, progress: Progress | None = None, needed: Needed = None
) -> int:
    """Takes in the branches that are behind, as far as they reach now. Returns how many there were."""
    backlog, finished = sorted(intake.backlog(log.database, projection.stage, tenant), key=itemgetter(0)), 0
    if needed and sum(row[2] - row[3] for row in backlog) > SHARE:
        backlog = _narrowed(backlog, needed())
    conversations = (list(rows) for _, rows in groupby(backlog, lambda row: row[0]))
    while goals := {(row[0], row[1]): row[2] for rows in islice(conversations, CONVERSATIONS) for row in rows}:
        finished += len(goals)
        while goals:
            lags = intake.lags(log.database, projection.stage, (conversation for conversation, _ in goals))
            lags = _with_lost_keys_erased(log.keyring, [lag for lag in lags if lag.key in goals])
            reached = {lag.key: lag.through for batch in _batches(log, lags, projection) for lag in batch}
            goals = {lag.key: goals[lag.key] for lag in lags if reached.get(lag.key, lag.done) < _goal(lag, goals)}
        if progress:
            progress(finished, len(backlog))
    if backlog:
        projection.finish(log, tenant)
    return finished


def _narrowed(backlog: list[Row], needed: Container[int]) -> list[Row]:
    """The branches that a query needs, and a share of the others, so that the backlog still comes to an end."""
    others = [row for row in backlog if row[0] not in needed]
    events = accumulate(row[2] - row[3] for row in others)
    share = [row for row, so_far in zip(others, events, strict=True) if so_far <= SHARE]
    return sorted([*share, *(row for row in backlog if row[0] in needed)], key=itemgetter(0))


def _with_lost_keys_erased(keyring: Keyring, lags: list[Lag]) -> list[Lag]:
    """An old backup of the log still has the conversations whose keys have been destroyed since."""
    readable = keyring.with_keys(lag.ref.conversation for lag in lags)
    return [
        lag if lag.ref.conversation in readable else lag._replace(tip=lag.tip._replace(status="erased"), owner=None)
        for lag in lags
    ]


def _goal(lag: Lag, goals: dict[tuple[int, int], int]) -> int:
    return min(goals[lag.key], lag.through)  # later writes are not chased


def _batches(log: Log, lags: list[Lag], projection: Projection) -> Iterator[list[Lag]]:
    """Stores a stretch of each branch, and yields those that were not overtaken."""
    batch, size = [], 0
    for lag in lags:
        with suppress(StaleRead, Erased):
            stretch = _read(log, lag, projection.stage)
            batch.append((stretch.lag, projection.derive(log.keyring, stretch)))
            size += stretch.size
        if batch and (size >= BATCH or lag is lags[-1]):
            with log.database.deriving() as transaction:
                won = intake.claim(transaction, projection.stage, [read for read, _ in batch])
                if kept := [(read, derived) for read, derived in batch if read.key in won]:
                    projection.store(log.keyring, transaction, kept)
            yield [read for read, _ in kept]
            batch, size = [], 0


def _read(log: Log, lag: Lag, stage: intake.Stage) -> Stretch:
    if lag.tip.status == "erased":
        return Stretch(lag, [])
    reader, point = Reader(log, lag.ref, lag.tip), max(lag.done, lag.ref.forked_at)
    events: list[LogEvent] = []
    size, damage = 0, None
    while point < lag.through and size < BATCH:
        first, point = point + 1, min(point + WINDOW, lag.through)
        window, read, fault = _salvage(reader, first, point)
        events, size, damage = events + window, size + read, damage or fault
        if not window:  # nothing here can be read, so the head itself may be what is damaged
            point = lag.through
    if damage:
        logger.warning("%s Lists and searches of conversation %r leave it out.", damage, lag.ref.root)
    opening, first = events[:1], lag.ref.forked_at + 1
    if stage == "listed" and lag.ref.forked_at and lag.done:
        opening = _salvage(reader, first, first)[0]
    return Stretch(lag._replace(through=min(point, lag.through)), events, size, damage, any(map(is_helper, opening)))


def _salvage(reader: Reader, first: int, through: int) -> tuple[list[LogEvent], int, str | None]:
    """The range's whole events, their size, and the first damage among the rest."""
    try:
        run = reader.read(first, through)
    except CorruptLog as error:
        if first == through:
            return [], 0, error.cause
        middle = (first + through) // 2
        early, late = _salvage(reader, first, middle), _salvage(reader, middle + 1, through)
        return early[0] + late[0], early[1] + late[1], early[2] or late[2] or error.cause
    return run.events, run.size, None
