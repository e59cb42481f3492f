import pytest

import turnstore
from support.provider import MODELS, Provider, Say


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("TURNSTORE_DB", "TURNSTORE_TENANT", "TURNSTORE_SCHEMA", "NO_COLOR", "COLUMNS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def talk():
    """Takes one turn on a branch, and returns its request."""

    def take(branch, question, answer="Fine.", profile=None):
        with branch.turn(question, profile=profile) as turn:
            request = turn.request()
            turn.record(Provider().respond(turn.wire, request.body, say=Say(answer)))
        return request

    return take


@pytest.fixture
def profile():
    return turnstore.Profile(name="support", wire="anthropic", model=MODELS["anthropic"], system="Be brief.")


@pytest.fixture
def chat(in_an_empty_folder, profile, talk):
    """The conversation "chat" in the default database, after two turns."""
    with turnstore.open() as store:
        branch = store.conversation("chat", profile, owner="ann", metadata={"plan": "gold", "seats": 3})
        talk(branch, "Where is my café order?", "In Lyon.")
        talk(branch, "When will it come?", "On Friday.")
        yield branch
