"""The bodies that routes take and give. The library checks users' own JSON, so it passes through here untouched."""

import re
from datetime import datetime
from types import GenericAlias
from typing import Annotated, Any, Generic, Literal, TypeVar, get_type_hints

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model

from turnstore_projections import ledger
from turnstore_projections.audit import verification

from .. import WIRES, Profile, Tool
from ..audit import erasure

T = TypeVar("T")
C = TypeVar("C")
Object = dict[str, Any]

_PROFILE = {"name": "support", "wire": "anthropic", "model": "claude-opus-5-5", "system": "You track orders."}


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


def _dated(value: object) -> object:
    """pydantic would take digits for a Unix time, and so 20260331120000 for the year 2612."""
    if not (isinstance(value, str) and re.match("[0-9]{4}-", value)):
        raise ValueError("write a time as 2026-03-31 or 2026-03-31T14:00Z")
    return value


Moment = Annotated[datetime, Field(strict=False), BeforeValidator(_dated)]


class Body(BaseModel, extra="forbid", strict=True):
    pass


class Function(Body):
    name: str
    description: str = ""
    parameters: Object = {"type": "object", "properties": {}}


class ProfileIn(Body):
    model_config = _example(**_PROFILE)
    wire: str = Field(json_schema_extra={"enum": [*WIRES]})
    model: str
    name: str = "default"
    system: Any = None
    tools: list[Object] = Field([], description="In the wire's own form.")
    functions: list[Function] = Field([], description="Tools in a form that suits every wire.")
    params: Object = {}
    account: str = "default"
    cache: bool = True
    provider: str | None = Field(None, description="Whose rules to follow. By default the model's name decides.")


def profile_from(given: ProfileIn | None) -> Profile | None:
    if given is None:
        return None
    fields = dict(given)
    fields["tools"] = [*given.tools, *(Tool(**dict(function)) for function in fields.pop("functions"))]
    return Profile(**fields)


class ConversationIn(Body):
    model_config = _example(id="ticket-42", profile=_PROFILE, owner="user-7", metadata={"plan": "pro"})
    id: str | None = None
    profile: ProfileIn
    owner: str | None = None
    metadata: Object | None = None


class MessagesIn(Body):
    model_config = _example(messages=["It was order 1042."])
    messages: list[Any] = Field([], description="Each a user's text, or a message in the wire's form.")
    state: Object | None = None
    repair: bool = False


class AppendIn(MessagesIn):
    key: str | None = None
    expect: int | None = Field(None, description="Refuse unless the head is at this point.")
    rewind: int | None = None


class ForkIn(Body):
    model_config = _example(boundary="The history above is for reference only.")
    at: int | None = None
    before: int | None = None
    boundary: str | None = None
    id: str | None = None
    profile: ProfileIn | None = None
    results: Object | None = None
    metadata: Object | None = None


class CompactIn(Body):
    model_config = _example(summary="The user asked about order 1042.")
    summary: str
    through: int | None = None
    as_of: int | None = None


class PointIn(Body):
    model_config = _example(point=4)
    point: int


class RedactIn(PointIn):
    reason: str | None = None


class DeleteIn(Body):
    model_config = _example(reason="A mistaken fork", dry_run=True)
    reason: str | None = None
    dry_run: bool = False


class EraseIn(DeleteIn):
    model_config = _example(owner="user-7", reason="The user asked", dry_run=True)
    conversation: str | None = None
    owner: str | None = None
    before: Moment | None = None


class ResumeIn(Body):
    model_config = _example(actor="reviewer-2")
    actor: str | None = None


class TurnIn(ResumeIn):
    model_config = _example(input=["Where is my order?"])
    input: list[Any] = Field([], description="Each a user's text, or a message in the wire's form.")
    profile: ProfileIn | None = Field(None, description="For this turn only.")
    standing: ProfileIn | None = Field(None, description="For this turn and those after it.")
    key: str | None = Field(None, description="Repeating it resumes the turn, or gives its reply if it finished.")
    interrupt: bool = False


class RequestIn(Body):
    model_config = _example(options={"max_tokens": 1024})
    options: Object = Field({}, description="Each replaces the profile's param of its name; null drops it.")


class ResultIn(Body):
    model_config = _example(call_id="toolu_01", content={"status": "shipped"})
    call_id: str
    content: Any
    is_error: bool = False


class FailureIn(Body):
    model_config = _example(error="529 Overloaded")
    error: str
    response: Any = None


class Problem(BaseModel):
    model_config = _example(type="NotFound", cause="There is no request 'a@9'.", remedy="Check the id.")
    type: str
    cause: str
    remedy: str


class Failure(BaseModel):
    error: Problem


class PageOf(BaseModel, Generic[T, C]):
    items: list[T]
    cursor: C | None = Field(description="Pass it for the next page; null on the last.")


class Usage(BaseModel):
    input: int
    cache_read: int
    cache_write: int
    output: int


class Call(BaseModel):
    id: str
    name: str
    arguments: Any


class Message(BaseModel):
    point: int
    branch: str
    turn: int | None
    time: datetime
    role: Literal["user", "assistant", "system", "tool"]
    kind: str
    agent: str | None
    wire: str
    notice: bool
    erased: bool
    through: int | None
    text: str
    usage: Usage | None
    stop_reason: str | None
    parts: list[Object] = Field(description="Its content, in the same form on every wire.")
    data: Any = Field(description="Its wire's own form.")


class Recorded(BaseModel):
    id: str
    branch: str
    point: int
    turn: int | None
    time: datetime
    agent: str
    wire: str
    model: str
    outcome: Literal["answered", "failed", "cut", "late", "unknown"]
    error: str | None
    usage: Usage | None
    erased: bool


class Branch(BaseModel):
    id: str
    conversation: str
    forked_at: int | None
    head: int
    status: Literal["idle", "running", "suspended", "abandoned"]
    owner: str | None
    metadata: Object


class Listing(BaseModel):
    id: str
    owner: str | None
    metadata: Object
    title: str
    preview: str
    created: datetime
    updated: datetime
    agents: list[str]
    models: list[str]
    branches: int
    messages: int
    requests: int
    usage: Usage
    latest_branch: str
    damage: str | None


class Turn(BaseModel):
    id: int
    branch: str
    token: str = Field(description="Send it as `Turnstore-Turn` with each step of the turn.")
    wire: str
    model: str
    done: bool
    reply: Message | None
    open_calls: list[Call]


def _model(record: type, name: str = "", **nested: Any) -> Any:
    """One of the library's records, as a reply has it. pydantic would describe a named tuple as an array."""
    fields: Object = {field: (kind, ...) for field, kind in (get_type_hints(record) | nested).items()}
    return create_model(name or record.__name__, **fields)


_Totals = _model(ledger.Totals, usage=Usage)
_ACCOUNTS: Object = {
    "entries": GenericAlias(list, _model(ledger.Entry, usage=Usage | None)),
    "totals": _Totals,
    **dict.fromkeys(("by_agent", "by_model", "by_branch"), GenericAlias(dict, (str, _Totals))),
}
Ledger = _model(ledger.Ledger, **_ACCOUNTS)
LedgerPage = _model(ledger.Ledger, "LedgerPage", **_ACCOUNTS, cursor=int | None)
Receipt = _model(erasure.Receipt, summaries=list[Message])
Report = _model(
    verification.Report,
    problems=GenericAlias(list, _model(verification.Problem, "Damage")),
    erasures=GenericAlias(list, _model(verification.ReportedErasure)),
)
