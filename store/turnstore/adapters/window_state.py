"""Reads a session's branch, in which release 0.1.0 may have kept a framework's trims and summaries as state.

"window/WIRE" lists the ranges of points that are hidden. "quoting:window/WIRE/POINT" holds the messages that stand at
that point, and the ranges that they cover. The first read turns both into history, and removes the state.
"""

from collections.abc import Iterable, Iterator

from turnstore import Annotated, Branch, StoreUnavailable
from turnstore.extend import (
    QUOTING,
    BranchState,
    MessageAdded,
    Object,
    Transaction,
    dumps,
    items_in,
    read_branch,
    reconcile,
)

Exchange = list[MessageAdded]  # It holds one message, and the results of any calls that it makes.


def read_session(branch: Branch, wire: str, *, joined: bool = False) -> BranchState:
    seen = read_branch(branch, wire, joined=joined)
    if not _names_in(seen, wire):
        return seen

    converted: list[BranchState] = []
    try:
        branch.transact(lambda transaction: converted.append(_convert(transaction, wire)))
    except StoreUnavailable:  # A database that is read-only still shows what the conversion would have stored.
        if not converted:
            raise
    return converted[-1]


def _names_in(seen: BranchState, wire: str) -> list[str]:
    return [name for name in seen.stored_state if name.removeprefix(QUOTING).startswith(f"window/{wire}")]


def _convert(transaction: Transaction, wire: str) -> BranchState:
    seen = transaction.read(wire)
    names = _names_in(seen, wire)
    edits = {int(name.rpartition("/")[2]): seen.state[name] for name in names if name.startswith(QUOTING)}
    stored = _exchanges(seen.entries)
    shown = _exchanges(_shown(seen.entries, seen.state.get(f"window/{wire}", []), edits))
    for dropped, added in reversed(reconcile([*map(_key, stored)], [*map(_key, shown)])):
        if dropped:
            points = [entry.point for index in dropped for entry in stored[index]]
            transaction.replace(points, [_annotated(entry) for index in added for entry in shown[index]])
    transaction.set_state(dict.fromkeys(names))
    return transaction.read(wire)


def _shown(entries: list[MessageAdded], hidden: list[list[int]], edits: dict[int, Object]) -> Iterator[MessageAdded]:
    """An edit whose first message has since been compacted or excluded stands for nothing."""
    edits = {entry.point: edits[entry.point] for entry in entries if entry.point in edits}
    ranges = [*hidden, *(span for edit in edits.values() for span in edit["covers"])]
    gone = {point for first, last in ranges for point in range(first, last + 1)} - edits.keys()
    for exchange in _exchanges(entries):
        for entry in exchange:
            if entry.point in edits:
                for new in edits[entry.point]["messages"]:
                    yield entry._replace(data=dumps(new["items"])[1:-1], attachment=dumps(new["extra"] or {}))
            elif entry.point not in gone and not _closes_removed_call(entry, exchange[0], gone, edits):
                yield entry


def _closes_removed_call(entry: MessageAdded, caller: MessageAdded, gone: set[int], edits: dict[int, Object]) -> bool:
    if entry.kind != "notice" or not entry.answers or not caller.calls:
        return False
    call_id = dumps(caller.calls[entry.answers[0]][0])
    return caller.point in gone or (caller.point in edits and call_id not in dumps(edits[caller.point]))


def _exchanges(entries: Iterable[MessageAdded]) -> list[Exchange]:
    exchanges: list[Exchange] = []
    for entry in entries:
        if entry.answers and exchanges:
            exchanges[-1].append(entry)
        else:
            exchanges.append([entry])
    return exchanges


def _key(exchange: Exchange) -> tuple[tuple[int, bytes, bytes], ...]:
    return tuple((entry.point, entry.data, entry.attachment) for entry in exchange)


def _annotated(entry: MessageAdded) -> list[Object] | Annotated:
    """A Strands message has notes beside it. OpenAI Agents has none, and its items may make up several messages."""
    items, extra = items_in(entry.data), next(iter(items_in(entry.attachment)), None)
    return Annotated(items, extra=extra) if extra and entry.cuts is None else items
