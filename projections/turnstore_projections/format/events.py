"""The events of format 1, as docs/format.md specifies them.

Each starts with `point`, `branch` and `erased`, which come from its row. Then follow its envelope, which never
changes, and its content: the fields with defaults, which are all that is left once it is erased. Bytes come last.
Fields are stored by position, so a change here is a change of format.
"""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from ..jsonio import Object
from ..wires.neutral import Role

# Context is in the history until its turn ends. The last three kinds stay out of it: an orphan is a result with no
# call or another aside, an observed message is a recorder's own copy of one that somebody else appends, and a queued
# one waits for a copy of it to be delivered.
# An orphan with a point in `through` is an edit, which does enter the history, at that point.
Kind = Literal["message", "boundary", "summary", "notice", "partial", "context", "orphan", "observed", "queued"]
OUTSIDE_HISTORY = ("orphan", "observed", "queued")

# One piece of a request's history: the bytes at a point, those bytes less [point, front, back], or literal text.
Item = int | str | list[int]

Spared = list[tuple[int, Object]]  # These are the fields that outlast an erased event, by its point.

QUOTING = "quoting:"  # state under a name that starts so may quote messages, and any redaction destroys it

# A message's traits, as bits.
REASONING = 1  # holds state that only its producer can read
COMPACTION = 2  # holds a provider's summary of all before it
FLAWED = 4  # the provider would refuse it as it is
MIXED = 8  # holds other content beside tool results
LOOSE = 16  # holds results, in a shape that cannot be spliced with other results
BUILT = 32  # a result that the store built, and so may move into call order
FINAL = 64  # the reply that finishes a turn
REPAIRED = 128  # a lone surrogate became U+FFFD
QUOTES = 256  # a framework wrote it in place of earlier messages, so a redaction of any of those destroys it
INSERTED = 512  # an edit that goes after the message at `through`, where any other takes that message's place
KEEPS_OPENING = 1024  # a summary that leaves the earlier summaries, or if there are none the first message
REMINDER = 2048  # context that the provider itself hides from the next user message on, and that so stays in place
DELIVERED = 4096  # the copy of a queued message that enters the history
CLEARED = 8192  # an edit that puts a placeholder in the place of tool results


class ConversationCreated(NamedTuple):
    """A conversation began. This is the first event of its root branch."""

    point: int
    branch: str
    erased: bool
    time: int  # microseconds since 1970, for people to read: order never depends on it
    tenant: str
    id: str
    owner: str | None = None
    metadata: bytes = b""


class BranchForked(NamedTuple):
    """A fork began. It inherits its parent's history through the point before this one."""

    point: int
    branch: str
    erased: bool
    time: int
    id: str
    parent: str  # the branch whose stream holds the point before this one
    profile: int
    deliberate: bool  # the fork chose its own profile, so it need not extend its parent
    helper: bool  # a chat's UI does not show it
    metadata: bytes = b""


class ProfileStored(NamedTuple):
    """A profile, laid out for its wire. A body is `head`, the history, then `tail`."""

    point: int
    branch: str
    erased: bool
    time: int
    digest: str = ""  # of all that follows; then, if it is fitted, "+" and any provider that it declares
    name: str = ""
    wire: str = ""
    model: str = ""
    account: str = ""
    cache_key: str | None = None  # None where caching is off
    prefix: str = ""  # equal for profiles that share a provider's cache
    signer: str = ""  # equal for profiles that can read each other's reasoning
    binding: str = ""  # what a signature covers of the head; "" where it covers nothing
    marker_room: int = 0  # cache markers that the head leaves for the history
    toolless: bool = False  # the wire needs declared tools to carry tool calls, and there are none
    path: str = ""
    headers: Object | None = None
    head: bytes = b""
    tail: bytes = b""

    @property
    def fitted(self) -> bool:
        """Whether it was laid out for its provider. Those of the first release, and of other programs, were not."""
        return "+" in self.digest

    @property
    def provider(self) -> str:
        """The provider that it declares, or "" where the model's name decides."""
        return self.digest.partition("+")[2]

    @property
    def empty_body(self) -> bytes:
        """The body with no history. A head that opens the history with a system message ends in a comma."""
        return self.head.removesuffix(b",") + self.tail


class ProfileAdopted(NamedTuple):
    """The branch's standing profile changed."""

    point: int
    branch: str
    erased: bool
    time: int
    profile: int


class TurnStarted(NamedTuple):
    """A holder took the branch for a turn."""

    point: int  # also the turn's id
    branch: str
    erased: bool
    time: int
    hold: str  # a token that only this holder has
    profile: int
    key: str | None = None
    actor: str | None = None
    inputs: int = 0  # how many of the messages that follow are its input


class TurnResumed(NamedTuple):
    """A new holder took up the turn."""

    point: int
    branch: str
    erased: bool
    time: int
    hold: str
    actor: str | None = None


class TurnLeft(NamedTuple):
    """The holder released the branch, or lost it."""

    point: int
    branch: str
    erased: bool
    time: int
    status: Literal["closed", "failed", "interrupted", "abandoned", "suspended"]


