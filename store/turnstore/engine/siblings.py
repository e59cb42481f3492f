"""The versions of a branch's messages, from one query."""

from turnstore_projections.format import envelopes
from turnstore_projections.format.conversation import BranchRecord
from turnstore_projections.history.siblings import Landmark, Sibling, siblings_along

from ..log import landmarks
from ..log.branches import BranchRef, Log
from .reader import Reader, not_found


def all_siblings(log: Log, ref: BranchRef) -> dict[int, list[Sibling]]:
    branches, found = landmarks.shape(log.database, ref)
    ids = {row[0]: row[4] for row in branches}
    records, shown = [], set()
    for _, forked_at, status, opening, id, parent, head in branches:
        records.append(BranchRecord(id, ids.get(parent), forked_at, head, b"", status))
        if status == "live" and (id == ref.id or not (forked_at and envelopes.opens_helper(opening or b""))):
            shown.add(id)
    if ref.id not in shown:
        Reader(log, ref)  # This raises the error that says what became of the branch.
        raise not_found(ref.id)
    marks: dict[str, list[Landmark]] = {}
    for stream, point, topic, start in sorted(found, key=lambda row: row[1]):
        to = envelopes.rewound_to(start) if topic == "rewind" else 0
        marks.setdefault(id := ids.get(stream, ""), []).append(Landmark(id, point, envelopes.time_in(start), to))
    return siblings_along(ref.id, records, marks, shown)
