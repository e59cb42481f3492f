"""The one rule for which branch a backend's name stands for.

A branch's id is never used twice, but frameworks delete a conversation and use its name again. So the name "t" takes
the first of the ids "t", "t#2", "t#3" and so on that is not gone, and is not really somebody else's. A branch whose id
is not its name has that name in its metadata.
"""

import re
from collections.abc import Iterator
from itertools import chain, count
from typing import NamedTuple

from turnstore_projections.format import events as ev
from turnstore_projections.jsonio import loads

from ..log.branches import BranchRef, BranchTip, Log
from .reader import Reader

NAME = "turnstore_name"

_NUMBERED = re.compile(r"(.*)#([1-9][0-9]*)", re.DOTALL)
_RELEASED_RECORDS = ("langgraph", "pydantic-ai")


class Use(NamedTuple):
    """One of the ids that a name has had, or with no `ref` the one that it would take next."""

    id: str
    ref: BranchRef | None = None
    status: str | None = None


def uses_of(log: Log, tenant: str, name: str) -> Iterator[Use]:
    """From the first use on. It ends with the live one, or else with the next free id."""
    # Release 0.1.0 kept a name that looks numbered, such as "order#42", under the id "order#42#1".
    escaped = [f"{name}#1"] if _NUMBERED.fullmatch(name) and log.find(tenant, f"{name}#1") else []
    for id in chain(escaped, [name], (f"{name}#{number}" for number in count(2))):
        if (found := log.find(tenant, id)) is None:
            yield Use(id)
            return
        if name_of(log, *found) in (name, None):
            yield Use(id, found[0], found[1].status)
            if found[1].status == "live":
                return


def reuses_of(log: Log, tenant: str, name: str) -> list[BranchRef]:
    """The branches with other ids that are known to stand for this name, and so go when it is erased."""
    found = (log.find(tenant, use.id) for use in uses_of(log, tenant, name) if use.id != name)
    return [ref for ref, tip in filter(None, found) if name_of(log, ref, tip) == name]


def name_of(log: Log, ref: BranchRef, tip: BranchTip) -> str | None:
    """None where erasure has left no way to tell."""
    if not (numbered := _NUMBERED.fullmatch(ref.id)):
        return ref.id
    if tip.buried:
        return None
    reader = Reader(log, ref, tip)
    first = reader.event(ref.forked_at + 1)
    if first.erased or not isinstance(first, ev.ConversationCreated | ev.BranchForked):
        return None
    if (name := loads(first.metadata or b"{}").get(NAME)) == numbered[1]:
        return str(name)
    return numbered[1] if _is_released_use(reader, numbered[1], int(numbered[2])) else ref.id


def _is_released_use(reader: Reader, name: str, number: int) -> bool:
    """Release 0.1.0 left no name in the metadata. Its later uses are known by records that have no version."""
    if number == 1:
        follows = bool(_NUMBERED.fullmatch(name))
    else:
        earlier = f"{name}#{number - 1}" if number > 2 or _NUMBERED.fullmatch(name) else name
        found = reader.log.find(reader.ref.tenant, earlier)
        follows = found is not None and found[1].status != "live"
    events = reader.scan(1, reader.tip.head) if follows else ()
    records = (event.value for event in events if type(event) is ev.StateSet and event.name in _RELEASED_RECORDS)
    return "version" not in loads(next(filter(None, records), b'{"version":0}'))
