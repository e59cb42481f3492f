import pytest


@pytest.fixture
def clock(monkeypatch):
    """Call it to let minutes pass between two writes."""
    from turnstore.engine import journal

    real, passed = journal.now, [0]
    monkeypatch.setattr(journal, "now", lambda: real() + int(sum(passed) * 60e6))
    return passed.append
