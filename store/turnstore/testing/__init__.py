"""Guards for users' own test suites."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from turnstore_projections.payloads.compare import Comparison, compare

if TYPE_CHECKING:
    from .contract import BackendContract as BackendContract, ContractAgent as ContractAgent


def __getattr__(name: str) -> Any:
    """The contract needs pytest, which `assert_extends` does not, so it is loaded on first use."""
    if name not in ("BackendContract", "ContractAgent"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if (module := f"{__name__}.contract") not in sys.modules:
        import_module("pytest").register_assert_rewrite(module)
    return getattr(import_module(module), name)


def assert_extends(earlier: object, later: object, *, wire: str | None = None) -> Comparison:
    """Fails, naming the cause and showing the first differing bytes, unless `later` keeps `earlier`'s cached prefix.

    Each is any program's request body, as bytes, text or a dict, or else a `Payload` or `Request`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line
    comparison = compare(earlier, later, wire=wire)
    if not comparison.extends:
        raise AssertionError(str(comparison))
    return comparison
