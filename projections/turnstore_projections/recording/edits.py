"""A request whose profile differs from a stored one only in fields that no cache depends on keeps just those fields."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from ..format.events import ProfileStored
from ..wires import wire_named

# No cache's key depends on these either, but its life, its price or a later request does. Those read the profile.
_READ_FROM_THE_PROFILE = frozenset(
    {"cache_control", "prompt_cache_options", "prompt_cache_retention", "service_tier", "container", "compaction"}
)
_KEY = re.compile(r'[ \t\r\n,]*("(?:[^"\\]|\\.)*")[ \t\r\n]*:[ \t\r\n]*')
_scan = json.JSONDecoder().raw_decode

Edits = list[list[int | str]]  # Each is a start, a stop and a text, as docs/format.md describes.


def edits_between(stored: ProfileStored, wanted: ProfileStored) -> Edits | None:
    """What turns the stored profile's bytes into the wanted one's, or None if they differ in more than such fields."""
    if stored.fitted or _identity(stored) != _identity(wanted):  # A fitted profile is one that turnstore laid out.
        return None
    old, new = stored.head + stored.tail, wanted.head + wanted.tail
    with suppress(ValueError, RecursionError):
        kept, wanted_kept = list(_kept_fields(stored)), list(_kept_fields(wanted))
        if stored.tail and _cut(stored, kept) == _cut(wanted, wanted_kept):
            gaps = zip(_gaps(kept, len(old)), _gaps(wanted_kept, len(new)), strict=True)
            return [[at.start, at.stop, new[to].decode()] for at, to in gaps if old[at] != new[to]]
    return None


def _identity(profile: ProfileStored) -> tuple[object, ...]:
    return profile.name, profile.prefix, profile.path, profile.headers


def _kept_fields(profile: ProfileStored) -> Iterator[tuple[int, int]]:
    """Where each field that makes a profile starts and stops, in its head and tail joined."""
    neutral = wire_named(profile.wire).neutral_options - _READ_FROM_THE_PROFILE
    # A blank stands for any comma that ends the head, and Latin-1 makes the scanner's offsets count bytes.
    text = (profile.head.removesuffix(b",").ljust(len(profile.head)) + profile.tail).decode("latin-1")
    at = text.index("{") + 1
    while key := _KEY.match(text, at):
        at = _scan(text, key.end())[1]
        if json.loads(key[1]) not in neutral:
            yield key.start(1), at


def _cut(profile: ProfileStored, spans: list[tuple[int, int]]) -> list[tuple[bytes, bytes]]:
    """Each span's bytes in the head and in the tail. Only the history's own field has some in both."""
    head, tail = profile.head, profile.tail
    return [(head[start:stop], tail[max(start - len(head), 0) : max(stop - len(head), 0)]) for start, stop in spans]


def _gaps(spans: list[tuple[int, int]], length: int) -> list[slice]:
    return [slice(before[1], after[0]) for before, after in pairwise([(0, 0), *spans, (length, length)])]
