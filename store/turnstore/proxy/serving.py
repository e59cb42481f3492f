"""Runs the proxy under uvicorn, on a thread, so that signals stay with the command that started it."""

import asyncio
import logging
import socket
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import uvicorn

from .app import Proxy

GRACE = 5  # seconds that calls under way get to end
_KEEP_ALIVE = 620  # seconds; longer than any SDK keeps an idle connection, so that none is closed under a request


@contextmanager
def serving(proxy: Proxy, listener: socket.socket) -> Iterator[None]:
    """Serves until the block ends. Connections wait on the listener meanwhile, so a program may start at once."""
    config = uvicorn.Config(
        proxy,
        interface="asgi3",
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,  # A URL may hold a credential.
        log_level=logging.ERROR,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=_KEEP_ALIVE,
        timeout_graceful_shutdown=GRACE,
    )
    logging.getLogger("uvicorn.error").addFilter(_is_a_fault)
    server = uvicorn.Server(config)

    async def serve() -> None:
        async with proxy.client:
            await server.serve([listener])

    with ThreadPoolExecutor(1, "turnstore-proxy") as thread:
        served = thread.submit(lambda: asyncio.run(serve()))
        try:
            yield
        finally:
            server.should_exit = True
            served.result()


def _is_a_fault(record: logging.LogRecord) -> bool:
    """uvicorn also reports a response that was left unfinished, which is how the proxy passes on a lost connection."""
    return bool(record.exc_info and isinstance(record.exc_info[1], Exception))
