"""An agent's configuration, and the options that vary it for one request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from ..errors import InvalidInput
from ..format.events import ProfileStored
from ..jsonio import Json, Object, dumps, loads
from ..validation import check_name, check_optional_name
from ..wires import wire_named
from ..wires.base import RequestHead, Wire
from ..wires.neutral import Tool
from ..wires.providers import provider_for
from .layout import ByDigest, digest_of, head_of, lay_out, replace_in_tail, with_mended_tools
from .rewiring import rewired

# Arguments of the SDKs' methods, not fields of a body. Stored and sent as fields, they could leak a credential.
_SDK_ARGUMENTS = frozenset({"api_key", "extra_body", "extra_headers", "extra_query", "timeout"})


@dataclass(frozen=True, kw_only=True)
class Profile:
    """An agent's configuration. `account` labels the provider connection, and is never a secret.

    `provider` says whose rules its requests follow. Left out, the model's name decides.
    It is serialised when it is made, so later changes to the lists and dicts given to it have no effect.
    """

    wire: str = field(compare=False)
    model: str = field(compare=False)
    name: str = field(default="default", compare=False)
    system: Json = field(default=None, compare=False, repr=False)
    tools: Sequence[Tool | Object] = field(default=(), compare=False, repr=False)
    params: Mapping[str, Any] = field(default_factory=dict, compare=False, repr=False)
    account: str = field(default="default", compare=False)
    cache: bool = field(default=True, compare=False)
    provider: str | None = field(default=None, compare=False)
    # `dataclasses.replace` passes this on, so a copy knows which wire's form its parts came in.
    _source: tuple[str, RequestHead] | None = field(default=None, compare=False, repr=False)
    _identity: tuple[str, str, str, str, bool, str, bytes] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        for label in ("wire", "model", "name", "account"):
            check_name(getattr(self, label), f"profile's {label}", limit=2048 if label == "model" else 256)
        tools, params = self.tools or (), self.params or {}
        if not isinstance(tools, list | tuple):
            raise InvalidInput(f"The profile's `tools` is of type {type(tools).__name__}.", "Pass a list.")
        if others := [tool for tool in tools if not isinstance(tool, Tool | Mapping)]:
            raise InvalidInput(
                f"One of the profile's tools is of type {type(others[0]).__name__}.",
                "Describe it with a Tool, or a dict in the wire's form. The function that runs it goes to `run_tool`.",
            )
        if not isinstance(params, Mapping) or not isinstance(self.cache, bool):
            raise InvalidInput("A profile's params are a dict, and its cache is True or False.", "Check both.")
        if not isinstance(self.system, str | list | tuple | Mapping | None):
            raise InvalidInput("A profile's system prompt is a str, or in the wire's own form.", "Pass one of those.")
        wire, declared = wire_named(self.wire), check_optional_name(self.provider, "profile's provider") or ""
        provider = provider_for(self.wire, self.model, declared)
        head = RequestHead(self.model, self.system, tools, params)  # type: ignore[arg-type]
        if self._source and self._source[0] != self.wire:
            head = rewired(head, self._source[1], wire_named(self._source[0]), wire)
        _check_fields(wire, head.params, reserved={"model", "system", "tools"})
        frozen = dumps({"system": head.system, "tools": _pack_tools(head.tools), "params": head.params}, "profile")
        identity = (self.name, self.wire, self.model, self.account, self.cache, declared, frozen)
        object.__setattr__(self, "_identity", identity)
        head = _thaw(self)
        for label in ("system", "tools", "params"):
            object.__setattr__(self, label, getattr(head, label))
        object.__setattr__(self, "_source", (self.wire, head))
        wire.arrange(with_mended_tools(head, self.wire, provider), None)  # so that a bad profile fails where it is made


def _thaw(profile: Profile) -> RequestHead:
    parts = loads(profile._identity[-1])
    return RequestHead(profile.model, parts["system"], _unpack_tools(parts["tools"]), parts["params"])


def _pack_tools(tools: Json) -> Json:
    """Packs each Tool as a list, so that it can be told from a tool in a wire's own form, which is a dict."""
    if not isinstance(tools, list | tuple):
        return tools
    return [[tool.name, tool.description, tool.parameters] if isinstance(tool, Tool) else tool for tool in tools]


def _unpack_tools(tools: Json) -> Json:
    if not isinstance(tools, list):
        return tools
    return [Tool(*tool) if isinstance(tool, list) and len(tool) == 3 else tool for tool in tools]


def _check_fields(wire: Wire, fields: Mapping[str, Any], reserved: set[str]) -> None:
    for name in fields:
        if name in _SDK_ARGUMENTS:
            raise InvalidInput(f"{name!r} is an SDK's argument, not a request field.", "Set it on the client.")
        if name == wire.history_key or name in reserved:
            raise InvalidInput(f"{name!r} cannot be a param.", "Give it to Profile itself, or to the turn.")


@lru_cache(maxsize=1024)
def cache_key_for(tenant: str, conversation: str) -> str:
    return digest_of([tenant, conversation])


@lru_cache(maxsize=64)
def stored_profile_for(profile: Profile, cache_key: str) -> ProfileStored:
    key = cache_key if profile.cache else None
    return lay_out(profile.name, profile.wire, profile.account, key, _thaw(profile), declared=profile.provider or "")


def profile_of(profile: ProfileStored) -> Profile:
    head = head_of(profile)
    # The key belongs to the conversation, and must not follow the profile into another.
    params = {name: value for name, value in head.params.items() if value is None or value != profile.cache_key}
    return Profile(
        name=profile.name,
        wire=profile.wire,
        model=profile.model,
        system=head.system,
        tools=head.tools,
        params=params,
        account=profile.account,
        cache=profile.cache_key is not None,
        provider=profile.provider or None,
    )


def with_options(profile: ProfileStored, options: Mapping[str, Any]) -> tuple[ProfileStored, bytes, list[str]]:
    """One request's profile and tail, and the options that may cost it the cache. None drops a field."""
    wire = wire_named(profile.wire)
    _check_fields(wire, options, reserved=set())
    neutral = {name: value for name, value in options.items() if name in wire.neutral_options}
    relevant = {name: value for name, value in options.items() if name not in wire.neutral_options}
    if "tools" in relevant:
        relevant["tools"] = _pack_tools(relevant["tools"])
    if relevant:
        profile = _varied(ByDigest.of(profile), dumps(relevant, "options"))
    return profile, replace_in_tail(profile.tail, neutral), list(relevant)


@lru_cache(maxsize=16)
def _varied(original: ByDigest, changes: bytes) -> ProfileStored:
    stored_profile, options = original.profile, loads(changes)
    head = head_of(stored_profile)
    without = [name for name, value in options.items() if value is None]
    profile = Profile(
        wire=stored_profile.wire,
        model=options.pop("model", None) or head.model,
        system=options.pop("system", head.system),
        tools=_unpack_tools(options.pop("tools")) if "tools" in options else head.tools,
        params={name: value for name, value in {**head.params, **options}.items() if name not in without},
        provider=stored_profile.provider or None,
    )
    return lay_out(
        stored_profile.name,
        stored_profile.wire,
        stored_profile.account,
        stored_profile.cache_key,
        _thaw(profile),
        without,
        stored_profile.provider,
    )
