"""What earlier imports stored of a conversation.

Each write of an import also sets the state `MARKER`, in the same transaction, to the keys of the entries that its
messages were made of. A summary is a write of its own, so the marker before it announces its key. Keys hold within one
file, which the marker names unless it is the conversation's first.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from .. import Branch, Event, Node, Store
from ..extend import FIRST_POINT, Object, loads
from .planning import StoredPlace

MARKER = "turnstore.import"
EMPTY = 0  # A fork that has no message of its own yet ends here.

_OTHERS_WORK = ("turn", "rewind", "exclusion")


class ImportedMessage(NamedTuple):
    keys: list[str]
    previous: StoredPlace
    wire: str
    role: str
    time: datetime
    data: str | None  # It is None once the message has been redacted.


class EarlierImports:
    """Where each entry is stored, and where each branch ends. A new one stands for a conversation with no messages.

    `ends` has the point of each branch's last imported message, or None if somebody else has carried the branch on.
    `messages` and `following` are filled only if `read` is asked for the data.
    """

    def __init__(self, id: str) -> None:
        self.id, self.start = id, StoredPlace(id, FIRST_POINT)
        self.files: dict[str, dict[str, StoredPlace]] = defaultdict(dict)
        self.ordinals: dict[str, range] = {}  # So many of each file's records have been read.
        self.begins = {id: self.start}  # Each branch's first message follows this one.
        self.ends: dict[str, int | None] = {id: FIRST_POINT}
        self.heads = {id: FIRST_POINT}
        self.messages: dict[StoredPlace, ImportedMessage] = {}
        self.following: dict[StoredPlace, list[StoredPlace]] = defaultdict(list)
        self._points: dict[str, list[int]] = defaultdict(list)  # These are each branch's imported messages.

    def read(self, store: Store, root: Branch, with_data: bool) -> None:
        for node in root.tree():
            if node.parent is not None:
                self.begins[node.id] = self._last_inherited(node)
            if not node.deleted:
                self._follow(store.branch(node.id), with_data)

    def before(self, file: str, ordinal: int) -> StoredPlace | None:
        """The last message of a file's history before an ordinal. None unless the file was read as far as that."""
        if (read := self.ordinals.get(file)) is None or ordinal > read.stop or not (places := self.files.get(file)):
            return None
        earlier = [key for key in places if read.start + int(key) < ordinal]
        return places[max(earlier, key=int)] if earlier else self.messages[places[min(places, key=int)]].previous

    def _last_inherited(self, fork: Node) -> StoredPlace:
        assert fork.parent is not None and fork.forked_at is not None
        points = self._points[fork.parent]
        position = bisect_right(points, fork.forked_at)
        if fork.parent not in self.heads:  # The parent was deleted, so what the fork inherits is not known.
            return StoredPlace(fork.parent, fork.forked_at)
        return StoredPlace(fork.parent, points[position - 1]) if position else self.begins[fork.parent]

    def _follow(self, branch: Branch, with_data: bool) -> None:
        self.ends[branch.id] = EMPTY if branch.forked_at else FIRST_POINT
        unclaimed: list[Event] = []
        marker: Object = {}
        for event in _events(branch):
            self.heads[branch.id] = event.point
            if event.topic == "state" and event.data.get("name") == MARKER:
                marker = loads(event.data["value"].encode())
                for keys, message in zip(marker["messages"], unclaimed[-len(marker["messages"]) :], strict=False):
                    self._claim(marker, keys, message, with_data)
                if "ordinals" in marker:
                    self.ordinals[marker.get("file", self.id)] = range(*marker["ordinals"])
                unclaimed = []
            elif event.topic == "message" and event.data["kind"] == "summary" and "summary" in marker:
                self._claim(marker, [marker.pop("summary")], event, with_data)
            elif event.topic in _OTHERS_WORK or (event.topic == "message" and event.data["kind"] != "notice"):
                unclaimed.append(event)
                self.ends[branch.id], marker = None, {}

    def _claim(self, marker: Object, keys: list[str], event: Event, with_data: bool) -> None:
        place, points = StoredPlace(event.branch, event.point), self._points[event.branch]
        self.files[marker.get("file", self.id)].update(dict.fromkeys(keys, place))
        self.ends[event.branch] = event.point
        if with_data:
            previous = StoredPlace(event.branch, points[-1]) if points else self.begins[event.branch]
            wire, role, data = event.data["wire"], event.data["role"], event.data.get("data")
            self.messages[place] = ImportedMessage(keys, previous, wire, role, event.time, data)
            self.following[previous].append(place)
        points.append(event.point)


def _events(branch: Branch) -> Iterator[Event]:
    page = branch.events(limit=2000)
    yield from page
    while page.cursor is not None:
        yield from (page := branch.events(limit=2000, cursor=page.cursor))
