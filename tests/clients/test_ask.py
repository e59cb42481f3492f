"""`ask` and `Turn.run`. Each test of the loop runs on a sync store and on an async one."""

import asyncio
import json
import threading
from contextlib import suppress

import pytest

import turnstore
from support.agents import calling, profile, texts
from support.provider import Provider, Say, clients
from turnstore import InvalidInput, TooManySteps
from turnstore.aio.workers import Workers
from turnstore.log.branches import Log


def answering(*says):
    """A client that is a function, with the strict provider behind it."""
    provider = Provider()
    provider.script(*says)

    def client(request):
        return provider.respond(request.wire, request.body, model=request.model)

    client.provider = provider
    return client


@pytest.fixture(params=["sync", "async"])
def ask(request, database, store):
    """Asks on the conversation "c" through a store of its own."""
    store.conversation("c", profile())

    async def ask_async(*arguments, **options):
        async with turnstore.open_async(database.url, **database.options) as opened:
            return await (await opened.conversation("c")).ask(*arguments, **options)

    if request.param == "sync":
        return database.open().conversation("c").ask
    return lambda *arguments, **options: asyncio.run(ask_async(*arguments, **options))


@pytest.fixture
def chat(store, ask):
    return store.conversation("c")


@pytest.fixture
def commits(monkeypatch):
    """The topics of each write that was stored, and whether it was flushed."""
    made, append = [], Log.append

    def spy(self, ref, rows, link, epoch, durable, *rest, **more):
        if stored := append(self, ref, rows, link, epoch, durable, *rest, **more):
            made.append(([row.topic for row in rows], durable))
        return stored

    monkeypatch.setattr(Log, "append", spy)
    return made


def test_a_plain_turn_is_two_commits_both_flushed(ask, chat, commits):
    reply = ask(answering("Hello."), "Hi", max_tokens=9)
    assert commits == [(["turn", "message", "request"], True), (["message", "left"], True)]
    [request] = chat.requests()
    assert (reply.text, request.reply, json.loads(request.body)["max_tokens"]) == ("Hello.", reply, 9)
    assert chat.status == "idle"


def test_it_sends_through_each_sdk_what_it_recorded(memory, platform, provider):
    chat = memory.conversation("c", profile(platform.wire))
    provider.script(calling(2, thinking="Hm."), "Done.")
    assert chat.ask(platform.client(), "Go.", run_tool=lambda call: call.arguments).text == "Done."
    assert [request.body for request in chat.requests()] == [received.body for received in provider.received]


async def test_it_sends_through_each_async_sdk(sdk, provider):
    async with turnstore.open_async(":memory:") as store:
        chat = await store.conversation("c", profile(sdk.wire))
        provider.script(calling(), "Done.")
        assert (await chat.ask(sdk.async_client(), "Go.", run_tool=lambda call: "Found.")).text == "Done."


def test_a_call_that_its_sdk_must_stream_is_still_two_commits(ask, chat, server, commits):
    ask(clients.anthropic(server), "Hi", max_tokens=64_000)
    assert len(commits) == 2 and json.loads(chat.requests()[0].body)["stream"]


def test_parallel_calls_run_side_by_side_and_are_sent_in_order(ask, chat):
    together = threading.Barrier(3, timeout=20)

    def run_tool(call):
        together.wait()
        return call.arguments["zebra"]

    assert ask(answering(calling(3), "Done."), "Go.", run_tool=run_tool).text == "Done."
    assert texts(chat.messages())[2:] == ["order 0", "order 1", "order 2", "Done."]


def test_with_one_at_a_time_each_result_is_stored_before_the_next_tool_runs(ask, chat):
    ask(answering(calling(3), "Done."), "Go.", run_tool=lambda call: str(len(chat.open_calls)), max_parallel=1)
    assert texts(chat.messages())[2:5] == ["3", "2", "1"]


def test_a_tool_that_raises_gives_an_error_without_its_credentials(ask, chat):
    def run_tool(call):
        raise ConnectionError("401 from https://crm.example/orders?key=hunter2")

    assert ask(answering(calling(), "Sorry."), "Go.", run_tool=run_tool).text == "Sorry."
    result = chat.messages()[2]
    assert (result.text, result.tool_results[0].is_error) == ("ConnectionError: 401 from [hidden]", True)


def test_a_paused_reply_is_sent_back(ask, chat):
    call = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
    paused = {"role": "assistant", "content": [call], "stop_reason": "pause_turn"}
    final = {"role": "assistant", "content": [{"type": "text", "text": "Found."}], "stop_reason": "end_turn"}
    responses = [final, paused]
    assert ask(lambda request: responses.pop(), "Search.").text == "Found."
    assert json.loads(chat.requests()[1].body)["messages"][-1]["content"] == [call]


def test_the_bound_on_steps_leaves_a_history_to_go_on_from(ask, chat):
    client = answering(calling(), calling(), "Done.")
    with pytest.raises(TooManySteps, match="after 2 requests"):
        ask(client, "Go.", run_tool=lambda call: "Found.", max_steps=2)
    assert (chat.status, texts(chat.messages())) == ("idle", ["Go.", "", "Found.", "", "Found."])
    assert ask(client).text == "Done."


