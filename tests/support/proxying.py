"""Proxies for tests and benchmarks. Each must be told its upstream, so that none has a provider's own address."""

import os
import subprocess
import sys
from contextlib import contextmanager

from turnstore.listening import listen, url_of
from turnstore.proxy.app import Proxy
from turnstore.proxy.serving import serving
from turnstore.proxy.upstreams import from_options
from turnstore.recording_client import recorder_for

from .provider import environment


@contextmanager
def proxy_to(store, *upstreams, token=None):
    """A proxy in this process. Gives its URL."""
    proxy = Proxy(recorder_for(store, None, None), from_options(upstreams), token)
    with listen("127.0.0.1", 0) as listener, serving(proxy, listener):
        yield url_of(listener)


def start(upstream, *arguments, variables=None, **options):
    """Starts the `turnstore` command, with every provider's variable set to the upstream."""
    given = {**os.environ, **environment(upstream), **(variables or {})}
    return subprocess.Popen([sys.executable, "-m", "turnstore", *map(str, arguments)], env=given, text=True, **options)


@contextmanager
def proxy_process(upstream, *arguments, **options):
    """`turnstore proxy` in a process of its own. Gives its URL and that process."""
    arguments = ("proxy", "--port", 0, "--upstream", upstream, *arguments)
    with start(upstream, *arguments, stdout=subprocess.PIPE, **options) as process:
        try:
            yield process.stdout.readline().split()[0], process
        finally:
            process.terminate()
