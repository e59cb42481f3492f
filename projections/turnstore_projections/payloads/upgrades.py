"""Carrying on from profiles and requests that were stored before there was a table of providers.

Such a profile is fitted to its provider when it is next used. But whatever a provider has answered, it has accepted
and may have cached, so that part of a request is never changed. `RenderKey.accepted_before` does the same for messages.
"""

from contextlib import suppress
from functools import lru_cache

from ..errors import InvalidInput
from ..format.events import ProfileStored
from ..history.fold import History
from ..jsonio import Object
from ..wires import wire_named
from ..wires.json_access import obj, without
from ..wires.neutral import Tool
from ..wires.providers import provider_of
from ..wires.tool_schemas import as_tools, mend_tool
from .layout import ByDigest, body_of, fields_in_tail, head_of, lay_out, with_body


def fitted(profile: ProfileStored) -> ProfileStored:
    return profile if profile.fitted else _fitted(ByDigest.of(profile))


def with_accepted_head(profile: ProfileStored, history: History) -> ProfileStored:
    """The profile with the cache key and tools of an unfitted equal that the provider has answered on this branch."""
    if not history.accepted_heads:
        return profile
    same_prefix = history.accepted_heads.get(profile.prefix)
    for point in [same_prefix] if same_prefix else reversed(history.accepted_heads.values()):
        accepted = history.profile(point)
        if same_prefix or (accepted.signer == profile.signer and fitted(accepted).prefix == profile.prefix):
            return _with_head(ByDigest.of(profile), ByDigest.of(accepted))
    return profile


@lru_cache(maxsize=256)
def _fitted(key: ByDigest) -> ProfileStored:
    profile = key.profile
    with suppress(InvalidInput):  # a head that we cannot lay out again is the provider's to judge
        head = head_of(profile)
        head = head._replace(tools=[_as_tool_if_refused(obj(tool), profile) for tool in head.tools])
        return lay_out(profile.name, profile.wire, profile.account, profile.cache_key, head)
    return profile


def _as_tool_if_refused(tool: Object, profile: ProfileStored) -> Tool | Object:
    """A stored tool no longer shows whether it was a Tool. If its schema needs mending, it is taken for one."""
    tools = as_tools(tool) or []
    return tools[0] if len(tools) == 1 and mend_tool(tools[0], profile.wire, provider_of(profile)) != tools[0] else tool


@lru_cache(maxsize=256)
def _with_head(key: ByDigest, accepted_key: ByDigest) -> ProfileStored:
    profile, accepted = key.profile, accepted_key.profile
    body = without(body_of(accepted), wire_named(profile.wire).neutral_options) | fields_in_tail(profile.tail)
    profile = profile._replace(prefix=accepted.prefix, binding=accepted.binding)
    return with_body(profile, body)
