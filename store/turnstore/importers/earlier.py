"""What earlier imports stored of a conversation.

Each write of an import also sets the state `MARKER`, in the same transaction, to the keys of the entries that its
messages were made of. A summary is a write of its own, so the marker before it announces its key.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from turnstore_projections.commands.edits import FIRST_POINT
from turnstore_projections.jsonio import loads

from .. import Branch, Event, Store
from .planning import START, Place

MARKER = "turnstore.import"
EMPTY = 0  # the end of a fork that has no message of its own yet

_OTHERS_WORK = ("turn", "rewind", "exclusion")


@dataclass(slots=True)
class Earlier:
    places: dict[str, Place] = field(default_factory=dict)
    ends: dict[str, int | None] = field(default_factory=dict)  # each branch's last; None if someone else carried on
    heads: dict[str, int] = field(default_factory=dict)
    data: dict[str, str] = field(default_factory=dict)  # the messages that are not erased, if they were asked for

    @classmethod
    def nothing(cls, id: str) -> "Earlier":
        return cls({START: Place(id, FIRST_POINT)}, {id: FIRST_POINT}, {id: FIRST_POINT})

    @classmethod
    def read(cls, store: Store, root: Branch, with_data: bool) -> "Earlier":
        earlier = cls.nothing(root.id)
        for node in root.tree():
            if not node.deleted:
                earlier._follow(store.branch(node.id), with_data)
        return earlier

    def add(self, keys: list[str], branch: str, point: int) -> None:
        self.places.update(dict.fromkeys(keys, Place(branch, point)))
        self.ends[branch] = point

    def _follow(self, branch: Branch, with_data: bool) -> None:
        self.ends[branch.id], announced = EMPTY if branch.forked_at else FIRST_POINT, None
        unclaimed: list[tuple[int, str | None]] = []
        for event in _events(branch):
            self.heads[branch.id] = event.point
            if event.topic == "state" and event.data.get("name") == MARKER:
                marker = loads(event.data["value"].encode())
                for keys, (point, data) in zip(marker["messages"], unclaimed[-len(marker["messages"]) :], strict=False):
                    self.add(keys, branch.id, point)
                    if data is not None:
                        self.data[keys[0]] = data
                unclaimed, announced = [], marker.get("summary")
            elif event.topic == "message" and event.data["kind"] == "summary" and announced:
                self.add([announced], branch.id, event.point)
                announced = None
            elif event.topic in _OTHERS_WORK or (event.topic == "message" and event.data["kind"] != "notice"):
                unclaimed.append((event.point, event.data.get("data") if with_data else None))
                self.ends[branch.id], announced = None, None


def _events(branch: Branch) -> Iterator[Event]:
    page = branch.events(limit=2000)
    yield from page
    while page.cursor is not None:
        yield from (page := branch.events(limit=2000, cursor=page.cursor))
