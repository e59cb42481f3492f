"""The saver against LangGraph's own conformance suite, and against its in-memory saver."""

import random

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage
from langgraph.checkpoint.base import TranscriptConflictError, empty_checkpoint
from langgraph.checkpoint.conformance import checkpointer_test, validate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.serde.types import _TranscriptEntry, _TranscriptRef, _TranscriptWrite

from support.graphs import CHANNELS, CHAT, ask, echo, graph_of, state, texts
from turnstore.adapters.langgraph import TurnstoreSaver


async def test_every_required_conformance_case_passes_and_those_of_copying_and_pruning(store):
    tenants = map(store.tenant, map(str, range(100)))

    @checkpointer_test(name="turnstore")
    async def saver():
        yield TurnstoreSaver(next(tenants))

    results = (await validate(saver)).results
    assert [failure for result in results.values() for failure in result.failures] == []
    assert sum(result.tests_passed for result in results.values()) == 58 + 8 + 8
    assert [name for name, result in results.items() if not result.detected] == ["delete_for_runs"]


def act(graph, rng, step, durability):
    """One thing that a program might do to a thread, chosen from what the graph's own state offers."""
    history = list(graph.get_state_history(CHAT))
    settled = [snapshot for snapshot in history if not snapshot.next and snapshot.values.get("messages")]
    kind = rng.choice(["ask", "ask", "replace", "remove", "travel", "edit the past"]) if settled else "ask"
    snapshot = rng.choice(settled) if kind in ("travel", "edit the past") else None
    config = snapshot.config if snapshot else CHAT
    if kind in ("ask", "travel"):
        return graph.invoke({"messages": [HumanMessage("yes", id=f"q{step}")]}, config, durability=durability)
    messages = graph.get_state(config).values["messages"]
    id = rng.choice(messages).id
    change = RemoveMessage(id) if kind == "remove" and len(messages) > 1 else AIMessage(f"edit {step}", id=id)
    return graph.update_state(config, {"messages": [change]}, as_node="node1")


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
@pytest.mark.parametrize("channel", CHANNELS)
def test_edits_removals_and_time_travel_give_what_the_in_memory_saver_gives(memory, channel, durability):
    def history(graph):
        return [(s.values, s.next, s.metadata["step"]) for s in graph.get_state_history(CHAT)]

    ours, theirs = (graph_of(s, echo, echo, channel=channel) for s in (TurnstoreSaver(memory), InMemorySaver()))
    for graph in (ours, theirs):
        rng = random.Random(channel + durability)
        for step in range(12):
            act(graph, rng, step, durability)
    restarted = graph_of(TurnstoreSaver(memory), echo, echo, channel=channel)
    assert history(ours) == history(restarted) == history(theirs)


@pytest.mark.parametrize("channel", CHANNELS)
async def test_each_channel_lasts_and_shows_each_message_once(database, channel):
    for text in ("one", "two"):
        graph = graph_of(TurnstoreSaver(store := database.open()), channel=channel)
        await graph.ainvoke({"messages": [("user", text)] if channel != "delta" else [HumanMessage(text)]}, CHAT)
    expected = ["one", "re: one", "two", "re: two", "three", "re: three"]
    assert ask(graph, "three") == state(graph) == texts(store.branch("chat").transcript()) == expected
    assert len([snapshot async for snapshot in graph.aget_state_history(CHAT)]) == 9


def put(saver, parent, write, id=None, changed=True):
    checkpoint = {**empty_checkpoint(), "channel_values": {"log": write}, "channel_versions": {"log": random.random()}}
    checkpoint["id"] = id or checkpoint["id"]
    return saver.put(parent, checkpoint, {}, checkpoint["channel_versions"] if changed else {})


def entries(*seqs):
    return [_TranscriptEntry(seq, f"m{seq}", {"seq": seq}) for seq in seqs]


@pytest.mark.parametrize(
    ("write", "changed", "error"),
    [
        (_TranscriptWrite("t", 2, 3, entries(3)), True, TranscriptConflictError),
        (_TranscriptWrite("t", 3, 4, entries(4)), True, ValueError),
        (_TranscriptWrite("t", 2, 4, entries(4)), True, ValueError),
        (_TranscriptWrite("t", 2, 2, (), "other", 1), True, ValueError),
        (_TranscriptWrite("u", 3, 4, entries(4), "t", 3), True, ValueError),
        (_TranscriptWrite("u", 1, 2, entries(2), "t"), True, ValueError),
        (_TranscriptWrite("u", 1, 2, entries(2)), True, ValueError),
        (_TranscriptWrite("u", 0, 1, [_TranscriptEntry(1, "", "x")]), True, ValueError),
        (_TranscriptWrite("u", 0, 1, entries(1)), False, ValueError),
        (_TranscriptRef("t", 4), False, ValueError),
    ],
)
def test_a_transcript_write_that_breaks_a_rule_is_refused_as_in_memory(memory, write, changed, error):
    for saver in (InMemorySaver(), TurnstoreSaver(memory)):
        first = put(
            saver,
            {"configurable": {"thread_id": "chat", "checkpoint_ns": ""}},
            _TranscriptWrite("t", 0, 2, entries(1, 2)),
        )
        put(saver, first, _TranscriptWrite("t", 2, 3, entries(3)))
        with pytest.raises(error):
            put(saver, first, write, changed=changed)
        assert len(list(saver.list(CHAT))) == 2


def test_a_transcript_forks_and_a_repeated_put_is_harmless(memory):
    saver = TurnstoreSaver(memory)
    first = put(saver, CHAT, write := _TranscriptWrite("t", 0, 2, entries(1, 2)))
    id, head = first["configurable"]["checkpoint_id"], memory.branch("chat").head
    assert put(saver, CHAT, write, id) == first and memory.branch("chat").head == head
    with pytest.raises(TranscriptConflictError):
        put(saver, CHAT, write._replace(entries=[entry._replace(message_id="x") for entry in write.entries]), id)
    put(saver, first, _TranscriptWrite("u", 1, 2, [other := _TranscriptEntry(2, "n", "other")], "t", 1))
    assert saver.get_transcript(config=CHAT, ref=_TranscriptRef("u", 2)) == ("u", [*entries(1), other], False)
    assert saver.get_transcript(config=CHAT, ref=_TranscriptRef("t", 1)) == ("t", entries(1), True)
    with pytest.raises(ValueError, match="does not reach"):
        saver.get_transcript(config=CHAT, ref=_TranscriptRef("t", 3))


def test_pruning_hides_checkpoints_and_keeps_a_delta_channel_whole(memory):
    graph = graph_of(saver := TurnstoreSaver(memory), channel="delta")
    ask(graph, "one")
    saver.prune(["chat"])
    assert len(list(graph.get_state_history(CHAT))) == 1
    assert ask(graph, "two") == ["one", "re: one", "two", "re: two"]
