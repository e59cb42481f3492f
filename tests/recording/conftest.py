import pytest

from support.provider import Server


@pytest.fixture
def server():
    with Server() as running:
        yield running
