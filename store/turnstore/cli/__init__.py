"""The `turnstore` command. Each module listed here adds its commands to the frame, in the order that help shows."""

from importlib import import_module

from .app import app, main

for _module in (
    "demo",
    "proxy",
    "importing",
    "finding",
    "feed",
    "reading",
    "bodies",
    "ledger",
    "editing",
    "audit",
    "erasure",
    "serve",
):
    import_module(f".{_module}", __name__)

__all__ = ["app", "main"]
