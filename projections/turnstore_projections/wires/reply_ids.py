"""Ids for the calls of a reply, where a server gave none or gave one twice."""

from hashlib import sha256

from ..jsonio import Json, dumps
from .base import Items
from .json_access import string


def make_ids_distinct(calls: Items, key: str, response_id: Json) -> None:
    """Changes the calls in place. A result names its call by id, so with a shared one it could reach the wrong call."""
    seen = {""}
    for index, call in enumerate(calls):
        if string(call.get(key)) in seen:
            call[key] = f"call_{sha256(dumps([string(response_id), index, call])).hexdigest()[:24]}"
        seen.add(call[key])
