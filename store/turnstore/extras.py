"""Optional dependencies, named when they are missing."""

from importlib import import_module
from types import ModuleType

from turnstore_projections.errors import MissingExtra


def require(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs the module {error.name!r}, which is not installed.",
            f"Install turnstore with its extra: turnstore[{extra}].",
        ) from error
