"""An event-sourced store for LLM conversations that rebuilds the exact request bytes for any point of any branch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._api import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """Loads the API on first use, so that `turnstore --help` does not wait for it."""
        api = import_module("._api", __name__) if name == "__all__" or not name.startswith("_") else None
        if api is None or (name != "__all__" and name not in api.__all__):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        globals()[name] = getattr(api, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __getattr__("__all__")
