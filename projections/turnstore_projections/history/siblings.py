"""The versions of a message. Two messages are versions of one another if they follow the same message."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ..format.conversation import BranchRecord


@dataclass(frozen=True, slots=True)
class Sibling:
    """One version of a message. It is at `point` in the transcript of `branch`."""

    branch: str
    point: int


class Landmark(NamedTuple):
    """A message that somebody said or, if it has a point in `to`, a rewind."""

    branch: str
    point: int
    time: int
    to: int = 0


@dataclass(slots=True, eq=False)
class _Version:
    """A message in the tree of what follows what."""

    landmark: Landmark
    previous: "_Version | None"
    following: list["_Version"] = field(default_factory=list)
    shown_by: str | None = None  # This is the branch to open in order to see it.

    def path(self) -> Iterator["_Version"]:
        """This message and those before it, the latest first."""
        version = self
        while version.previous:
            yield version
            version = version.previous


def siblings_along(
    id: str, branches: Iterable[BranchRecord], landmarks: Mapping[str, list[Landmark]], shown: Iterable[str]
) -> dict[int, list[Sibling]]:
    """The versions of each message of the branch `id` that has several, by its point.

    Only the `shown` branches offer versions. `landmarks` has each branch's own, in order. It needs no more than a
    branch's first and last message, its rewinds, and the messages on either side of each fork's and rewind's point.
    """
    tree = _MessageTree(branches, landmarks)
    ends = {branch: tree.at(branch, tree.branches[branch].head) for branch in (id, *shown)}
    # This branch shows all that it can. Any other version opens where the conversation last went on from it.
    for branch in sorted(ends, key=lambda b: (b == id, ends[b].landmark.time, -tree.branches[b].forked_at, b))[::-1]:
        for version in ends[branch].path():
            if version.shown_by:
                break
            version.shown_by = branch
    found = {version.landmark.point: _alongside(version) for version in ends[id].path()}
    return {point: found[point] for point in sorted(found) if len(found[point]) > 1}


def _alongside(version: _Version) -> list[Sibling]:
    assert version.previous is not None
    ordered = sorted(version.previous.following, key=lambda v: (v.landmark.time, v.landmark.point, v.landmark.branch))
    return [Sibling(each.shown_by, each.landmark.point) for each in ordered if each.shown_by]


class _MessageTree:
    """Finds the last message of any branch's transcript, as it stood at any point."""

    def __init__(self, branches: Iterable[BranchRecord], landmarks: Mapping[str, list[Landmark]]) -> None:
        self.branches = {branch.id: branch for branch in branches}
        self._start = _Version(Landmark("", 0, 0), None)
        self._parents: dict[str, str | None] = {}  # Each is an earlier branch, so that no damage can make a loop.
        self._points: dict[str, list[int]] = {}
        self._latest: dict[str, list[_Version]] = {}  # This has the last message as of each of those points.
        for branch in sorted(self.branches.values(), key=lambda branch: branch.forked_at):
            self._parents[branch.id] = branch.parent if branch.parent in self._points else None
            latest = self.at(branch.parent, branch.forked_at)
            self._points[branch.id], self._latest[branch.id] = [branch.forked_at], [latest]
            for landmark in landmarks.get(branch.id, ()):
                if landmark.to:
                    latest = self.at(branch.id, landmark.to)
                else:
                    message = _Version(landmark, previous=latest)
                    latest.following.append(message)
                    latest = message
                self._points[branch.id].append(landmark.point)
                self._latest[branch.id].append(latest)

    def at(self, branch: str | None, point: int) -> _Version:
        while branch is not None and branch in self._points:
            if (position := bisect_right(self._points[branch], point)) > 0:
                return self._latest[branch][position - 1]
            branch = self._parents[branch]
        return self._start
