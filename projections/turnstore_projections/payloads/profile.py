"""An agent's configuration, and its layout as the bytes around a request's history."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256
from typing import Any

from ..errors import InvalidInput
from ..format.events import ProfileStored
from ..jsonio import Json, Object, dumps, loads
from ..validation import check_name
from ..wires import wire_named
from ..wires.base import RequestHead, Wire
from ..wires.neutral import Tool

# Arguments of the SDKs' methods, not fields of a body. Stored and sent as fields, they could leak a credential.
_SDK_ARGUMENTS = frozenset({"api_key", "extra_body", "extra_headers", "extra_query", "timeout"})


@dataclass(frozen=True, kw_only=True)
class Profile:
    """An agent's configuration. `account` labels the provider connection, and is never a secret.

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
    _identity: tuple[str, str, str, str, bool, bytes] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        for label in ("wire", "model", "name", "account"):
            check_name(getattr(self, label), f"profile's {label}", limit=2048 if label == "model" else 256)
        tools, params = self.tools or (), self.params or {}
        if not isinstance(tools, list | tuple) or not all(isinstance(tool, Tool | Mapping) for tool in tools):
            raise InvalidInput("A profile's tools are a list.", "Give each as a Tool, or a dict in the wire's form.")
        if not isinstance(params, Mapping) or not isinstance(self.cache, bool):
            raise InvalidInput("A profile's params are a dict, and its cache is True or False.", "Check both.")
        if not isinstance(self.system, str | list | tuple | Mapping | None):
            raise InvalidInput("A profile's system prompt is a str, or in the wire's own form.", "Pass one of those.")
        _check_fields(wire_named(self.wire), params, reserved={"model", "system", "tools"})
        frozen = dumps({"system": self.system, "tools": _pack_tools(tools), "params": params}, "profile")
        object.__setattr__(self, "_identity", (self.name, self.wire, self.model, self.account, self.cache, frozen))
        head = _thaw(self)
        for label in ("system", "tools", "params"):
            object.__setattr__(self, label, getattr(head, label))
        wire_named(self.wire).arrange(head, None)  # so that a bad profile fails where it is made


def _thaw(profile: Profile) -> RequestHead:
    parts = loads(profile._identity[-1])
    return RequestHead(profile.model, parts["system"], _unpack_tools(parts["tools"]), parts["params"])


def _pack_tools(tools: Json) -> Json:
    """A Tool becomes a list, which no wire's own tools are."""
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
    return _digest([tenant, conversation])


@lru_cache(maxsize=64)
def stored_profile_for(profile: Profile, cache_key: str) -> ProfileStored:
    return lay_out(profile.name, profile.wire, profile.account, cache_key if profile.cache else None, _thaw(profile))


def lay_out(
    name: str, wire_name: str, account: str, cache_key: str | None, head: RequestHead, without: Sequence[str] = ()
) -> ProfileStored:
    wire = wire_named(wire_name)
    layout = wire.arrange(head, cache_key)
    fields = {key: value for key, value in layout.fields.items() if key not in without}
    cached = {key: value for key, value in fields.items() if key not in wire.neutral_options}
    opening = dumps({**cached, wire.history_key: layout.lead}, "profile")[:-2] + (b"," if layout.lead else b"")
    tail = _tail({key: value for key, value in fields.items() if key in wire.neutral_options})
    arranged = wire.split({**fields, wire.history_key: layout.lead})[0]._replace(model=head.model)
    path = wire.path(head.model, False)
    return describe(name, wire, account, cache_key, arranged, path, layout.headers, opening, tail)


def describe(
    name: str,
    wire: Wire,
    account: str,
    cache_key: str | None,
    head: RequestHead,
    path: str,
    headers: Object,
    opening: bytes,
    tail: bytes,
) -> ProfileStored:
    """A setup for these bytes around the history, which `head` is the parsed form of."""
    view = wire.cache_view(head)
    room = wire.marker_limit - wire.count_markers(head)
    prefix = _digest([wire.name, account, view, room, cache_key is None])
    signer = _digest([wire.name, account, head.model])[:12]
    binding = _digest([view.get("system"), view.get("tools")])[:12] if wire.binds_reasoning(head.model) else ""
    toolless = wire.needs_tools_for_calls and not head.tools
    fields = (name, wire.name, head.model, account, cache_key, prefix, signer, binding, room, toolless, path, headers)
    digest = sha256(dumps(fields) + opening + tail).hexdigest()[:32]
    return ProfileStored(0, "", False, 0, digest, *fields, opening, tail)


def head_of(profile: ProfileStored) -> RequestHead:
    head, _ = wire_named(profile.wire).split(loads(profile.empty_body))
    betas = [beta for value in (profile.headers or {}).values() for beta in value.split(",")]
    return head._replace(model=profile.model, params={**head.params, "betas": betas} if betas else head.params)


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
    )


def with_options(profile: ProfileStored, options: Mapping[str, Any]) -> tuple[ProfileStored, bytes, list[str]]:
    """One request's setup and tail, and the options that may cost it the cache. None drops a field."""
    wire = wire_named(profile.wire)
    _check_fields(wire, options, reserved=set())
    neutral = {name: value for name, value in options.items() if name in wire.neutral_options}
    relevant = {name: value for name, value in options.items() if name not in wire.neutral_options}
    if "tools" in relevant:
        relevant["tools"] = _pack_tools(relevant["tools"])
    if relevant:
        profile = _varied(_ByDigest(profile.digest, profile), dumps(relevant, "options"))
    return profile, replace_in_tail(profile.tail, neutral), list(relevant)


@dataclass(frozen=True)
class _ByDigest:
    digest: str
    profile: ProfileStored = field(compare=False)


@lru_cache(maxsize=16)
def _varied(original: _ByDigest, changes: bytes) -> ProfileStored:
    stored_profile, options = original.profile, loads(changes)
    head = head_of(stored_profile)
    without = [name for name, value in options.items() if value is None]
    profile = Profile(
        wire=stored_profile.wire,
        model=options.pop("model", None) or head.model,
        system=options.pop("system", head.system),
        tools=_unpack_tools(options.pop("tools")) if "tools" in options else head.tools,
        params={name: value for name, value in {**head.params, **options}.items() if name not in without},
    )
    return lay_out(
        stored_profile.name,
        stored_profile.wire,
        stored_profile.account,
        stored_profile.cache_key,
        _thaw(profile),
        without,
    )


def replace_in_tail(tail: bytes, options: Object) -> bytes:
    if not options:
        return tail
    merged = {**fields_in_tail(tail), **options}
    return _tail({name: value for name, value in merged.items() if value is not None or name not in options})


@lru_cache(maxsize=64)
def fields_in_tail(tail: bytes) -> Object:
    fields: Object = loads(b'{"":[' + tail)
    del fields[""]
    return fields


def _tail(fields: Object) -> bytes:
    return b"]," + dumps(fields, "options")[1:] if fields else b"]}"


def _digest(value: Json) -> str:
    return sha256(dumps(value)).hexdigest()[:32]
