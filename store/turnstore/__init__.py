"""An event-sourced store for LLM conversations that rebuilds the exact request bytes for any point of any branch."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """Loads the API on first use, so that `turnstore --help` does not wait for it."""
        # `from . import submodule` asks here first, perhaps while the API itself is being loaded.
        if name == "__all__" or not (name.startswith("_") or find_spec(f"{__name__}.{name}")):
            api = import_module("._api", __name__)
            if name == "__all__" or name in api.__all__:
                globals()[name] = getattr(api, name)
                return globals()[name]
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
