"""Clearing old tool results."""

import pytest

import turnstore
from support.agents import calling, exchange, profile, talk, texts
from support.histories import everything
from support.provider import WIRES, Provider, Say
from turnstore import InvalidInput

GONE = "Cleared."


def work(turn, rounds, provider=None, width=2):
    thinking = None if turn.wire == "openai-chat" else "Hm."
    for number in range(rounds):
        for index, call in enumerate(exchange(turn, calling(width, thinking=thinking), provider)[1].tool_calls):
            turn.tool_result(call.id, f"Result {number}.{index} " + "word " * 100)


def results_in(body):
    return [f"{n}.{i}" for n in range(5) for i in range(2) if f"Result {n}.{i}".encode() in body]


@pytest.mark.parametrize("wire", WIRES)
def test_many_results_go_at_once_and_the_cache_breaks_once(memory, wire):
    chat, provider = memory.conversation("c", profile(wire)), Provider()
    with chat.turn("Go.") as turn:
        work(turn, 3, provider)
        before = exchange(turn, Say("Done."), provider)[0]
    shown = chat.transcript()
    assert len(chat.clear_results(GONE, keep=1)) == 5 and chat.clear_results(GONE, keep=1) == []
    assert chat.transcript() == shown and memory.replay(before.id).body == before.body
    for text in ("One", "Two"):
        with chat.turn(text) as turn:
            body = exchange(turn, provider=provider)[0].body
        assert (results_in(body), body.count(GONE.encode())) == (["2.1"], 5)
    totals = chat.ledger().totals
    assert (totals.accidental_breaks, totals.deliberate_breaks, memory.verify().problems) == (0, 1, [])


@pytest.mark.parametrize("wire", WIRES)
def test_inside_a_tool_loop_the_results_that_the_model_has_not_read_stay(memory, wire):
    chat = memory.conversation("c", profile(wire))
    with chat.turn("Go.") as turn:
        work(turn, 3)
        chat.clear_results(GONE, keep=0)
        assert results_in(exchange(turn, Say("Done."))[0].body) == ["2.0", "2.1"]


def test_only_the_named_tools_are_cleared(memory):
    chat = memory.conversation("c", profile(tools=[turnstore.Tool(name) for name in ("read", "plan")]))
    with chat.turn("Go.") as turn:
        for call in exchange(turn, Say(calls=[("read", {}), ("plan", {})]))[1].tool_calls:
            turn.tool_result(call.id, call.name)
        exchange(turn, Say("Done."))
    chat.clear_results(GONE, keep=0, tools=["read"])
    assert texts(chat.messages())[2:4] == [GONE, "plan"]


def test_a_rewind_brings_them_back_and_a_redaction_still_reaches_them(store):
    chat = store.conversation("c", profile())
    with chat.turn("Go.") as turn:
        work(turn, 2, width=1)
        exchange(turn, Say("Done."))
    head = chat.head
    first, _ = chat.clear_results(GONE, keep=0)
    chat.redact(first)
    assert b"Result 0.0" not in everything(store) and results_in(talk(chat, "One").body) == []
    chat.rewind(head)
    assert results_in(talk(chat, "Two").body) == ["1.0"]


@pytest.mark.parametrize("wrong", [{"placeholder": " "}, {"keep": -1}, {"tools": "read"}])
def test_bad_arguments_are_refused(memory, wrong):
    with pytest.raises(InvalidInput):
        memory.conversation("c", profile()).clear_results(**{"placeholder": GONE, **wrong})
