import os
from contextlib import ExitStack
from uuid import uuid4

import pytest

import turnstore
from support import postgres
from support.relay import Relay


@pytest.fixture(scope="session")
def needs():
    """Skips a test, or in CI fails it, if a program is not installed."""

    def check(**programs):
        if reason := postgres.missing(**programs):
            (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)

    return check


@pytest.fixture(scope="session")
def cluster(needs):
    """A server to crash and to make roles on. Only its processes crash, so it can do without fsync."""
    needs(own=True)
    with postgres.cluster(fsync="off", bgwriter_delay="10s", autovacuum="off") as own:
        yield own


@pytest.fixture
def schema():
    return f"test_{uuid4().hex}"


@pytest.fixture
def connect(cluster, schema):
    """Opens stores on one new schema of the cluster."""
    with ExitStack() as stack:
        yield lambda url=cluster.url, **options: stack.enter_context(
            turnstore.open(url, **{"schema": schema, **options})
        )


@pytest.fixture
def admin(cluster):
    """Runs a statement as the superuser."""
    import psycopg

    def run(statement, *params):
        with psycopg.connect(cluster.url, autocommit=True) as connection:
            cursor = connection.execute(statement, params or None)
            return cursor.fetchall() if cursor.description else None

    return run


@pytest.fixture
def relay(cluster):
    with Relay(cluster.port) as relay:
        yield relay
