"""A subgraph saves from a queue of its own, so its checkpoints can be stored ahead of its parent's earlier ones."""

import threading

import pytest
from langchain_core.messages import RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from support.graphs import ask, echo, graph_of, state, texts
from turnstore.adapters.langgraph import TurnstoreSaver


class OvertakenSaver(TurnstoreSaver):
    """Delays the parent's checkpoints, from the step `first_late` on, until the subgraph has stored its last."""

    def __init__(self, store, first_late):
        super().__init__(store)
        self.first_late, self.subgraph_done = first_late, threading.Event()

    def put(self, config, checkpoint, metadata, new_versions):
        nested = config["configurable"]["checkpoint_ns"]
        if not nested and metadata["step"] >= self.first_late:
            assert self.subgraph_done.wait(30)
        stored = super().put(config, checkpoint, metadata, new_versions)
        if nested and metadata["step"] == 1:
            self.subgraph_done.set()
        return stored


def keep_last(state):
    return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), state["messages"][-1]]}


@pytest.mark.parametrize("first_late", [-1, 0, 1])
@pytest.mark.parametrize("channel", ["add_messages", "transcript"])
def test_a_late_checkpoint_keeps_the_messages_that_a_subgraph_stored_ahead_of_it(memory, channel, first_late):
    graph = graph_of(OvertakenSaver(memory, first_late), echo, graph_of(None), channel=channel)
    ask(graph, "one")
    assert state(graph) == texts(memory.branch("chat").messages()) == ["one", "re: one", "re: re: one"]


@pytest.mark.parametrize("first_late", [-1, 0, 1, 2])
def test_a_late_trim_removes_only_what_came_before_the_subgraph(memory, first_late):
    graph = graph_of(OvertakenSaver(memory, first_late), echo, keep_last, graph_of(None))
    ask(graph, "one")
    assert state(graph) == texts(memory.branch("chat").messages()) == ["re: one", "re: re: one"]
