"""Ids for the calls of a reply, where a compatible server gave none or gave one twice."""

from hashlib import sha256

from ..jsonio import dumps
from .base import Items
from .json_access import string


def with_distinct_ids(calls: Items, key: str, response_id: str) -> Items:
    """Results pair with calls by id, and providers refuse a message in which two calls share one."""
    seen = {""}
    distinct = []
    for index, call in enumerate(calls):
        if string(call.get(key)) in seen:
            call = {**call, key: f"call_{sha256(dumps([response_id, index, call])).hexdigest()[:24]}"}
        seen.add(call[key])
        distinct.append(call)
    return distinct
