"""Checks on the ids, labels and points that callers pass."""

import re

from .errors import InvalidInput

MAX_NAME = 256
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


def check_count(value: object, what: str, least: int = 0) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value < 2**62:
        remedy = "Pass its `point`." if hasattr(value, "point") else f"Pass a whole number, {least} or more."
        raise InvalidInput(f"The {what} is {value!r:.60}.", remedy)
    return value
