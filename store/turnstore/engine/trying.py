"""A recorded request, built again under another profile. It writes nothing."""

from collections.abc import Callable, Mapping
from typing import Any

from turnstore_projections.format import events as ev
from turnstore_projections.format.recipes import Payload
from turnstore_projections.payloads.trying import rebuilt_under

from ..log.branches import BranchRef, Log
from .loading import load
from .reader import Reader
from .requests import no_such_request, read_at


def replay_as(
    log: Log, tenant: str, id: str, profile_in: Callable[[BranchRef], ev.ProfileStored], options: Mapping[str, Any]
) -> Payload:
    def rebuild(reader: Reader, point: int) -> Payload:
        request = reader.find(point) if point > reader.ref.forked_at else None
        if not isinstance(request, ev.RequestIssued):
            raise no_such_request(id)
        return rebuilt_under(load(reader, point).history, request, profile_in(reader.ref), options)

    return read_at(log, tenant, id, rebuild)
