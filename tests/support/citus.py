"""A real Citus on loopback: a coordinator and its workers, each a server from the installed programs."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from . import postgres
from .relay import Relay

URL_VARIABLE = "TURNSTORE_TEST_CITUS"
# These turn off Citus's own checks of its workers, so that a relay sees only a store's traffic.
QUIET = {"citus.distributed_deadlock_detection_factor": -1, "citus.recover_2pc_interval": -1}
SHOW_SHARDS = "options=-ccitus.show_shards_for_app_name_prefixes%3D*"  # It goes after the "?" of a worker's URL.


def missing(*, own: bool = False) -> str | None:
    """What to install, if anything: for `server`, or for a `cluster` of one's `own`."""
    if os.environ.get(URL_VARIABLE) and not own:
        return None
    if reason := postgres.missing(own=True):
        return reason
    shared = subprocess.run([postgres.program("pg_config"), "--sharedir"], capture_output=True, text=True).stdout
    if not Path(shared.strip(), "extension", "citus.control").exists():
        instead = "" if own else f", or set {URL_VARIABLE} to a coordinator's URL"
        return f"Citus is not installed for {postgres.program('postgres')}. Install the extension{instead}."
    return None


def run(url: str, statement: str, *params: object) -> list[tuple]:
    import psycopg

    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, params or None)
        return cursor.fetchall() if cursor.description else []


class CitusCluster(ExitStack):
    """The coordinator's `url` leads to it. A table has few shards, so that a new store is made quickly."""

    def __init__(self, relayed: bool, settings: dict[str, object]) -> None:
        super().__init__()
        self._settings = {
            "shared_preload_libraries": "citus",
            "wal_level": "logical",  # Shards then move with no pause in their writes.
            "citus.node_conninfo": "sslmode=disable",
            "citus.shard_count": 6,
            "citus.recover_2pc_interval": "1s",
            **settings,
        }
        self._relayed = relayed
        self.workers: list[postgres.Cluster] = []
        self.relays: list[Relay] = []  # If it is `relayed`, each worker is reached through one of these.

    def start(self) -> None:
        self.coordinator = self._node()
        self.url, self.port = self.coordinator.url, self.coordinator.port
        run(self.url, "SELECT citus_set_coordinator_host('127.0.0.1', %s)", self.port)

    def add_worker(self) -> postgres.Cluster:
        self.workers.append(worker := self._node())
        if self._relayed:
            self.relays.append(self.enter_context(Relay(worker.port)))
        port = urlsplit(self.relays[-1].url).port if self._relayed else worker.port
        run(self.url, "SELECT citus_add_node('127.0.0.1', %s)", port)
        return worker

    def _node(self) -> postgres.Cluster:
        node = self.enter_context(postgres.cluster(**self._settings))
        run(node.url, "CREATE EXTENSION citus")
        return node


@contextmanager
def cluster(*, relayed: bool = False, **settings: object) -> Iterator[CitusCluster]:
    """A coordinator with two workers."""
    with CitusCluster(relayed, settings) as own:
        own.start()
        own.add_worker()
        own.add_worker()
        yield own


@contextmanager
def server(**settings: object) -> Iterator[str]:
    """The URL of the coordinator that the environment names, or else of a new one."""
    if url := os.environ.get(URL_VARIABLE):
        yield url
    else:
        with cluster(**settings) as own:
            yield own.url
