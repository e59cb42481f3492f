"""A conversation's branches as a tree."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from turnstore_projections.errors import CorruptLog
from turnstore_projections.format.envelopes import opens_helper

from ..log import landmarks
from ..log.branches import BranchRef, BranchTip, Log
from .reader import check_live


@dataclass(slots=True)
class Node:
    """A branch. A deleted one appears only where forks of it survive."""

    id: str
    parent: str | None
    forked_at: int | None
    head: int
    deleted: bool
    helper: bool = False
    children: list["Node"] = field(default_factory=list, repr=False, compare=False)

    def __iter__(self) -> Iterator["Node"]:
        """This node and all below it, each before its forks."""
        pending = [self]
        while pending:
            yield (node := pending.pop())
            pending += reversed(node.children)


def branches_of(log: Log, ref: BranchRef) -> list[tuple[BranchRef, BranchTip]]:
    """Every branch of the conversation, parents first."""
    branches = log.branches(ref)
    if all(member.stream for member, _ in branches):
        check_live(ref, log.tip(ref))  # An erasure may have overtaken the caller.
        raise CorruptLog(f"The record of conversation {ref.root!r} is missing.")
    return branches


def tree_of(log: Log, ref: BranchRef) -> Node:
    branches = branches_of(log, ref)
    ids = {member.stream: member.id for member, _ in branches}
    nodes = {
        m.stream: Node(m.id, None if m.parent is None else ids.get(m.parent), m.forked_at or None, t.head, False)
        for m, t in branches
    }
    openings = landmarks.openings(log.database, ref) if len(branches) > 1 else ()
    helpers = {stream for stream, start in openings if opens_helper(start or b"")}
    for member, tip in reversed(branches):
        node = nodes[member.stream]
        node.helper = member.stream in helpers
        node.deleted = tip.status != "live"
        node.children.reverse()
        if member.parent in nodes and (node.children or not node.deleted):
            nodes[member.parent].children.append(node)
    return nodes[0]
