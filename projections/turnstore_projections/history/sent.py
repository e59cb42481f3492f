"""What a history remembers of its requests, so that the next can extend them and read what they left in the cache."""

from typing import NamedTuple

from ..format.events import RequestIssued


class BeforeContext(NamedTuple):
    """The part of a request's history that comes before its turn's context. The request stores it in `extra`."""

    length: int  # in items
    size: int
    last: int
    digest: str
    tokens_after: int  # an estimate of the rest

    @classmethod
    def of(cls, request: RequestIssued) -> "BeforeContext | None":
        return cls(*request.extra["context"]) if request.extra and "context" in request.extra else None
