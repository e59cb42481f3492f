"""The bodies that routes take, and the form of an error. Users' own JSON is left for the library to check."""

import re
from datetime import datetime
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from .. import WIRES, Profile, Tool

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


class StrictBody(BaseModel, extra="forbid", strict=True):
    pass


class Function(StrictBody):
    name: str
    description: str = ""
    parameters: Object = {"type": "object", "properties": {}}


class ProfileIn(StrictBody):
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


class ConversationIn(StrictBody):
    model_config = _example(id="ticket-42", profile=_PROFILE, owner="user-7", metadata={"plan": "pro"})
    id: str | None = None
    profile: ProfileIn
    owner: str | None = None
    metadata: Object | None = None


class MessagesIn(StrictBody):
    model_config = _example(messages=["It was order 1042."])
    messages: list[Any] = Field([], description="Each a user's text, or a message in the wire's form.")
    state: Object | None = None
    repair: bool = False


class AppendIn(MessagesIn):
    key: str | None = None
    expect: int | None = Field(None, description="Refuse unless the head is at this point.")
    rewind: int | None = None


class EnqueueIn(StrictBody):
    model_config = _example(input=["Leave the tests as they are."])
    input: list[Any] = Field(description="Each a user's text, or a message in the wire's form.")


class ClearIn(StrictBody):
    model_config = _example(placeholder="This result was cleared. Call the tool again to see it.")
    placeholder: str
    keep: int = Field(3, description="How many of the latest results stay.")
    tools: list[str] | None = Field(None, description="Clear only these tools' results.")


class ReplayIn(StrictBody):
    model_config = _example(profile=_PROFILE)
    profile: ProfileIn
    options: Object = Field({}, description="Each replaces the request's own option of its name; null drops it.")


class ForkIn(StrictBody):
    model_config = _example(boundary="The history above is for reference only.")
    at: int | None = None
    before: int | None = None
    boundary: str | None = None
    id: str | None = None
    profile: ProfileIn | None = None
    results: Object | None = None
    metadata: Object | None = None
    helper: bool = Field(False, description="Hide it from a chat's UI, as for a title or a subagent.")
    history: bool = Field(True, description="If false, it starts with no messages.")


class UpdateIn(StrictBody):
    model_config = _example(metadata={"title": "Late order", "archived": None})
    metadata: Object = Field(description="Each key replaces the one of its name; null removes it.")


class CompactIn(StrictBody):
    model_config = _example(summary="The user asked about order 1042.")
    summary: str
    through: int | None = None
    as_of: int | None = None


class PointIn(StrictBody):
    model_config = _example(point=4)
    point: int


class RedactIn(PointIn):
    reason: str | None = None


class DeleteIn(StrictBody):
    model_config = _example(reason="A mistaken fork", dry_run=True)
    reason: str | None = None
    dry_run: bool = False


class EraseIn(DeleteIn):
    model_config = _example(owner="user-7", reason="The user asked", dry_run=True)
    conversation: str | None = None
    owner: str | None = None
    before: Moment | None = None


class ResumeIn(StrictBody):
    model_config = _example(actor="reviewer-2")
    actor: str | None = None
    abandoned: bool = Field(False, description="Take up a dead holder's turn, and not a suspended one.")


class TurnIn(StrictBody):
    model_config = _example(input=["Where is my order?"])
    actor: str | None = None
    input: list[Any] = Field([], description="Each a user's text, or a message in the wire's form.")
    context: list[Any] = Field([], description="Inputs that follow it in this turn's requests, and in no later turn's.")
    profile: ProfileIn | None = Field(None, description="For this turn only.")
    standing: ProfileIn | None = Field(None, description="For this turn and those after it.")
    key: str | None = Field(None, description="Repeating it resumes the turn, or gives its reply if it finished.")
    interrupt: bool = False


class RequestIn(StrictBody):
    model_config = _example(options={"max_tokens": 1024})
    options: Object = Field({}, description="Each replaces the profile's param of its name; null drops it.")


class AskIn(TurnIn, RequestIn):
    model_config = _example(input=["Where is my order?"], options={"max_tokens": 1024})


class ResultIn(StrictBody):
    model_config = _example(call_id="toolu_01", content={"status": "shipped"})
    call_id: str
    content: Any
    is_error: bool = False


class FailureIn(StrictBody):
    model_config = _example(error="529 Overloaded")
    error: str
    response: Any = None


class ErrorOut(BaseModel):
    model_config = _example(type="NotFound", cause="There is no request 'a@9'.", remedy="Check the id.")
    type: str
    cause: str
    remedy: str


class Failure(BaseModel):
    error: ErrorOut