def test_a_call_with_nothing_to_run_it_is_an_error(ask, chat):
    with pytest.raises(InvalidInput, match="run_tool"):
        ask(answering(calling()), "Go.")
    assert (chat.status, chat.messages()[-1].text) == ("idle", "This tool was not run.")


def test_a_retry_with_the_key_runs_no_tool_and_no_model_call_twice(ask, chat):
    ran, client = [], answering(calling(), Say(status=529), "Done.")

    def attempt():
        return ask(client, "Go.", run_tool=lambda call: ran.append(call) or "Found.", key="k")

    with pytest.raises(Exception, match="529"):
        attempt()
    assert attempt() == attempt() == chat.messages()[-1]
    assert (len(ran), [request.outcome for request in chat.requests()]) == (1, ["answered", "failed", "answered"])


def test_no_further_tool_starts_once_the_turn_is_stopped(ask, chat):
    ran = []

    def run_tool(call):
        ran.append(call)
        chat.interrupt()
        return "Late."

    with pytest.raises(turnstore.Interrupted):
        ask(answering(calling(6)), "Go.", run_tool=run_tool, max_parallel=2)
    assert len(ran) <= 2


@pytest.mark.parametrize(
    "wrong",
    [
        {"client": object()},
        {"max_steps": 0},
        {"run_tool": "lookup"},
        {"run_tool": lambda name, arguments: "found"},
        {"stream": True},
        {"api_key": "k"},
        {"messages": []},
    ],
)
def test_a_refused_call_writes_nothing_and_leaves_no_trace_in_the_cache(memory, wrong):
    chat = memory.conversation("c", profile())
    chat.ask(answering("One."), "First")
    head, options = chat.head, {"client": answering(), **wrong}
    with pytest.raises(InvalidInput):
        chat.ask(options.pop("client"), "Refused", **options)
    assert chat.head == head
    assert chat.enqueue("Second")[0].point == head + 1
    chat.ask(answering("Two."))
    assert texts(chat.messages()) == ["First", "One.", "Second", "Two."] and b"Refused" not in chat.payload().body


def test_workers_that_take_turns_each_see_the_other(database):
    chats = [database.open().conversation("c", profile()) for _ in range(2)]
    for number in range(6):
        chats[number % 2].ask(answering(f"A{number}"), f"Q{number}")
    assert texts(chats[0].messages()) == [f"{said}{number}" for number in range(6) for said in "QA"]
    assert json.loads(chats[0].requests()[-1].body)["messages"][-2]["content"][0]["text"] == "A4"


def test_a_stale_cache_cannot_refuse_a_turn(database):
    one, other = (database.open().conversation("c", profile()) for _ in range(2))
    one.ask(answering(), "First")
    other.append("Second")
    assert one.ask(answering("Answered.")).text == "Answered."


def test_a_sync_store_refuses_async_functions(memory):
    async def later(_):
        return "Never."

    chat = memory.conversation("c", profile())
    for client, run_tool in ((later, None), (answering(), later)):
        with pytest.raises(InvalidInput, match="open_async"):
            chat.ask(client, "Go.", run_tool=run_tool)
    assert chat.messages() == []


async def test_async_functions_are_awaited_and_a_plain_turn_takes_two_hops(monkeypatch):
    client, hops, start = answering("Hello.", calling(2), "Done."), [], Workers.start

    async def post(request):
        return client(request)

    async def look_up(call):
        return 1 / call.arguments["a"]

    async with turnstore.open_async(":memory:") as store:
        chat = await store.conversation("c", profile())
        monkeypatch.setattr(Workers, "start", lambda self, work: hops.append(work) or start(self, work))
        await chat.ask(post, "Hi")
        assert len(hops) == 2
        await chat.ask(lambda request: post(request), "Go.", run_tool=lambda call: look_up(call))
        assert texts(await chat.messages())[-3:] == ["ZeroDivisionError: division by zero", "1.0", "Done."]


@pytest.mark.parametrize("during", ["the model call", "a tool"])
async def test_a_cancelled_ask_frees_the_branch(during):
    waiting = asyncio.Event()

    async def hang(_):
        waiting.set()
        await asyncio.Event().wait()

    async with turnstore.open_async(":memory:") as store:
        chat = await store.conversation("c", profile())
        task = asyncio.create_task(
            chat.ask(answering(calling(2)) if during == "a tool" else hang, "Go.", run_tool=hang)
        )
        await waiting.wait()
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        assert task.cancelled() and (await chat.status, await chat.open_calls) == ("idle", [])
        assert (await chat.ask(answering("Done."))).text == "Done."


async def test_run_goes_on_from_the_calls_that_waited_for_approval():
    client = answering(calling(), "Done.")
    async with turnstore.open_async(":memory:") as store:
        chat = await store.conversation("c", profile())
        async with chat.turn("Go.") as turn:
            await turn.send(client)
            await turn.suspend()
        reply = await (await chat.resume()).run(client, run_tool=lambda call: "Approved.")
        assert (texts(await chat.messages())[-2:], await chat.status) == (["Approved.", reply.text], "idle")


def test_a_function_among_the_tools_is_pointed_to_run_tool():
    with pytest.raises(InvalidInput, match=r"of type function.*run_tool"):
        profile(tools=[answering])
