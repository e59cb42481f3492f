"""Makes a profile of the bytes around a recorded history, and takes any credentials out of them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..errors import InvalidInput
from ..format.events import ProfileStored
from ..jsonio import Json, Object, dumps, loads
from ..payloads.layout import describe, lay_out
from ..wires import wire_named
from ..wires.base import RequestHead
from ..wires.json_access import obj, objects, string, without
from .bodies import SplitBody

# With any of these the provider holds the earlier messages, and the body has only the new ones.
SERVER_STATE = ("previous_response_id", "conversation", "thread")
WITHHELD = "[credential withheld]"

_OF_ONE_REQUEST = (*SERVER_STATE, "stream", "stream_options", "diagnostics", "anthropic_version", "client_metadata")
_SECRET_NAME = re.compile(
    r"auth|token|secret|cookie|passw|sign|credential|session|api.?key|access.?key|^(x-)?key$", re.I
)
_SECRET_VALUE = re.compile(r"^(bearer|basic) |^(?=.*[0-9])\S{16,}$", re.I)


class Endpoint(NamedTuple):
    """All that is known of a request beside its body. It holds no credential."""

    wire: str
    model: str  # This is empty unless the URL names the model.
    path: str
    headers: dict[str, str]
    agent: str
    account: str


class ObservedProfile(NamedTuple):
    """`profile` has the request's own bytes, less the credentials that are `withheld`."""

    profile: ProfileStored
    head: RequestHead
    withheld: list[str]

    @property
    def continues(self) -> bool:
        return any(self.head.params.get(name) for name in SERVER_STATE)

    def standing(self, body: SplitBody) -> ProfileStored:
        """Returns the profile as turnstore lays it out, for whoever carries the conversation on with `turn()`."""
        profile, params = self.profile, without(self.head.params, _OF_ONE_REQUEST)
        betas = ",".join((profile.headers or {}).values())
        head = self.head._replace(params={**params, "betas": betas} if betas else params)
        # The program's markers are not in the stored messages, so a turn must place its own. Such wires send no key.
        marked = wire_named(profile.wire).marker_limit and any(piece.marks for piece in body.pieces)
        with suppress(InvalidInput):
            return lay_out(profile.name, profile.wire, profile.account, "marked" if marked else None, head)
        return lay_out(profile.name, profile.wire, profile.account, None, RequestHead(profile.model, None, (), {}))


def described(endpoint: Endpoint, body: SplitBody) -> ObservedProfile:
    wire, opening, tail = wire_named(endpoint.wire), body.head, body.tail
    fields = _fields(opening, tail)
    if withheld := list(_credentials(fields)):
        opening, tail = withhold(opening, withheld), withhold(tail, withheld)
        fields = _fields(opening, tail)
    model = endpoint.model or string(fields.get("model")) or "unknown"

    def with_head(head: RequestHead) -> ObservedProfile:
        profile = describe(
            endpoint.agent, wire, endpoint.account, None, head, endpoint.path, endpoint.headers, opening, tail
        )
        return ObservedProfile(profile, head, withheld)

    with suppress(InvalidInput):
        return with_head(wire.split(fields)[0]._replace(model=model))
    return with_head(RequestHead(model, None, (), {}))  # Only the provider can judge a head that we cannot read.


def _fields(opening: bytes, tail: bytes) -> Object:
    with suppress(ValueError, InvalidInput):
        return obj(loads(dumps(json.loads(opening.removesuffix(b",") + tail))))
    return {}


def _credentials(fields: Object) -> Iterator[str]:
    """A body carries credentials only for the MCP servers that the provider is to call."""
    found: list[Json] = [server.get("authorization_token") for server in objects(fields.get("mcp_servers"))]
    for tool in objects(fields.get("tools")):
        if tool.get("type") == "mcp":
            found += (tool.get("authorization"), *_secret_headers(tool))
        for server in objects(tool.get("mcpServers")):
            found += _secret_headers(obj(server.get("streamableHttpTransport")))
    return filter(None, map(string, found))


def _secret_headers(server: Object) -> list[Json]:
    headers = obj(server.get("headers")).items()
    return [value for name, value in headers if _SECRET_NAME.search(name) or _SECRET_VALUE.search(string(value))]


def withhold(data: bytes, secrets: list[str]) -> bytes:
    for spelling in (*map(dumps, secrets), *(json.dumps(secret).encode() for secret in secrets)):
        data = data.replace(spelling, dumps(WITHHELD))
    return data
