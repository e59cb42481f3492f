"""Finds a conversation from the history that a request continues, and leaves the clues that the next one will need."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple
from uuid import uuid4

from turnstore_projections.errors import Erased, NotFound
from turnstore_projections.format.events import LogEvent, MessageAdded
from turnstore_projections.history.message import response_of
from turnstore_projections.recording.clues import (
    Question,
    Trail,
    descends_from,
    follows_exactly,
    own_parts,
    repeats,
    response_clue,
)
from turnstore_projections.recording.record import RecordingPlan
from turnstore_projections.wires.json_access import obj, string

from ..log import clues
from ..log.branches import BranchRef
from ..log.clues import ClueKind, Lead
from ..log.database import Database
from .callers import ClueMaker
from .placement import Placed, Placement

_ENDS_TRIED = 256  # Branches that end alike are many only while their requests are under way.
_REPLIES_TRIED = 16


def follow(placement: Placement, trail: Trail, maker: ClueMaker) -> Placed:
    """Records the request on the branch that it continues, or else as a new conversation.

    A branch's end is given to one request only. So two people whose conversations have been the same so far each carry
    on a conversation of their own, and an opening message is always a new one.
    """

    def leads(clue: bytes, limit: int) -> list[Lead]:
        return clues.find(placement.context.database, placement.tenant, maker.digest(clue), limit)

    def goes_on(reply: int, plan: RecordingPlan) -> bool:
        return follows_exactly(plan, reply) and not placement.is_side_call(plan)

    for lead in leads(response_clue(trail.previous), 1) if trail.previous else ():
        return placement.record(placement.root_of(lead.ref), lead.ref)
    for lead in leads(trail.question.again, _ENDS_TRIED):
        is_ours = lead.is_at_head and clues.take(placement.context.database, lead, maker.digest(trail.question.again))
        if is_ours and (placed := placement.extend(lead.ref, repeats)):
            return placed
    if trail.last_reply:
        question, reply = trail.last_reply
        for lead in (lead for clue in question.endings(reply) for lead in leads(clue, _ENDS_TRIED)):
            if lead.is_at_head and (placed := placement.extend(lead.ref, partial(goes_on, lead.point))):
                return placed
    for question, reply in trail.replies():
        found = {lead for clue in question.passed(reply) for lead in leads(clue, _REPLIES_TRIED)}
        if branch := _closest(placement, found):
            return placement.record(placement.root_of(branch), branch)
    root = placement.open(uuid4().hex, placement.settings.metadata)
    return placement.record(root, root)


def _closest(placement: Placement, leads: set[Lead]) -> BranchRef | None:
    fits = []
    for lead in leads:
        with suppress(NotFound, Erased):
            if fit := placement.fit(lead.ref, partial(descends_from, reply=lead.point)):
                fits.append((fit.rank, lead.ref))
    return max(fits, key=lambda pair: pair[0])[1] if fits else None


class ClueLeaver(NamedTuple):
    """Leaves the clues of one request's outcome. `is_kept` says that a later request may name its response by id."""

    database: Database
    maker: ClueMaker
    question: Question
    is_kept: bool

    def leave(self, ref: BranchRef, outcome: list[LogEvent]) -> None:
        replies = (event for event in outcome if isinstance(event, MessageAdded) and event.request)
        reply = next((reply for reply in replies if reply.kind in ("message", "partial")), None)
        question, left = self.question, list[tuple[ClueKind, bytes]]()
        if reply:
            parts = own_parts(reply)
            left += [("end", clue) for clue in question.endings(parts)]
            left += [("reply", clue) for clue in question.passed(parts)]
        # Someone else may open with the same words, and must not take over a reply that was begun for this caller.
        if not reply or (reply.kind == "partial" and not question.is_opening):
            left.append(("end", question.again))
        if reply and self.is_kept and (id := string(obj(response_of(reply)).get("id"))):
            left.append(("reply", response_clue(id)))
        clues.leave(self.database, ref, outcome[-1].point, [(kind, self.maker.digest(clue)) for kind, clue in left])
