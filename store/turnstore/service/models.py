"""Describes the library's values for the OpenAPI document, from the same fields that their JSON is written with."""

from functools import cache, reduce
from operator import or_
from types import GenericAlias, UnionType
from typing import Any, Generic, TypeVar, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, Field, create_model

from .. import Ledger, Message, Page, Turn
from ..serialise import fields_of

T = TypeVar("T")
C = TypeVar("C")

# Generated clients name their types after these.
_NAMES = {
    "Request": "Recorded",
    "ToolCall": "Call",
    "Problem": "Damage",
    "ReportedErasure": "Erasure",
    "SealedHead": "Head",
}
_DESCRIBED: dict[tuple[type, str], tuple[Any, Any]] = {
    (Message, "parts"): (list[dict[str, Any]], Field(description="Its content, in the same form on every wire.")),
    (Message, "data"): (Any, Field(description="Its wire's own form.")),
    (Turn, "token"): (str, Field(description="Send it as `Turnstore-Turn` with each step of the turn.")),
}


class PageOf(BaseModel, Generic[T, C]):
    items: list[T]
    cursor: C | None = Field(description="Pass it for the next page; null on the last.")


def model_of(kind: Any) -> Any:
    """The type of a value's JSON, given the value's own type, such as `Page[Message, int]`."""
    if (origin := get_origin(kind)) is None:
        return _object_model(kind) if isinstance(kind, type) and fields_of(kind) else kind
    inner = tuple(map(model_of, get_args(kind)))
    if origin is Page:
        return PageOf.__class_getitem__(inner)
    if origin in (Union, UnionType):
        return reduce(or_, inner)
    return GenericAlias(origin, inner) if origin in (list, tuple, dict) else kind


@cache
def _object_model(kind: type) -> Any:
    declared, fields = get_type_hints(kind), dict[str, Any]()
    for name in fields_of(kind):
        hint = declared[name] if name in declared else get_type_hints(getattr(kind, name).fget)["return"]
        fields[name] = _DESCRIBED.get((kind, name)) or (model_of(hint), ...)
    return create_model(_NAMES.get(kind.__name__, kind.__name__), **fields)


LedgerPage = create_model("LedgerPage", __base__=model_of(Ledger), matching=(int, ...), cursor=(int | None, ...))