class RetryKeyUsed(NamedTuple):
    """The messages that follow were appended under a retry key."""

    point: int
    branch: str
    erased: bool
    time: int
    key: str | None = None
    inputs: int = 0


class MessageAdded(NamedTuple):
    """A message. `data` is its items in its wire's form, joined by commas."""

    point: int
    branch: str
    erased: bool
    time: int
    wire: str
    role: Role
    kind: Kind
    traits: int
    turn: int  # 0 outside a turn
    request: int  # the request that this answers, or 0
    through: int  # on a summary, the last point that it replaces
    calls: list[list[str]] | None  # each a `Call`
    answers: list[int] | None  # positions among the open calls
    agent: str | None = None
    origin: str | None = None  # the signer and binding under which its reasoning was made
    markers: int = 0
    usage: list[int] | None = None
    stop_reason: str | None = None
    cuts: list[list[int]] | None = None  # how `attachment` and `data` make up the raw response
    attachment: bytes = b""  # on a reply the rest of the raw response, otherwise the caller's own JSON
    data: bytes = b""


def in_transcript(message: MessageAdded) -> bool:
    """Whether a person is to see the message, and so find it by searching."""
    return message.kind not in ("context", "observed", "queued") and not message.traits & CLEARED


def may_be_restated(message: MessageAdded) -> bool:
    return message.kind in ("context", "queued") or bool(message.traits & DELIVERED)


def is_restatement(one: MessageAdded, other: "LogEvent") -> bool:
    """Whether both are the same queued input or context. Each copy of those keeps the time of the first."""
    return (
        isinstance(other, MessageAdded) and may_be_restated(other) and (other.time, other.data) == (one.time, one.data)
    )


class RenditionStored(NamedTuple):
    """Another rendition of a message, stored by the first request that used it."""

    point: int
    branch: str
    erased: bool
    time: int
    source: int
    variant: str
    omitted: Sequence[str] = ()
    data: bytes = b""


class RequestIssued(NamedTuple):
    """A request, as a recipe. A part is an `Item`, or [start, stop] for a run of the base request's items."""

    point: int
    branch: str
    erased: bool
    time: int
    turn: int
    profile: int
    base: int
    parts: list[Item]
    life: int  # It is its branch's, and sets its id apart from those of an erased branch that had the same id.
    size: int = 0  # of the history, in bytes
    last: int = 0  # where its last message starts
    extra: Object | None = None  # any of: marks, separator, path, headers, options, observed, context, labels
    digest: bytes = b""  # SHA-256 of the history
    tail: bytes = b""  # where it is not the profile's


class RequestEnded(NamedTuple):
    """A request ended without a reply that could enter the history whole."""

    point: int
    branch: str
    erased: bool
    time: int
    request: int
    outcome: Literal["failed", "cut", "late"]
    error: str | None = None
    usage: list[int] | None = None
    response: bytes = b""


class BranchRewound(NamedTuple):
    """The branch returned to its state at the point `to`. What came after stays in the log."""

    point: int
    branch: str
    erased: bool
    time: int
    to: int


class MessageExcluded(NamedTuple):
    """Later requests leave out the message at this point."""

    point: int
    branch: str
    erased: bool
    time: int
    message: int


class StateSet(NamedTuple):
    """A named JSON value that travels with the branch. An empty `value` removes it."""

    point: int
    branch: str
    erased: bool
    time: int
    name: str = ""
    value: bytes = b""


class MetadataUpdated(NamedTuple):
    """The whole of the branch's own metadata, from here on."""

    point: int
    branch: str
    erased: bool
    time: int
    metadata: bytes = b""


class ContentErased(NamedTuple):
    """The record of content destroyed in this stream, or in the history that it inherits."""

    point: int
    branch: str
    erased: bool
    time: int
    action: Literal["redact", "delete", "erase"]
    message: int  # the redacted point, or 0
    destroyed: list[list[int]]  # inclusive ranges of this stream's own points
    reason: str | None = None
    spared: Spared | None = None
    kept: Spared | None = None  # what the ledger knew of each earlier request of this stream


LogEvent = (
    ConversationCreated
    | BranchForked
    | ProfileStored
    | ProfileAdopted
    | TurnStarted
    | TurnResumed
    | TurnLeft
    | RetryKeyUsed
    | MessageAdded
    | RenditionStored
    | RequestIssued
    | RequestEnded
    | BranchRewound
    | MessageExcluded
    | StateSet
    | MetadataUpdated
    | ContentErased
)

TOPICS: dict[type[Any], str] = {
    ConversationCreated: "created",
    BranchForked: "forked",
    ProfileStored: "profile",
    ProfileAdopted: "adopted",
    TurnStarted: "turn",
    TurnResumed: "resumed",
    TurnLeft: "left",
    RetryKeyUsed: "keyed",
    MessageAdded: "message",
    RenditionStored: "rendition",
    RequestIssued: "request",
    RequestEnded: "outcome",
    BranchRewound: "rewind",
    MessageExcluded: "exclusion",
    StateSet: "state",
    MetadataUpdated: "metadata",
    ContentErased: "erasure",
}
