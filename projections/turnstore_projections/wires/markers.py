"""Finding where a cache marker goes in bytes that `dumps` wrote, so that it can be inserted and nothing else moved."""

from collections.abc import Sequence

from ..jsonio import Json, Object, dumps, loads
from .base import Items

Insert = tuple[int, str]


def parse_items(data: bytes) -> Items:
    """Items that are joined by commas, perhaps after a leading one."""
    items: Items = loads(b"[%b]" % data.removeprefix(b","))
    return items


def may_hold(data: bytes, blocks: int) -> bool:
    """A quick bound that spares most turns a parse: every message and block opens an object."""
    return data.count(b'{"') >= blocks


def end_of(items: Items, size: int, path: Sequence[int | str]) -> int:
    """The offset just past the value at `path`, where the items end at `size`. It measures only what follows."""
    value: Json = items
    offset = size + 1  # no bracket closes the items
    for step in path:
        if isinstance(step, int):
            offset -= 1 + sum(len(dumps(later)) + 1 for later in value[step + 1 :])
        else:
            keys = list(value)
            offset -= 1 + sum(len(dumps({key: value[key]})) - 1 for key in keys[keys.index(step) + 1 :])
        value = value[step]
    return offset


def mark_block(items: Items, size: int, path: Sequence[int | str], marker: Object) -> list[Insert]:
    """Adds the marker's fields to the block at `path`."""
    return [(end_of(items, size, path) - 1, f",{dumps(marker).decode()[1:-1]}")]


def mark_string(items: Items, size: int, path: tuple[int, str], text_type: str, marker: Object) -> list[Insert]:
    """Makes the string at `path` a list of one text block, with the marker's fields."""
    end = end_of(items, size, path)
    start = end - len(dumps(items[path[0]][path[1]]))
    return [(start, f'[{{"type":"{text_type}","text":'), (end, f",{dumps(marker).decode()[1:]}]")]
