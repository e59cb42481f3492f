"""Finding where a cache marker goes in a message's bytes, so that it can be inserted and nothing else moved."""

import json
import re
from collections.abc import Iterable, Iterator

from ..jsonio import Object, dumps
from .base import Path

Insert = tuple[int, str]

_decode = json.JSONDecoder().raw_decode
_SEPARATORS = re.compile(r"[ \t\r\n,:]*")


def may_hold(data: bytes, blocks: int) -> bool:
    """A quick bound that spares most turns a parse: every message and block opens an object."""
    return data.count(b"{") >= blocks


def span(data: bytes, path: Path) -> tuple[int, int]:
    """Where the value at `path` lies among the items, however they are spaced: other programs' bytes are kept too."""
    return _locate(data.decode("latin-1"), path)[1:]  # one character a byte, so that positions are offsets


def cut_markers(data: bytes, paths: Iterable[Path]) -> tuple[bytes, list[Insert]]:
    """The items without the fields or elements at these paths, and the inserts that would put each back."""
    text, bare, done = data.decode("latin-1"), b"", 0
    inserts: list[Insert] = []
    for start, _, end in sorted(_locate(text, path) for path in paths):
        before, after = text[done:start].rstrip(), text[end:].lstrip()
        if before.endswith(","):
            start = done + len(before) - 1
        elif after.startswith(","):
            end = len(text) - len(after) + 1
        bare += data[done:start]
        inserts.append((len(bare), data[start:end].decode()))
        done = end
    return bare + data[done:], inserts


def _locate(text: str, path: Path) -> tuple[int, int, int]:
    """Where the value's key starts, or the value itself in a list; where the value starts; and where it ends."""
    inside = 0
    for step in path:
        starts = _starts(text, inside)
        if isinstance(step, int):
            key = start = next(at for index, at in enumerate(starts) if index == step)
        else:  # keys and values alternate, and of a repeated key the last counts
            key, start = [pair for pair in zip(starts, starts, strict=True) if _decode(text, pair[0])[0] == step][-1]
        inside = start + 1
    return key, start, _decode(text, start)[1]


def mark_block(data: bytes, path: Path, marker: Object) -> list[Insert]:
    """Adds the marker's fields to the block at `path`."""
    return [(span(data, path)[1] - 1, f",{dumps(marker).decode()[1:-1]}")]


def mark_string(data: bytes, path: Path, text_type: str, marker: Object) -> list[Insert]:
    """Makes the string at `path` a list of one text block, with the marker's fields."""
    start, end = span(data, path)
    return [(start, f'[{{"type":"{text_type}","text":'), (end, f",{dumps(marker).decode()[1:]}]")]


def _starts(text: str, at: int) -> Iterator[int]:
    """Where each value begins, from `at` to the end of the list or object that holds it."""
    while (gap := _SEPARATORS.match(text, at)) and text[gap.end()] not in "]}":
        yield gap.end()
        at = _decode(text, gap.end())[1]
