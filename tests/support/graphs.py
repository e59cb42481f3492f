"""Small LangGraph graphs that need no model."""

import operator
from typing import Annotated, TypedDict

from langchain_core.messages import AIMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.channels.transcript import TranscriptChannel
from langgraph.graph import START, StateGraph, add_messages


def add_batches(messages, batches):
    for batch in batches:
        messages = add_messages(messages, batch)
    return messages


CHANNELS = {
    "add_messages": lambda: add_messages,
    "transcript": lambda: TranscriptChannel,
    "delta": lambda: DeltaChannel(add_batches, snapshot_frequency=7),
}
CHAT = {"configurable": {"thread_id": "chat"}}


def echo(state):
    last = state["messages"][-1]
    return {"messages": [AIMessage(f"re: {last.text}", id=last.id and f"re {last.id}")]}


def graph_of(saver, *nodes, channel="add_messages", **fields):
    """The nodes in a row, by default `echo` alone, over `messages` and any other fields."""
    reducer = operator.add if channel == "concatenate" else CHANNELS[channel]()
    graph, last = StateGraph(TypedDict("State", {"messages": Annotated[list, reducer], **fields})), START
    for index, node in enumerate(nodes or [echo]):
        graph.add_node(f"node{index}", node)
        graph.add_edge(last, last := f"node{index}")
    return graph.compile(checkpointer=saver)


def ask(graph, text, config=CHAT, **options):
    return texts(graph.invoke({"messages": [{"role": "user", "content": text}]}, config, **options)["messages"])


def texts(messages):
    return [message.text for message in messages]


def state(graph, config=CHAT):
    return texts(graph.get_state(config).values.get("messages", []))
