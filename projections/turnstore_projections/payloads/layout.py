"""A profile laid out as the bytes around a request's history, and read back from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import sha256

from ..format.events import ProfileStored
from ..jsonio import Json, Object, dumps, loads
from ..wires import wire_named
from ..wires.anthropic_cache import LIMIT, MARKER, marker
from ..wires.base import RequestHead, Wire
from ..wires.json_access import obj, objects, string
from ..wires.neutral import Tool
from ..wires.providers import Provider, provider_for, provider_of
from ..wires.tool_schemas import mend_tool

MARKER_LIMIT = LIMIT  # every provider that limits cache markers takes this many
ANY_TOOL = "*"


@dataclass(frozen=True)
class ByDigest:
    """A stored profile as the key of a cache."""

    digest: str
    profile: ProfileStored = field(compare=False)

    @classmethod
    def of(cls, profile: ProfileStored) -> "ByDigest":
        return cls(profile.digest, profile)


def lay_out(
    name: str,
    wire_name: str,
    account: str,
    cache_key: str | None,
    head: RequestHead,
    without: Sequence[str] = (),
    declared: str = "",
) -> ProfileStored:
    """`declared` names the provider, where the model's name is not to decide it. `without` are fields to leave out.

    The prefix is that of the wire's plain form, so it is the same whichever defaults for caching the provider takes.
    """
    wire, provider = wire_named(wire_name), provider_for(wire_name, head.model, declared)
    layout = wire.arrange(with_mended_tools(head, wire_name, provider), cache_key)
    body = {key: value for key, value in layout.fields.items() if key not in without} | {wire.history_key: layout.lead}
    arranged = wire.split(body)[0]._replace(model=head.model)
    elsewhere = provider.name != provider_for(wire_name, head.model).name
    path = wire.path(head.model, False)
    profile = _described(name, wire, account, cache_key, arranged, path, layout.headers, declared if elsewhere else "")
    if provider.markers and not wire.marker_limit:  # the limit is this provider's, and not the wire's
        profile = profile._replace(marker_room=wire.marker_room(body, provider))
    if cache_key:
        body = wire.fit(body, provider, cache_key)
    return with_body(profile._replace(digest=f"+{declared}"), body)


def with_mended_tools(head: RequestHead, wire: str, provider: Provider) -> RequestHead:
    if not isinstance(head.tools, list | tuple):
        return head
    return head._replace(tools=[mend_tool(t, wire, provider) if isinstance(t, Tool) else t for t in head.tools])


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
    """A profile for these bytes around the history, which `head` is the parsed form of."""
    return _with_bytes(_described(name, wire, account, cache_key, head, path, headers), opening, tail)


def _described(
    name: str,
    wire: Wire,
    account: str,
    cache_key: str | None,
    head: RequestHead,
    path: str,
    headers: Object,
    provider: str = "",
) -> ProfileStored:
    """A profile that lacks its bytes. `provider` is given where it is not the one that the model's name points to."""
    view = wire.cache_view(head)
    room = wire.marker_limit - wire.count_markers(head)
    connection = [wire.name, account, provider] if provider else [wire.name, account]
    return ProfileStored(
        point=0,
        branch="",
        erased=False,
        time=0,
        name=name,
        wire=wire.name,
        model=head.model,
        account=account,
        cache_key=cache_key,
        prefix=digest_of([*connection, view, room, cache_key is None]),
        signer=digest_of([*connection, head.model])[:12],
        binding=digest_of([view.get("system"), view.get("tools")])[:12] if wire.binds_reasoning(head.model) else "",
        marker_room=room,
        toolless=wire.needs_tools_for_calls and not head.tools,
        path=path,
        headers=headers,
    )


def with_body(profile: ProfileStored, body: Object, *, marked: bool = True, hour: bool | None = None) -> ProfileStored:
    """The profile with the bytes of a body that has no history.

    Our marker in its head lasts as long as the one at its end, unless `hour` says. A longer life may not come later.
    """
    wire = wire_named(profile.wire)
    if marked and has_head_marker(profile):
        hour = obj(body.get(MARKER)).get("ttl") == "1h" if hour is None else hour
        body = wire.mark_head(body, provider_of(profile), hour)
    lead = body[wire.history_key]
    cached = {key: value for key, value in body.items() if key not in wire.neutral_options and key != wire.history_key}
    opening = dumps({**cached, wire.history_key: lead}, "profile")[:-2] + (b"," if lead else b"")
    return _with_bytes(profile, opening, _tail({k: value for k, value in body.items() if k in wire.neutral_options}))


def _with_bytes(profile: ProfileStored, head: bytes, tail: bytes) -> ProfileStored:
    described = profile[ProfileStored._fields.index("name") : ProfileStored._fields.index("head")]
    digest = sha256(dumps(described) + head + tail).hexdigest()[:32] + "".join(profile.digest.partition("+")[1:])
    return profile._replace(point=0, branch="", time=0, digest=digest, head=head, tail=tail)


def has_head_marker(profile: ProfileStored) -> bool:
    """Whether the end of the head is ours to mark. A user who has put a marker there has chosen already."""
    return profile.marker_room == MARKER_LIMIT and profile.cache_key is not None and bool(provider_of(profile).markers)


def with_head_marker(profile: ProfileStored, *, marked: bool, hour: bool) -> ProfileStored:
    return _with_head_marker(ByDigest.of(profile), marked, hour)


@lru_cache(maxsize=64)
def _with_head_marker(key: ByDigest, marked: bool, hour: bool) -> ProfileStored:
    return with_body(key.profile, body_of(key.profile), marked=marked, hour=hour)


def body_of(profile: ProfileStored) -> Object:
    """The body with no history, and without our own marker in its head."""
    body: Object = loads(profile.empty_body)
    return wire_named(profile.wire).unmark_head(body) if profile.fitted and has_head_marker(profile) else body


def head_of(profile: ProfileStored) -> RequestHead:
    wire, body = wire_named(profile.wire), body_of(profile)
    if not wire.marker_limit and provider_of(profile).markers and body.get(MARKER) == marker():
        del body[MARKER]  # it is there for this provider, and must not follow the profile to another
    head, _ = wire.split(body)
    betas = [beta for value in (profile.headers or {}).values() for beta in value.split(",")]
    return head._replace(model=profile.model, params={**head.params, "betas": betas} if betas else head.params)


def params_of(profile: ProfileStored) -> Object:
    """The params of its head. Each model call asks for them, so the tools and system prompt are parsed only once."""
    params: Object = loads(_params(ByDigest.of(profile)))
    return params


@lru_cache(maxsize=64)
def _params(key: ByDigest) -> bytes:
    return dumps(head_of(key.profile).params)


def declared_tools(profile: ProfileStored) -> list[str]:
    """The names of the profile's tools. A set of tools that the provider lists counts as `ANY_TOOL`."""
    return _declared_tools(ByDigest.of(profile))


@lru_cache(maxsize=64)
def _declared_tools(key: ByDigest) -> list[str]:
    return [string(tool.get("name")) or ANY_TOOL for tool in objects(loads(key.profile.empty_body).get("tools"))]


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


def digest_of(value: Json) -> str:
    return sha256(dumps(value)).hexdigest()[:32]
