"""The HTTP service, in process or as `turnstore serve`."""

import os
import re
import subprocess
import sys
from contextlib import contextmanager

from fastapi.testclient import TestClient

from turnstore.service import Access, Tokens, create_app

WRITER, READER, STRANGER = "writer-token-0123456789", "reader-token-0123456789", "stranger-token-0123456789"
TOKENS = Tokens({WRITER: Access(), READER: Access(read_only=True), STRANGER: Access("other")})


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def client_for(store, **options):
    return TestClient(create_app(store, TOKENS, **options), headers=bearer(WRITER))


@contextmanager
def served(*arguments, **environment):
    """The process, its URL, and the token that it printed, if any."""
    command = [sys.executable, "-m", "turnstore", "serve", "--port", "0", *map(str, arguments)]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("TURNSTORE_")}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=inherited | environment, **pipes) as process:
        try:
            process.stdout.readline()
            found = re.search(r"(http://\S+)/viewer/(?:#token=(\S+))?", process.stdout.readline())
            assert found, process.stderr.read()
            yield process, *found.groups()
        finally:
            process.terminate()
