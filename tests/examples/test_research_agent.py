import threading

import pytest

import turnstore
from support.provider import Say

NOTES = {"prices.md": "Prices rose in March. " * 1000, "rivals.md": "A rival opened in April."}


def researcher(received):
    last = str(received.json["messages"][-1])
    if "Gather" in last:
        return Say(calls=[("read", {"name": "prices.md"}), ("search", {"phrase": "RIVAL"}), ("read", {"name": "no"})])
    if "Summarise" in last:
        return Say("The summary.")
    if "Now answer" in last:
        return Say("The answer.")
    return Say(next((f"All about {angle}." for angle in ("pricing", "competitors") if angle in last), "Noted."))


@pytest.fixture
def program(example, provider):
    provider.brain = researcher
    return example("research_agent")


@pytest.fixture
def chat(program, memory):
    return memory.conversation("study", program.RESEARCHER)


def test_forks_run_side_by_side_and_read_the_parents_cache(program, provider, tmp_path, capsys):
    both = threading.Barrier(2, timeout=10)

    def brain(received):
        say = researcher(received)
        if say.text and say.text.startswith("All about"):
            both.wait()
        return say

    provider.brain = brain
    for name, text in NOTES.items():
        (tmp_path / name).write_text(text)
    program.main(tmp_path, "Why?", "pricing", "competitors")

    assert not both.broken and capsys.readouterr().out.startswith("The answer.\n")
    assert b"pricing: All about pricing." in provider.received[-1].body
    with turnstore.open(tmp_path / "chats.db") as store:
        [listing] = store.conversations()
        forks = [entry for entry in store.conversation(listing.id).ledger(forks=True) if entry.branch != listing.id]
    assert [entry.status for entry in forks] == ["hit", "hit"]
    assert all(entry.usage.cache_read > 0.95 * entry.usage.total_input for entry in forks)


def test_tools_run_side_by_side_and_a_failure_goes_to_the_model(program, chat):
    both = threading.Barrier(2, timeout=10)

    class Meeting(program.Agent):
        def read(self, name):
            both.wait()
            return super().read(name)

    Meeting(program.anthropic.Anthropic(), NOTES).ask(chat, "Gather")

    read, found, missing = chat.requests()[-1].body.split(b'"tool_result"')[1:]
    assert not both.broken
    assert b"Prices rose" in read and b"rivals.md" in found and b"KeyError" in missing and b"is_error" in missing


def test_a_history_over_budget_is_summarised_from_the_cache(program, chat, provider):
    agent = program.Agent(program.anthropic.Anthropic(), NOTES, budget=2000)
    assert agent.research(chat, "Why?", ["pricing"]) == "The answer."

    assert b"The summary." in provider.received[-1].body and b"Prices rose" not in provider.received[-1].body
    ledger = chat.ledger(forks=True)
    assert ledger[2].branch != chat.id and ledger[2].status == "hit"
    assert ledger.totals.accidental_breaks == 0


def test_an_endless_tool_loop_is_given_up(program, chat, provider):
    provider.brain = lambda received: Say(calls=[("search", {"phrase": "more"})])
    with pytest.raises(RuntimeError, match="after 3 model calls"):
        program.Agent(program.anthropic.Anthropic(), NOTES, steps=3).ask(chat, "Go")
    assert len(provider.received) == 3 and chat.status == "idle"
