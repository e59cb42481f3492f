"""What earlier imports stored of a conversation.

Each write of an import also sets the state `MARKER`, in the same transaction, to the keys of the entries that its
messages were made of. A summary is a write of its own, so the marker before it announces its key.
"""

from collections.abc import Iterator

from .. import Branch, Event, Store
from ..extend import FIRST_POINT, loads
from .planning import START, StoredPlace

MARKER = "turnstore.import"
EMPTY = 0  # A fork that has no message of its own yet ends here.

_OTHERS_WORK = ("turn", "rewind", "exclusion")


class EarlierImports:
    """Where each entry is stored, and where each branch ends. A new one stands for a conversation with no messages.

    `ends` has the point of each branch's last imported message, or None if somebody else has carried the branch on.
    `data` has the stored messages that are not erased, if `read` was asked for them.
    """

    def __init__(self, id: str) -> None:
        self.places = {START: StoredPlace(id, FIRST_POINT)}
        self.ends: dict[str, int | None] = {id: FIRST_POINT}
        self.heads = {id: FIRST_POINT}
        self.data: dict[str, str] = {}

    def read(self, store: Store, root: Branch, with_data: bool) -> None:
        for node in root.tree():
            if not node.deleted:
                self._follow(store.branch(node.id), with_data)

    def add(self, keys: list[str], branch: str, point: int) -> None:
        self.places.update(dict.fromkeys(keys, StoredPlace(branch, point)))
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
