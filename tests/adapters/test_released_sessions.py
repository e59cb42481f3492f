"""Sessions that release 0.1.0 stored through the OpenAI Agents and Strands backends, with summaries and trims."""

import json
from pathlib import Path

import pytest

import turnstore
from support.frameworks import OpenAIAgents, Strands, history, turn_of

FOLDER = Path(__file__).parents[1] / "fixtures" / "sessions-0.1.0"
SHOWN = json.loads((FOLDER / "shown.json").read_text())


@pytest.fixture
def restored(store):
    store.restore(FOLDER / "bundle.jsonl")
    return store


def said(messages):
    return [(message.role, message.text) for message in messages]


async def test_openai_agents_sessions_load_whole_and_take_another_turn(restored, database, server):
    for id, items in SHOWN["openai-agents"].items():
        driver = OpenAIAgents(restored, server.url, id)
        assert await driver.session.get_items() == items
        await driver.run("again")
        assert history(server.provider.received[-2]) == [*items, {"role": "user", "content": "again"}]
        later = await OpenAIAgents(database.open(), server.url, id).session.get_items()
        assert later[:-4] == items and said(driver.branch.transcript()[-4:]) == turn_of("again")
    assert restored.verify().ok


def test_strands_sessions_load_whole_and_take_another_turn(restored, database, server):
    for id, messages in SHOWN["strands"].items():
        driver = Strands(restored, server.url, id)
        assert driver.agent.messages == messages
        driver.say("again")
        assert len(history(server.provider.received[-2])) == len(messages) + 1
        later = Strands(database.open(), server.url, id).agent.messages
        assert later[:-4] == messages and said(driver.branch.transcript()[-4:]) == turn_of("again")
    assert Strands(restored, server.url, "summarised").agent.state.get() == {"plan": "refund"}
    assert restored.verify().ok


async def test_their_summaries_and_trims_become_the_branchs_own(restored, server):
    for id, items in SHOWN["openai-agents"].items():
        driver = OpenAIAgents(restored, server.url, id)
        await driver.session.get_items()
        sent = json.loads(driver.branch.payload().body)["input"]
        assert [item | {"call_id": None} for item in sent] == [item | {"call_id": None} for item in items]
    for id, messages in SHOWN["strands"].items():
        branch = Strands(restored, server.url, id).agent and restored.branch(id)
        assert [message.data["content"] for message in branch.messages()] == [shown["content"] for shown in messages]
        assert not [name for name in branch.state_names() if "window/" in name]
    assert {restored.branch(id).messages()[0].kind for id in ("compacted", "compacted twice", "summarised")} == {
        "summary"
    }


def test_a_redaction_destroys_their_summaries_before_or_after_they_are_read(restored, server):
    before, after = (Strands(restored, server.url, id) for id in ("summarised", "edited"))
    assert "cut short" in repr(after.agent.messages)
    for driver, index in ((before, 0), (after, 2)):
        driver.branch.redact(driver.branch.transcript()[index].point)
        later = repr(Strands(restored, server.url, driver.id).agent.messages) + repr(driver.branch.events())
        assert "SUMMARY" not in later and "cut short" not in later


async def test_they_load_from_a_database_that_cannot_be_written(new_database):
    database = new_database("postgres")
    database.open().restore(FOLDER / "bundle.jsonl")
    read_only = f"{database.url}{'&' if '?' in database.url else '?'}options=-cdefault_transaction_read_only%3Don"
    with turnstore.open(read_only, **database.options) as store:
        head = store.branch("compacted").head
        assert await OpenAIAgents(store, "", "compacted").session.get_items() == SHOWN["openai-agents"]["compacted"]
        assert store.branch("compacted").head == head
