"""The one rule for which branch a backend's name stands for.

A name is nearly always its branch's id, and an id is free again once its conversation is erased or has no branch left.
There are two exceptions, in which the name "t" stands for "t#2", "t#3" and so on:

- The branch "t" was deleted, and keeps its id for as long as a fork or a parent of it lives. The branch that takes its
  place has the name in its metadata.
- Release 0.1.0 numbered every use of a name after the first.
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


class NameUse(NamedTuple):
    """An id that a name has had or could take. `live` is the branch that has it now, if there is one."""

    id: str
    live: BranchRef | None


def uses_of(log: Log, tenant: str, name: str) -> Iterator[NameUse]:
    """The name's own id first, and at the end one that has never been used. Other names' ids are left out."""
    # Release 0.1.0 kept a name that looks numbered, such as "order#42", under the id "order#42#1".
    escaped = log.find(tenant, f"{name}#1") if _NUMBERED.fullmatch(name) else None
    if escaped and escaped[1].status == "live" and name_of(log, *escaped) == name:
        yield NameUse(escaped[0].id, escaped[0])
    for id in chain([name], (f"{name}#{number}" for number in count(2))):
        if (found := log.find(tenant, id)) is None:
            yield NameUse(id, None)
            if id != name or not escaped:
                return
        elif found[1].status != "live":
            yield NameUse(id, None)
        elif name_of(log, *found) == name:
            yield NameUse(id, found[0])


def reuses_of(log: Log, tenant: str, name: str) -> list[BranchRef]:
    """The branches with other ids that stand for this name, and so go when it is erased."""
    return [use.live for use in uses_of(log, tenant, name) if use.live and use.id != name]


def name_of(log: Log, ref: BranchRef, tip: BranchTip) -> str:
    """The name that a live branch stands for."""
    if not (numbered := _NUMBERED.fullmatch(ref.id)):
        return ref.id
    reader = Reader(log, ref, tip)
    first = reader.event(ref.forked_at + 1)
    if isinstance(first, ev.ConversationCreated | ev.BranchForked) and (
        loads(first.metadata or b"{}").get(NAME) == numbered[1]
    ):
        return numbered[1]
    return numbered[1] if _is_released_use(reader, numbered[1], int(numbered[2])) else ref.id


def _is_released_use(reader: Reader, name: str, number: int) -> bool:
    """Release 0.1.0 left no name in the metadata. Its later uses are known by records that have no version."""
    if number == 1:
        follows = bool(_NUMBERED.fullmatch(name))
    else:
        earlier = f"{name}#{number - 1}" if number > 2 or _NUMBERED.fullmatch(name) else name
        found = reader.log.find(reader.ref.tenant, earlier)
        follows = found is not None and (found[1].status != "live" or found[0].life > 0)
    events = reader.scan(1, reader.tip.head) if follows else ()
    records = (event.value for event in events if type(event) is ev.StateSet and event.name in _RELEASED_RECORDS)
    return "version" not in loads(next(filter(None, records), b'{"version":0}'))
