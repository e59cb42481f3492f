"""The public names, which `turnstore` loads on first use."""

from turnstore_projections.compare import Comparison, compare
from turnstore_projections.errors import (
    BranchBusy,
    Conflict,
    CorruptLog,
    Erased,
    Interrupted,
    InvalidInput,
    MissingExtra,
    NotFound,
    PrefixBroken,
    StoreUnavailable,
    StreamCut,
    TurnstoreError,
)
from turnstore_projections.incoming import Annotated
from turnstore_projections.ledger import Ledger
from turnstore_projections.message import Event, Message
from turnstore_projections.profile import Profile
from turnstore_projections.recipes import Omission, Payload
from turnstore_projections.verifying import Problem, Report
from turnstore_projections.wires import WIRES
from turnstore_projections.wires.neutral import Document, Image, Tool, ToolCall, ToolResult, Usage

from .aio import AsyncBranch, AsyncStore, AsyncStream, AsyncTurn, open_async
from .audit.bundle import Bundle
from .audit.erasure import Receipt
from .audit.seals import Seal
from .audit.transfer import Transfer
from .branch import Branch
from .catalogue import Hit, Listing
from .clients.recording import recording, recording_to
from .clients.streams import Stream
from .pages import Page
from .requests import Request
from .store import Store, open
from .tree import Node
from .turn import Turn

__all__ = [
    "WIRES",
    "Annotated",
    "AsyncBranch",
    "AsyncStore",
    "AsyncStream",
    "AsyncTurn",
    "Branch",
    "BranchBusy",
    "Bundle",
    "Comparison",
    "Conflict",
    "CorruptLog",
    "Document",
    "Erased",
    "Event",
    "Hit",
    "Image",
    "Interrupted",
    "InvalidInput",
    "Ledger",
    "Listing",
    "Message",
    "MissingExtra",
    "Node",
    "NotFound",
    "Omission",
    "Page",
    "Payload",
    "PrefixBroken",
    "Problem",
    "Profile",
    "Receipt",
    "Report",
    "Request",
    "Seal",
    "Store",
    "StoreUnavailable",
    "Stream",
    "StreamCut",
    "Tool",
    "ToolCall",
    "ToolResult",
    "Transfer",
    "Turn",
    "TurnstoreError",
    "Usage",
    "compare",
    "open",
    "open_async",
    "recording",
    "recording_to",
]
