"""Reading Gemini's fields, each of which may be spelled in camelCase or in snake_case."""

import re
from functools import lru_cache

from ..jsonio import Json, Object

NAME = "gemini"


@lru_cache(maxsize=512)
def _camel_name(name: str) -> str:
    return re.sub(r"(?<=[a-z])_([a-z])", lambda found: found[1].upper(), name)


def camel(value: Object) -> Object:
    """Renames one level only, since a user's own keys may lie below it."""
    return {_camel_name(key) if "_" in key else key: item for key, item in value.items()}


def field(value: Object, name: str) -> Json:
    return camel(value).get(name)
