"""Queued input: it is stored at once, and enters the history at the first legal place."""

import io

import pytest

import turnstore
from support.agents import calling, exchange, history, profile, talk, texts
from support.histories import everything
from support.provider import WIRES, Say
from turnstore import InvalidInput, compare


@pytest.mark.parametrize("wire", WIRES)
def test_it_follows_the_results_of_the_tools_that_were_running(memory, wire):
    chat = memory.conversation("c", profile(wire))
    with chat.turn("Go.") as turn:
        first, reply = exchange(turn, calling(2, thinking=None if wire == "openai-chat" else "Hm."))
        for call, said in zip(reply.tool_calls, ("Stop.", "Please."), strict=True):
            chat.enqueue(said)
            turn.tool_result(call.id, "Found.")
        assert texts(chat.queued) == ["Stop.", "Please."] and "Stop." not in texts(chat.transcript())
        assert compare(first, exchange(turn, Say("Stopped."))[0]).extends
    assert texts(chat.transcript())[2:] == ["Found.", "Found.", "Stop.", "Please.", "Stopped."]
    assert (chat.queued, len(memory.search("please"))) == ([], 1)


def test_what_comes_during_the_last_call_opens_the_next_turn_in_any_process(database, store):
    chat = store.conversation("c", profile())

    def model(request):
        database.open().branch("c").enqueue("And this.")
        return {"role": "assistant", "content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn"}

    chat.ask(model, "Go.")
    later = database.open().branch("c")
    talk(later, "And that.", key="k")
    assert texts(chat.messages()) == ["Go.", "Done.", "And this.", "And that.", "About And that."]
    assert chat.turn("And that.", key="k").done
    chat.enqueue("Alone.")
    assert later.ask(model).text == "Done." and texts(chat.messages())[-2] == "Alone."


def test_it_waits_while_a_reply_is_paused(memory):
    chat = memory.conversation("c", profile())
    call = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    with chat.turn("Search.") as turn:
        turn.request()
        turn.record({"role": "assistant", "content": [call], "stop_reason": "pause_turn"})
        chat.enqueue("Hurry.")
        assert history(turn.request())[-1]["content"] == [call] and texts(chat.queued) == ["Hurry."]


def test_a_fork_leaves_it_to_the_parent_and_a_rewind_leaves_it_waiting(store, keying):
    chat = store.conversation("c", profile())
    sent = talk(chat, "One")
    chat.enqueue("Later.")
    assert b"Later" not in talk(chat.fork(), "Aside").body
    chat.rewind(sent.point)
    store.export(bundle := io.BytesIO())
    with turnstore.open(":memory:", **keying) as other:
        other.restore(io.BytesIO(bundle.getvalue()))
        assert talk(other.branch("c"), "Two").body == talk(chat, "Two").body
    assert texts(chat.messages()) == ["One", "Later.", "Two", "About Two"]


@pytest.mark.parametrize("which", ["waiting", "queued", "delivered"])
def test_redacting_either_copy_destroys_both(store, which):
    chat = store.conversation("c", profile())
    [message] = chat.enqueue("My card is 4111x.")
    summaries = []
    if which != "waiting":
        talk(chat, "One")
        message = chat.messages()[0] if which == "delivered" else message
        summaries = [chat.compact("So far.").point]
    assert [summary.point for summary in chat.redact(message.point)] == summaries
    talk(chat, "Two")
    assert b"4111x" not in everything(store) and (chat.queued, store.verify().problems) == ([], [])


@pytest.mark.parametrize("input", [(), ("",), ("Fine.", " "), ({"role": "assistant", "content": "Yes."},)])
def test_only_what_a_user_could_say_is_queued(memory, input):
    chat = memory.conversation("c", profile())
    with pytest.raises(InvalidInput):
        chat.enqueue(*input)
    assert chat.queued == []


async def test_the_async_store_steers_too():
    async with turnstore.open_async(":memory:") as store:
        chat = await store.conversation("c", profile())
        assert await chat.enqueue("Later.") == await chat.queued
        async with chat.turn(context="It is noon.") as turn:
            assert [item["content"][0]["text"] for item in history(await turn.request())] == ["Later.", "It is noon."]
