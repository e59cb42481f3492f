"""Checks on the ids, labels and points that callers pass."""

import re
from collections.abc import Mapping
from types import EllipsisType

from .errors import InvalidInput

MAX_NAME = 256
MAX_LABELS = 16
GROUPINGS = ("day", "owner", "agent", "model", "cause")  # The ledger groups by these, or by a label.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def check_name(value: object, what: str, limit: int = MAX_NAME) -> str:
    if not isinstance(value, str) or not value:
        remedy = "Pass its `id`." if hasattr(value, "id") else "Pass a string that is not empty."
        raise InvalidInput(f"The {what} is {value!r:.60}.", remedy)
    if len(value) > limit:
        raise InvalidInput(f"The {what} is over the limit of {limit} characters.", "Shorten it, or use its hash.")
    if _UNPRINTABLE.search(value):
        raise InvalidInput(f"The {what} {value!r} holds a control character or lone surrogate.", "Remove it.")
    return value


def check_optional_name(value: object, what: str) -> str | None:
    return None if value is None else check_name(value, what)


def check_owner_filter(owner: object) -> str | None:
    """The owner to keep to, or None for all. A signed-out user is often None, which must never mean everyone."""
    if owner is None:
        raise InvalidInput("`owner` is None.", "Pass a value. To cover every owner, leave it out.")
    return None if owner is ... else check_name(owner, "owner")


def if_given(owner: str | None) -> str | EllipsisType:
    """Passes on an optional owner. Where there is none, this is the same as leaving the argument out."""
    return ... if owner is None else owner


def check_labels(labels: object) -> dict[str, str]:
    if not isinstance(labels, Mapping) or len(labels) > MAX_LABELS:
        raise InvalidInput(f"The labels are not a dict of at most {MAX_LABELS}.", 'Pass one like {"release": "4f2a"}.')
    for name in labels:
        if name in GROUPINGS:
            raise InvalidInput(f"The ledger groups by {name} already, so no label may have that name.", "Rename it.")
    return {check_name(name, "label's name"): check_name(text, f"label {name!r}") for name, text in labels.items()}


def check_count(value: object, what: str, least: int = 0) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value < 2**62:
        remedy = "Pass its `point`." if hasattr(value, "point") else f"Pass a whole number, {least} or more."
        raise InvalidInput(f"The {what} is {value!r:.60}.", remedy)
    return value
