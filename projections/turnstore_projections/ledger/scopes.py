"""A profile as the provider's cache sees it, and how two such heads can differ while they say the same."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import blake2b
from typing import NamedTuple

import orjson

from ..errors import InvalidInput
from ..format.events import ProfileStored
from ..jsonio import Json, dumps
from ..payloads.layout import ByDigest
from ..recording.profiles import SERVER_STATE
from ..wires import wire_named
from ..wires.json_access import obj, objects, without
from .caches import CACHE_KEY, DOCUMENTED, MARKER, lives_in, rules_for

_CALENDAR = (
    rb"(?:Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day|Mon|Tue|Wed|Thu|Fri|Sat|Sun|[AP]M|Jan(?:uary)?|Feb(?:ruary)?"
    rb"|Mar(?:ch)?|Apr(?:il)?|May|June?|July?|Aug(?:ust)?|Sep(?:tember)?|Oct(?:ober)?|Nov(?:ember)?|Dec(?:ember)?"
)
_TIME_OR_ID = re.compile(rb"(?<![\w-])(?:[A-Za-z_-]*+\d[\w-]*+|(?=[A-Z])(?:%s)\b)" % _CALENDAR)


class HeadDigests(NamedTuple):
    """Heads of one `family` differ at most in times, ids and order. The other digests say in which of those."""

    family: str
    system: str  # whatever the order of its keys
    tools: str  # the same
    exact: str


@dataclass(frozen=True)
class CacheScope:
    """Requests can share a cache only if their scopes have the same `key`."""

    profile: ProfileStored
    view: dict[str, bytes]  # in the order that causes are looked for
    key: int
    continues: bool  # the provider holds the earlier messages
    lives: list[int]
    marks_head: bool  # there is a cache marker on its tools or its system prompt
    marks_end: bool  # it asks the provider to mark the end of each request

    @property
    def size(self) -> int:
        return len(self.profile.head) + len(self.profile.tail)

    @cached_property
    def digests(self) -> HeadDigests:
        known = {name: value for name, value in self.view.items() if name in DOCUMENTED}
        system, tools = (with_sorted_keys(known.get(name, b"")) for name in ("system", "tools"))
        rest = [with_sorted_keys(known[name]) for name in sorted(known.keys() - {"system", "tools"})]
        family = _digest(without_times_and_ids(system), *sorted(tools_in(tools).values()), *rest)
        return HeadDigests(family, _digest(system), _digest(tools), _digest(*map(known.__getitem__, sorted(known))))


def scope_of(profile: ProfileStored, harmless: frozenset[str]) -> CacheScope:
    """`harmless` are settings that the provider has shown its cache not to depend on."""
    # An erased profile keeps only its names, and none of its digest but its provider.
    key = f"{profile.digest} {profile.name} {profile.wire} {profile.model}" if profile.erased else profile.digest
    return _scope_of(ByDigest(key, profile), harmless)


@lru_cache(maxsize=64)
def _scope_of(key: ByDigest, harmless: frozenset[str]) -> CacheScope:
    profile, around = key.profile, key.profile.empty_body
    view, continues, marks_end = {"wire": profile.wire.encode(), "account": profile.account.encode()}, False, False
    try:
        wire, fields = wire_named(profile.wire), json.loads(around)
        head = wire.split(fields)[0]._replace(model=profile.model)
        continues, marks_end = any(head.params.get(name) for name in SERVER_STATE), bool(fields.get("cache_control"))
        matter = without(wire.cache_view(head), (*SERVER_STATE, *harmless))
        # The cache key comes last, so that it is the cause only where nothing else has changed.
        view |= {name: dumps(matter[name]) for name in sorted(matter, key=CACHE_KEY.__eq__)}
    except (InvalidInput, ValueError):  # erased, or a body that was never valid
        view["settings"] = around
    lives = lives_in(rules_for(profile.wire, profile.model), around)
    marks_head = len(MARKER.findall(around)) > marks_end
    return CacheScope(profile, view, hash(frozenset(view.items())), continues, lives, marks_head, marks_end)


def without_times_and_ids(text: bytes) -> bytes:
    """The text without the names of days and months, and without any word that has a digit in it."""
    return _TIME_OR_ID.sub(b"", text)


def with_sorted_keys(data: bytes) -> bytes:
    """JSON values, with the keys of each object in order. Anything else comes back as it is."""
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError, RecursionError):
        return orjson.dumps(_opened(orjson.loads(b"[%s]" % data)), option=orjson.OPT_SORT_KEYS)[1:-1]
    return data


def _opened(value: Json) -> Json:
    """A call's arguments and a tool's result are often JSON inside a string."""
    if isinstance(value, dict):
        return {key: _opened(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_opened(inner) for inner in value]
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(orjson.JSONDecodeError):
            return orjson.dumps(orjson.loads(value), option=orjson.OPT_SORT_KEYS).decode()
    return value


def tools_in(data: bytes) -> dict[str, bytes]:
    """Each tool of a cache view's list, by its name."""
    try:
        entries = objects(orjson.loads(data))
        tools = [tool for entry in entries for tool in objects(entry.get("functionDeclarations")) or [entry]]
        names = (obj(tool.get("function") or tool.get("toolSpec") or tool).get("name") for tool in tools)
        return {str(name or tool): orjson.dumps(tool) for name, tool in zip(names, tools, strict=True)}
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return {"": data} if data else {}


def _digest(*parts: bytes) -> str:
    return blake2b(b"\n".join(parts), digest_size=8).hexdigest()
