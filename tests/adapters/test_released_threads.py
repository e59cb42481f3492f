"""Threads that release 0.1.0 stored through the LangGraph and pydantic-ai backends, with summaries and reused ids."""

import json
from pathlib import Path

import pytest
from langchain_core.messages import HumanMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from pydantic_ai import messages as m

from support.graphs import ask, graph_of, state, texts
from turnstore import Profile
from turnstore.adapters.langgraph import TurnstoreSaver
from turnstore.adapters.pydantic_ai import TurnstoreConversationStore

FOLDER = Path(__file__).parents[1] / "fixtures" / "threads-0.1.0"
SHOWN = json.loads((FOLDER / "shown.json").read_text())


@pytest.fixture
def restored(store):
    store.restore(FOLDER / "bundle.jsonl")
    return store


def test_langgraph_threads_load_whole_take_another_turn_and_can_be_summarised_again(restored):
    for id, shown in SHOWN["langgraph"].items():
        config, saver = {"configurable": {"thread_id": id}}, TurnstoreSaver(restored)
        graph = graph_of(saver, channel=shown["channel"])
        states = [graph.get_state(config), *graph.get_state_history(config)]
        assert [[[said.id, said.text] for said in s.values.get("messages", [])] for s in states] == shown["states"]
        expected = [*(text for _, text in shown["states"][0]), "again", "re: again"]
        assert ask(graph, "again", config) == expected
        assert state(graph_of(TurnstoreSaver(restored), channel=shown["channel"]), config) == expected
        kept = graph.get_state(config).values["messages"][-2:]
        graph.update_state(config, {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("Anew."), *kept]})
        assert state(graph, config) == texts(saver.branch(config).messages()) == ["Anew.", "again", "re: again"]
    assert restored.verify().ok


async def test_pydantic_ai_conversations_load_whole_and_take_another_turn(restored):
    for id, shown in SHOWN["pydantic-ai"].items():
        conversations = TurnstoreConversationStore(restored)
        loaded = await conversations.load(id)
        assert loaded.messages == m.ModelMessagesTypeAdapter.validate_python(shown)
        loaded.messages += [m.ModelRequest([m.UserPromptPart("again")]), m.ModelResponse([m.TextPart("Yes.")])]
        await conversations.save(loaded)
        assert (await TurnstoreConversationStore(restored).load(id)).messages == loaded.messages
    listed = await TurnstoreConversationStore(restored).list_conversations()
    assert {record.conversation_id for record in listed} == {*SHOWN["langgraph"], *SHOWN["pydantic-ai"]}
    assert restored.verify().ok


@pytest.mark.parametrize(("id", "word"), [("reused", "second"), ("order#42", "numbered")])
def test_erasing_a_threads_id_reaches_the_branch_that_the_release_gave_it(restored, id, word):
    before = len(restored.search(word))
    restored.erase(id)
    assert len(restored.search(word)) == before - 2


def test_erasing_reaches_the_releases_branch_even_once_its_name_has_a_conversation_again(restored):
    before = len(restored.search("second"))
    restored.conversation("reused", Profile(wire="openai-chat", model="gpt-5.5"))
    restored.erase("reused")
    assert len(restored.search("second")) == before - 2
    assert ask(graph_of(TurnstoreSaver(restored)), "one", {"configurable": {"thread_id": "reused"}})[0] == "one"
    assert restored.status("reused") == "live"
