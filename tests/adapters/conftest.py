import pytest

from support.frameworks import brain
from support.provider import Server


@pytest.fixture
def server():
    """A provider that answers every question through the tool. It must have refused nothing."""
    with Server() as server:
        server.provider.brain = brain
        yield server
    assert server.provider.refusals == []
