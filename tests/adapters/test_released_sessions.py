"""Sessions that release 0.1.0 stored through the OpenAI Agents and Strands backends, with summaries and trims."""

import json
from pathlib import Path

import pytest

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
