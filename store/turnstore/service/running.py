"""Runs the service under uvicorn, in one process or several."""

import json
import os
import socket
from collections.abc import Mapping
from typing import Any

import uvicorn
from fastapi import FastAPI

from .. import InvalidInput, open
from ..frontends import options_in_environment
from .access import Access, Tokens
from .app import create_app

_SETTINGS = "TURNSTORE_WORKER_SETTINGS"  # how workers, which start afresh, learn what to serve


def listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = f"Cannot listen on {host} port {port}: {error.strerror}."
        raise InvalidInput(cause, "Choose another --host or --port.") from error
    # Connections inherit this. Without it, each reply's body would wait 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run(listener: socket.socket, url: str, schema: str | None, tokens: Mapping[str, Access], workers: int) -> None:
    granted = {token: (access.tenant, access.read_only) for token, access in tokens.items()}
    os.environ[_SETTINGS] = json.dumps([url, schema, granted])
    options: dict[str, Any] = {"log_level": "warning", "access_log": False}  # URLs hold ids and search words
    uvicorn.run(
        f"{__name__}:worker",
        factory=True,
        fd=listener.fileno(),
        workers=workers,
        timeout_graceful_shutdown=5,
        **options,
    )


def worker() -> FastAPI:
    url, schema, granted = json.loads(os.environ[_SETTINGS])
    store = open(url, schema=schema, **options_in_environment())
    return create_app(store, Tokens({token: Access(*access) for token, access in granted.items()}))
