import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.provider import Server, environment


@pytest.fixture
def provider(monkeypatch, tmp_path):
    """The examples make their own clients and stores, so the environment points them here."""
    with Server() as server:
        for name, value in {**environment(server.url), "TURNSTORE_DB": str(tmp_path / "chats.db")}.items():
            monkeypatch.setenv(name, value)
        yield server.provider
        assert server.provider.refusals == []


@pytest.fixture
def example():
    """Loads an example afresh, as a new process would."""
    folder = Path(__file__).parents[2] / "docs" / "examples"
    return lambda name: SimpleNamespace(**runpy.run_path(str(folder / f"{name}.py")))
