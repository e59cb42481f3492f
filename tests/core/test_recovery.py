"""Taking up a dead holder's turn with its calls still open."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnstore
from support.agents import calling, exchange, profile, texts
from support.provider import Provider
from turnstore import BranchBusy, Conflict, Interrupted


def model(request):
    return Provider().respond(request.wire, request.body, model=request.model)


@pytest.fixture
def dead(database):
    """A turn whose holder answered one of two calls, and then stopped renewing its lease."""
    chat = database.open(lease=0.05).conversation("c", profile())
    turn = chat.turn("Go.", context="It is noon.")
    turn.tool_result(exchange(turn, calling(2, thinking="Hm."))[1].tool_calls[0].id, "First.")
    turn.detach()
    while chat.status != "abandoned":
        time.sleep(0.01)
    return turn


def test_the_open_calls_get_their_real_results(dead, store):
    chat, ran = store.branch("c"), []
    chat.enqueue("Hurry.")
    turn = chat.resume(abandoned=True)
    with pytest.raises(Interrupted):
        chat.rejoin(dead.token)
    reply = turn.run(model, run_tool=lambda call: ran.append(call.arguments["a"]) or "Second.")
    assert (ran, turn.id, chat.status) == ([1], dead.id, "idle")
    assert texts(chat.messages())[2:] == ["First.", "Second.", "Hurry.", reply.text]
    assert b"noon" in chat.requests()[-1].body


def test_of_several_callers_one_wins(dead, database):
    def recover(store):
        try:
            return store.branch("c").resume(abandoned=True)
        except BranchBusy:
            return None

    with ThreadPoolExecutor() as pool:
        assert sum(map(bool, list(pool.map(recover, [database.open(wait=0) for _ in range(3)])))) == 1


def test_a_live_suspended_or_finished_turn_is_not_taken(database):
    chat = database.open(wait=0).conversation("c", profile())
    turn = chat.turn("Go.")
    with pytest.raises(BranchBusy, match="lease"):
        chat.resume(abandoned=True)
    for leave in (turn.suspend, chat.interrupt):
        leave()
        with pytest.raises(Conflict, match="no abandoned turn"):
            chat.resume(abandoned=True)


async def test_the_async_store_recovers_too(dead, database):
    async with turnstore.open_async(database.url, **database.options) as store:
        chat = await store.branch("c")
        async with chat.resume(abandoned=True) as turn:
            [call] = await turn.open_calls
            await turn.tool_result(call.id, "Known.")
            assert b"Known." in (await turn.request()).body
