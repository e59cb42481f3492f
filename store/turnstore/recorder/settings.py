"""Where a call is recorded, and how: a client's own settings, overridden by those of the context."""

from contextvars import ContextVar
from typing import NamedTuple

from ..engine.context import Context
from ..log.branches import BranchRef


class Settings(NamedTuple):
    """One layer of a recorder's settings. A field that is None keeps the value of the layer beneath."""

    context: Context | None = None
    tenant: str | None = None
    branch: BranchRef | str | None = None
    agent: str | None = None
    account: str | None = None
    owner: str | None = None
    metadata: bytes | None = None
    messages: bool | None = None
    strict: bool | None = None

    def in_context(self) -> "Settings":
        settings = self
        for layer in CURRENT.get():
            settings = Settings._make(own if new is None else new for own, new in zip(settings, layer, strict=True))
        return settings


CURRENT: ContextVar[tuple[Settings, ...]] = ContextVar("turnstore_recording", default=())
