"""An aside is in the transcript and in no request, however it is added."""

import pytest

from support.agents import calling, exchange, profile, talk, texts
from turnstore import Annotated, InvalidInput

PRIVATE = Annotated("PRIVATE", aside=True)


@pytest.mark.parametrize(
    "inputs", [("Hello", PRIVATE), (PRIVATE, "Hello"), ([PRIVATE, "Hello"],), ("Hello", Annotated(PRIVATE, agent="a"))]
)
def test_an_aside_given_to_a_turn_is_never_sent(store, inputs):
    chat = store.conversation("chat", profile())
    with chat.turn(*inputs, key="k") as turn:
        turn.append(PRIVATE)
        first = exchange(turn)[0]
    chat.append(PRIVATE)
    assert b"PRIVATE" not in first.body + talk(chat, "More").body + talk(chat.fork(), "More").body
    assert texts(chat.transcript()).count("PRIVATE") == 3
    assert chat.turn(*inputs, key="k").done


def test_an_aside_ahead_of_a_result_does_not_close_its_call(memory):
    chat = memory.conversation("chat", profile())
    with chat.turn("Look it up") as turn:
        reply = exchange(turn, calling())[1]
    again = memory.conversation("again", profile())
    again.append("Look it up", reply.data)
    result = {"type": "tool_result", "tool_use_id": reply.tool_calls[0].id, "content": "Found"}
    with again.turn(PRIVATE, {"role": "user", "content": [result]}) as turn:
        assert b"Found" in exchange(turn)[0].body


def test_a_summary_or_a_boundary_cannot_be_an_aside(memory):
    chat = memory.conversation("chat", profile())
    talk(chat, "Hello")
    head = chat.head
    for write in (chat.compact, lambda text: chat.fork(boundary=text)):
        with pytest.raises(InvalidInput, match="aside"):
            write(PRIVATE)
    assert (chat.head, len(list(chat.tree()))) == (head, 1)
