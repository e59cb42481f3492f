"""Compares a store with what its workers were told. Each check yields the faults that it finds."""

from bisect import bisect_left
from collections import Counter, defaultdict
from hashlib import sha256
from itertools import groupby
from typing import NamedTuple

from support.provider import refusal
from turnstore import TurnstoreError

from .notes import QUEUED, marks_in


class Line(NamedTuple):
    """A marked message of a transcript."""

    point: int
    turn: str
    part: str
    partial: bool


def faults(store, notes, branches):
    yield from (note.detail for note in notes if note.kind == "fault")
    yield from map(str, store.verify().problems)
    by_branch = defaultdict(list, {id: [] for id in branches})
    for note in notes:
        by_branch[note.branch].append(note)
    by_branch.pop("", None)
    for id, told in by_branch.items():
        try:
            branch = store.branch(id)
            lines = lines_of(branch)
            checks = [_whole(lines), _kept(lines, told), _requests(store, branch, lines, told), _usable(branch)]
            checks.append(_delivered(branch, told))  # The turn that `_usable` takes must have emptied the queue.
            yield from (f"{id}: {fault}" for check in checks for fault in check)
        except TurnstoreError as error:
            yield f"{id}: cannot be audited: {error!r}"


def lines_of(branch):
    return [
        Line(message.point, turn, part, message.kind == "partial")
        for message in branch.transcript()
        for turn, part in dict.fromkeys(marks_in(str(message.data)))
        if turn != "summary"
    ]


def _whole(lines):
    counts = Counter((line.turn, line.part) for line in lines if not line.partial)
    yield from (f"{turn}/{part} is doubled" for (turn, part), count in counts.items() if count > 1)
    runs = Counter(turn for turn, _ in groupby(line.turn for line in lines))
    yield from (f"turn {turn} is interleaved with another" for turn, count in runs.items() if count > 1)
    for turn in runs:
        if (turn, "ask") not in counts or (turn, "more") not in counts:
            yield f"turn {turn} has only part of its input"


def _kept(lines, told):
    """All that was acknowledged is there, in the order that it happened, and nothing comes from an overtaken turn."""
    points = {(line.turn, line.part): line.point for line in lines if not line.partial}
    latest, floors, overtaken = 0, {}, set()
    for note in told:
        if note.kind == "began":
            floors.setdefault(note.turn, latest)
        elif note.kind == "overtaken":
            overtaken.add(note.turn)
        elif note.kind == "stored":
            point = points.get((note.turn, note.detail))
            if point is None:
                yield f"{note.turn}/{note.detail} was acknowledged, and is lost"
            elif point <= floors[note.turn]:
                yield f"{note.turn}/{note.detail} is out of order"
            elif note.turn in overtaken:
                yield f"turn {note.turn} wrote after it was taken over"
            latest = max(latest, point or 0)


def _requests(store, branch, lines, told):
    """Each replays as it was sent, and holds all before it but what the latest acknowledged summary covers."""
    unclaimed = {request.id: request for request in branch.requests()}
    points, compacted, known = [line.point for line in lines], 0, {}
    for note in told:
        if note.kind == "compacted":
            compacted = max(compacted, note.detail)
        elif note.kind == "began":
            known[note.turn] = compacted
        elif note.kind == "sent":
            id, digest = note.detail
            listed = unclaimed.pop(id, None)  # rebuilt from the log too, but from one read of it for all
            request = listed if listed and len(unclaimed) % 50 else store.replay(id)
            if sha256(request.body).hexdigest() != digest:
                yield f"request {id} replays to other bytes"
            held = marks_in(request.body.decode())
            through = int(held.pop(0)[1]) if held and held[0][0] == "summary" else 0
            stop = bisect_left(points, request.point)
            start = max(0, stop - len(held))
            if held != [line[1:3] for line in lines[start:stop]] or (start and points[start - 1] > through):
                yield f"request {id} does not hold the history before it"
            if through < known[note.turn]:
                yield f"request {id} ignores a compaction"
    for id, request in unclaimed.items():  # its worker died before it could say so
        if reason := refusal(request.wire, request.body, model=request.model):
            yield f"request {id} would be refused: {reason}"


def _delivered(branch, told):
    """Each input that was queued is in the history once, and each sender's are in the order that it sent them."""
    texts = [message.text for message in branch.transcript() if message.text.startswith(QUEUED)]
    yield from (f"{text!r} was delivered twice" for text, count in Counter(texts).items() if count > 1)
    positions, latest = {text: position for position, text in enumerate(texts)}, {}
    for text in (note.detail for note in told if note.kind == "queued"):
        sender = text.partition("-")[0]
        if text not in positions:
            yield f"{text!r} was acknowledged, and never delivered"
        elif positions[text] < latest.get(sender, 0):
            yield f"{text!r} was delivered ahead of an earlier one"
        latest[sender] = positions.get(text, 0)


def _usable(branch):
    with branch.turn("One more thing.") as turn:
        request = turn.request()
    if reason := refusal(request.wire, request.body, model=request.model):
        yield f"its next request would be refused: {reason}"
