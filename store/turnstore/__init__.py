"""An event-sourced store for LLM conversations that rebuilds the exact request bytes for any point of any branch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Each name is loaded on first use, so that a program waits only for the parts that it needs.
_PUBLIC = {
    "turnstore_projections.audit.repeats": ("StoredState",),
    "turnstore_projections.audit.verification": ("Problem", "Report"),
    "turnstore_projections.commands.inputs": ("Annotated",),
    "turnstore_projections.errors": (
        "BranchBusy",
        "Conflict",
        "CorruptLog",
        "Erased",
        "Interrupted",
        "InvalidInput",
        "MissingExtra",
        "NotFound",
        "PrefixBroken",
        "StoreUnavailable",
        "StreamCut",
        "TooManySteps",
        "TurnstoreError",
        "WrongKey",
    ),
    "turnstore_projections.format.recipes": ("Omission", "Payload"),
    "turnstore_projections.history.message": ("Event", "Message"),
    "turnstore_projections.history.siblings": ("Sibling",),
    "turnstore_projections.ledger": ("Finding", "Ledger", "StoreLedger"),
    "turnstore_projections.payloads.compare": ("Comparison", "compare"),
    "turnstore_projections.payloads.profile": ("Profile",),
    "turnstore_projections.wires": ("WIRES",),
    "turnstore_projections.wires.neutral": ("Document", "Image", "Tool", "ToolCall", "ToolResult", "Usage"),
    ".aio": ("AsyncBranch", "AsyncStore", "AsyncStream", "AsyncTurn", "open_async"),
    ".audit.bundle": ("Bundle",),
    ".audit.erasure": ("Receipt",),
    ".audit.seals": ("Seal",),
    ".audit.transfer": ("Transfer",),
    ".branch": ("Branch",),
    ".catalogue": ("Hit", "Listing"),
    ".clients.streams": ("Stream",),
    ".engine.pages": ("Page",),
    ".engine.requests": ("Request",),
    ".engine.tree": ("Node",),
    ".feed": ("FeedEntry", "FeedPage"),
    ".recording_client": ("recording", "recording_to"),
    ".store": ("Store", "open"),
    ".turn": ("Turn",),
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names}

if TYPE_CHECKING:
    from turnstore_projections.audit.repeats import StoredState as StoredState
    from turnstore_projections.audit.verification import Problem as Problem, Report as Report
    from turnstore_projections.commands.inputs import Annotated as Annotated
    from turnstore_projections.errors import (
        BranchBusy as BranchBusy,
        Conflict as Conflict,
        CorruptLog as CorruptLog,
        Erased as Erased,
        Interrupted as Interrupted,
        InvalidInput as InvalidInput,
        MissingExtra as MissingExtra,
        NotFound as NotFound,
        PrefixBroken as PrefixBroken,
        StoreUnavailable as StoreUnavailable,
        StreamCut as StreamCut,
        TooManySteps as TooManySteps,
        TurnstoreError as TurnstoreError,
        WrongKey as WrongKey,
    )
    from turnstore_projections.format.recipes import Omission as Omission, Payload as Payload
    from turnstore_projections.history.message import Event as Event, Message as Message
    from turnstore_projections.history.siblings import Sibling as Sibling
    from turnstore_projections.ledger import Finding as Finding, Ledger as Ledger, StoreLedger as StoreLedger
    from turnstore_projections.payloads.compare import Comparison as Comparison, compare as compare
    from turnstore_projections.payloads.profile import Profile as Profile
    from turnstore_projections.wires import WIRES as WIRES
    from turnstore_projections.wires.neutral import (
        Document as Document,
        Image as Image,
        Tool as Tool,
        ToolCall as ToolCall,
        ToolResult as ToolResult,
        Usage as Usage,
    )

    from .aio import (
        AsyncBranch as AsyncBranch,
        AsyncStore as AsyncStore,
        AsyncStream as AsyncStream,
        AsyncTurn as AsyncTurn,
        open_async as open_async,
    )
    from .audit.bundle import Bundle as Bundle
    from .audit.erasure import Receipt as Receipt
    from .audit.seals import Seal as Seal
    from .audit.transfer import Transfer as Transfer
    from .branch import Branch as Branch
    from .catalogue import Hit as Hit, Listing as Listing
    from .clients.streams import Stream as Stream
    from .engine.pages import Page as Page
    from .engine.requests import Request as Request
    from .engine.tree import Node as Node
    from .feed import FeedEntry as FeedEntry, FeedPage as FeedPage
    from .recording_client import recording as recording, recording_to as recording_to
    from .store import Store as Store, open as open
    from .turn import Turn as Turn
else:
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(import_module(_HOMES[name], __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__
