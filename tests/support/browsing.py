"""Chromium, and the service on loopback for it to visit."""

import os
import shutil
import threading
import time
from contextlib import contextmanager

import uvicorn
from fastapi import FastAPI

from turnstore.listening import listen
from turnstore.service import create_app

from .serving import TOKENS

PREFIX = "/tools/history"
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def chromium():
    """Its path, or None."""
    names = (
        [os.environ["TURNSTORE_CHROMIUM"]] if "TURNSTORE_CHROMIUM" in os.environ else ["chromium", "chromium-browser"]
    )
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def launched():
    from playwright.sync_api import sync_playwright

    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=chromium(), args=_FLAGS) as browser,
    ):
        yield browser


@contextmanager
def hosted(store, authenticate=TOKENS, *, host=None, port=0):
    """The viewer's URL, with the service mounted under a prefix in another app."""
    host = host or FastAPI()
    host.mount(PREFIX, create_app(store, authenticate))
    server = uvicorn.Server(uvicorn.Config(host, log_config=None, log_level="error", timeout_graceful_shutdown=1))
    with listen("127.0.0.1", port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}{PREFIX}/viewer/"
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.01)
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
