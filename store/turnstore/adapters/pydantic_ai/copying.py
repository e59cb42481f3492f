"""Deep copies of a value that never changes, several times quicker than `deepcopy` or parsing it again."""

import dataclasses
from collections.abc import Callable
from copy import deepcopy
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any

_IMMUTABLE = {str, int, float, bool, bytes, type(None), datetime, Decimal}
_new, _set = object.__new__, object.__setattr__


def copier(value: Any) -> Callable[[], Any]:
    """It walks the value once, here, so that each copy visits only the parts that can change."""
    kind = type(value)
    if kind is list:
        if _IMMUTABLE.issuperset(map(type, value)):
            return value.copy  # type: ignore[no-any-return]
        return partial(_list, [copier(item) for item in value])
    fields = value if kind is dict else getattr(value, "__dict__", None) if dataclasses.is_dataclass(kind) else None
    if fields is None:
        return partial(deepcopy, value)
    nested = [(name, copier(item)) for name, item in fields.items() if type(item) not in _IMMUTABLE]
    if kind is dict:
        return partial(_dict, fields, nested) if nested else fields.copy
    return partial(_instance, kind, fields, nested)


def _list(items: list[Callable[[], Any]]) -> list[Any]:
    return [item() for item in items]


def _dict(fields: dict[Any, Any], nested: list[tuple[Any, Callable[[], Any]]]) -> dict[Any, Any]:
    return fields | {name: item() for name, item in nested}


def _instance(kind: type, fields: dict[str, Any], nested: list[tuple[str, Callable[[], Any]]]) -> Any:
    made: Any = _new(kind)
    fields = fields.copy()
    for name, item in nested:
        fields[name] = item()
    _set(made, "__dict__", fields)
    return made
