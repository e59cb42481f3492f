"""Where a call is recorded, and how: a client's own settings, overridden by those of the context."""

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any, NamedTuple

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Json
from turnstore_projections.names import check_optional_name

from ...branch import Branch, pack_metadata
from ...journal import Journal
from ...log.branches import Ref
from ...store import Store


class Settings(NamedTuple):
    """None leaves a setting to the layer beneath."""

    journal: Journal | None
    tenant: str | None
    branch: Ref | str | None
    agent: str | None
    account: str | None
    owner: str | None
    metadata: bytes | None
    messages: bool | None
    strict: bool | None

    @classmethod
    def of(
        cls,
        target: Any,
        id: str | None,
        agent: str | None,
        account: str | None,
        owner: str | None,
        metadata: Mapping[str, Json] | None,
        messages: bool | None,
        strict: bool | None,
    ) -> "Settings":
        target = getattr(target, "_sync", target)  # what `open_async` gives
        branch: Ref | str | None = check_optional_name(id, "branch id")
        journal, tenant = None, None
        if isinstance(target, Store):
            journal, tenant = target._journal, target.tenant_name
        elif isinstance(target, Branch) and id is None:
            journal, tenant, branch = target._journal, target._ref.tenant, target._ref
        elif target is not None:
            raise InvalidInput(
                f"Cannot record to this {type(target).__name__}.", "Pass a branch, or a store and an id."
            )
        names = map(check_optional_name, (agent, account, owner), ("agent", "account", "owner"))
        packed = None if metadata is None else pack_metadata(metadata)
        return cls(journal, tenant, branch, *names, packed, messages, strict)  # type: ignore[arg-type,call-arg]

    def in_context(self) -> "Settings":
        settings = self
        for layer in CURRENT.get():
            settings = Settings._make(own if new is None else new for own, new in zip(settings, layer, strict=True))
        return settings


CURRENT: ContextVar[tuple[Settings, ...]] = ContextVar("turnstore_recording", default=())
