import pytest

from support.agents import exchange
from support.provider import Provider, Say


@pytest.fixture
def clock(monkeypatch):
    """Call it to let minutes pass between two writes."""
    from turnstore.engine import journal

    real, passed = journal.now, [0]
    monkeypatch.setattr(journal, "now", lambda: real() + int(sum(passed) * 60e6))
    return passed.append


@pytest.fixture
def provider():
    return Provider()


@pytest.fixture
def talk(provider):
    """Takes a turn against one provider, whose cache every conversation of the test shares."""

    def take(branch, text="Hello.", options=None, **turn_options):
        with branch.turn(text, **turn_options) as turn:
            return exchange(turn, Say(f"About {text}"), provider, **options or {})[0]

    return take
