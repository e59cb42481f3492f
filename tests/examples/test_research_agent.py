import threading

import pytest

import turnstore
from support.provider import Say

NOTES = {"prices.md": "Prices rose in March. " * 1000, "rivals.md": "A rival opened in April."}


def researcher(received):
    last = str([message for message in received.json["messages"] if message["role"] != "system"][-1])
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
    program.main("study", tmp_path, "Why?", "pricing", "competitors")

    assert not both.broken and capsys.readouterr().out.startswith("The answer.\n")
    assert b"pricing: All about pricing." in provider.received[-1].body
    with turnstore.open(tmp_path / "chats.db") as store:
        [listing] = store.conversations()
        forks = [entry for entry in store.conversation(listing.id).ledger(forks=True) if entry.branch != listing.id]
    assert [entry.status for entry in forks] == ["hit", "hit"]
    assert all(entry.usage.cache_read > 0.95 * entry.usage.total_input for entry in forks)


def test_tools_run_side_by_side_and_a_failure_goes_to_the_model(program, memory, chat):
    both = threading.Barrier(2, timeout=10)

    class Meeting(program.Agent):
        def read(self, name):
            both.wait()
            return super().read(name)

    Meeting(memory, program.anthropic.Anthropic(), NOTES).ask(chat, "Gather")

    read, found, missing = chat.requests()[-1].body.split(b'"tool_result"')[1:]
    assert not both.broken
    assert b"Prices rose" in read and b"rivals.md" in found and b"KeyError" in missing and b"is_error" in missing


def test_a_history_over_budget_is_summarised_from_the_cache(program, memory, chat, provider):
    agent = program.Agent(memory, program.anthropic.Anthropic(), NOTES, budget=2000)
    assert agent.research(chat, "Why?", ["pricing"]) == "The answer."

    assert b"The summary." in provider.received[-1].body and b"Prices rose" not in provider.received[-1].body
    ledger = chat.ledger(forks=True)
    assert ledger[2].branch != chat.id and ledger[2].status == "hit"
    assert ledger.totals.accidental_breaks == 0


def test_an_endless_tool_loop_is_given_up(program, memory, chat, provider):
    provider.brain = lambda received: Say(calls=[("search", {"phrase": "more"})])
    with pytest.raises(turnstore.TooManySteps, match="after 3 requests"):
        program.Agent(memory, program.anthropic.Anthropic(), NOTES, steps=3).ask(chat, "Go")
    assert len(provider.received) == 3 and chat.status == "idle"


def test_it_is_steered_and_reminded_without_breaking_the_cache(program, memory, chat, provider):
    class Steered(program.Agent):
        def search(self, phrase):
            chat.enqueue("Leave out last year.")
            return super().search(phrase)

    def brain(received):
        if len(provider.received) == 2:
            chat.enqueue("And be brief.")
        return researcher(received)

    provider.brain = brain
    Steered(memory, program.anthropic.Anthropic(), NOTES).ask(chat, "Gather")

    _, steered, last = (received.json["messages"] for received in provider.received)
    assert "last year" in str(steered[-2]) and "be brief" in str(last[-2])
    assert all("There are 2 notes" in str(received.json["messages"][-1]) for received in provider.received)
    assert [entry.status for entry in chat.ledger()][1:] == ["hit", "hit"]


def test_a_second_run_takes_up_the_turn_that_the_first_died_in(program, provider, tmp_path):
    with turnstore.open(tmp_path / "chats.db", lease=0.05) as dying:
        turn = dying.conversation("study", program.RESEARCHER).turn(
            "Gather the background to this question: Why?", key="background"
        )
        turn.tool_result(turn.send(program.anthropic.Anthropic()).tool_calls[0].id, "Read before the crash.")
        turn.detach()

    with turnstore.open(tmp_path / "chats.db") as store:
        agent, chat = program.Agent(store, program.anthropic.Anthropic(), NOTES), store.branch("study")
        assert [agent.research(chat, "Why?", ["pricing"]) for _ in range(2)] == ["The answer."] * 2
    assert len(provider.received) == 4
    assert all(text in provider.received[1].body for text in (b"before the crash", b"rivals.md"))
