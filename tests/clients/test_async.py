"""`open_async`: the whole API, off the event loop, and safe under cancellation."""

import asyncio
import inspect
import threading
from contextlib import suppress

import anyio
import pytest

from support.agents import calling, profile, texts
from support.provider import MODELS, Say, clients
from turnstore import Branch, BranchBusy, Interrupted, Store, StoreUnavailable, StreamCut, Turn
from turnstore.aio import AsyncBranch, AsyncStore, AsyncTurn, open_async
from turnstore.aio.proxies import Known, Queried
from turnstore.log.branches import Log

WORDS = " ".join(f"word{number}" for number in range(30))


@pytest.fixture
async def store():
    async with open_async(":memory:") as store:
        yield store


class Gate:
    """Holds the next write inside its thread, until the test opens the gate."""

    def __init__(self, monkeypatch):
        self.reached, self.opened, append = threading.Event(), threading.Event(), Log.append

        def held(*arguments, **options):
            if not self.reached.is_set():
                self.reached.set()
                assert self.opened.wait(5)
            return append(*arguments, **options)

        monkeypatch.setattr(Log, "append", held)

    async def cancel_inside(self, work):
        task = asyncio.create_task(work)
        assert await asyncio.to_thread(self.reached.wait, 5)
        task.cancel()
        await asyncio.sleep(0)
        self.opened.set()
        with pytest.raises(asyncio.CancelledError):
            await task


async def eventually(condition):
    async with asyncio.timeout(5):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.mark.parametrize(("sync", "mirror"), [(Store, AsyncStore), (Branch, AsyncBranch), (Turn, AsyncTurn)])
def test_every_public_method_and_property_has_its_mirror(sync, mirror):
    public = {name: member for name, member in vars(sync).items() if not name.startswith("_")}
    assert public.keys() - vars(mirror).keys() == set()
    for name, member in public.items():
        twin = vars(mirror)[name]
        if isinstance(member, property):
            assert isinstance(twin, Known | Queried), name
        else:
            assert inspect.signature(twin).parameters == inspect.signature(member).parameters, name


async def test_a_conversation_runs_without_a_query_on_the_event_loop(database, provider, monkeypatch):
    store = await open_async(database.url, **database.options)
    loop_thread, used = threading.get_ident(), set()
    driver = type(store._sync._context.database)

    def spy(self, name):
        used.add(threading.get_ident())
        return object.__getattribute__(self, name)

    monkeypatch.setattr(driver, "__getattribute__", spy)
    chat = await store.tenant("acme").conversation("c", profile(), owner="u", metadata={"a": 1})
    turn = await chat.turn("Hi")
    request = await turn.request()
    reply = await turn.record(provider.respond("anthropic", request.body, say=calling()))
    assert await turn.open_calls == await chat.open_calls == reply.tool_calls
    await turn.suspend()
    async with chat.resume() as turn:
        await turn.tool_result(reply.tool_calls[0].id, "Late.")
        await turn.record(provider.respond("anthropic", (await turn.request()).body))
        assert turn.done and not await turn.interrupted
    side = await chat.fork(boundary="Aside.")
    for handle in (chat, side, turn, store):
        assert all(getattr(handle, name) != "?" for name, m in vars(type(handle)).items() if isinstance(m, Known))
    assert (await chat.owner, await chat.metadata, await chat.status) == ("u", {"a": 1}, "idle")
    assert (side.forked_at, (await side.profile).model) == (await chat.head, MODELS["anthropic"])
    assert texts(await side.messages()) == ["Hi", "", "Late.", "Reply 2.", "Aside."]
    assert [listed.body for listed in await chat.requests(reverse=True)][1] == request.body
    assert (await store.tenant("acme").replay(request.id)).body == request.body
    await store.close()
    assert used and loop_thread not in used


async def test_a_closed_store_gives_its_own_error(store):
    await store.close()
    with pytest.raises(StoreUnavailable):
        await store.conversation("c", profile())


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_bytes_received_are_those_recorded_and_replayed(store, provider, platform, streamed):
    chat, client = await store.conversation("c", profile(platform.wire)), platform.async_client()
    provider.script(Say("Grüße, 世界", thinking="Hm."))
    async with chat.turn("Hi 🙂") as turn:
        if streamed:
            assert "".join([text async for text in turn.stream(client).text]) == "Grüße, 世界"
        assert (await turn.send(client)).text == "Grüße, 世界"
        assert [text async for text in turn.stream(client).text] == ["Grüße, 世界"]
    (received,), (request,) = provider.received, await chat.requests()
    assert received.body == request.body == (await store.replay(request.id)).body
    assert received.stream == streamed


async def test_failures_and_cuts_are_recorded_and_raised(store, provider, sdk):
    chat, client = await store.conversation("c", profile(sdk.wire)), sdk.async_client()
    provider.script(Say("Slow down.", status=429), Say("Slow down.", status=429), Say(WORDS, end_after=12))
    async with chat.turn("Hi") as turn:
        with pytest.raises(Exception, match="Slow down"):
            await turn.send(client)
        with pytest.raises(Exception, match="Slow down"):
            await anext(turn.stream(client))
        stream = await turn.stream(client)
        with pytest.raises(StreamCut):
            _ = [event async for event in stream]
        assert stream.reply.partial and WORDS.startswith(stream.reply.text)
    assert [request.outcome for request in await chat.requests()] == ["failed", "failed", "cut"]


async def test_record_reads_an_async_stream(store, server):
    client = clients.anthropic(server, asynchronous=True)
    async with (await store.conversation("c", profile())).turn("Hi") as turn:
        await turn.request()
        messages = [{"role": "user", "content": "Hi"}]
        events = await client.messages.create(model=turn.model, max_tokens=9, messages=messages, stream=True)
        assert (await turn.record(events)).text == "Reply 1."


@pytest.mark.parametrize("ending", ["break", "cancel", "stop"])
async def test_a_stalled_stream_that_is_left_keeps_its_text_and_hangs_up(store, provider, sdk, ending):
    chat, client, seen = await store.conversation("c", profile(sdk.wire)), sdk.async_client(), []
    provider.script(Say(WORDS, stall_after=12))

    async def read():
        async with chat.turn("Hi") as turn:
            async for text in turn.stream(client).text:
                await eventually(provider.stalled.is_set)
                seen.append(text)
                if ending == "break":
                    break

    task = asyncio.create_task(read())
    await eventually(lambda: seen)
    if ending == "cancel":
        task.cancel()
    elif ending == "stop":
        await chat.interrupt()
    (outcome,) = await asyncio.gather(task, return_exceptions=True)
    assert isinstance(outcome, {"break": type(None), "cancel": asyncio.CancelledError, "stop": Interrupted}[ending])
    assert [(m.text, m.partial) for m in await chat.messages()] == [("Hi", False), ("".join(seen), True)]
    assert await chat.status == "idle"
    await eventually(lambda: not provider.stalled.is_set())


async def test_a_cancel_scope_that_cancels_every_await_still_frees_the_branch(store, server, provider):
    chat, client = await store.conversation("c", profile()), clients.anthropic(server, asynchronous=True)
    provider.script(Say(WORDS, stall_after=3))
    with anyio.CancelScope() as scope:  # as Starlette's is, when its client goes away
        async with chat.turn("Hi") as turn, turn.stream(client) as stream:
            async for _ in stream.text:
                scope.cancel()
    async with chat.turn("Again"):
        assert texts(await chat.messages()) == ["Hi", "word0", "Again"]


async def test_a_cancelled_send_is_recorded_as_failed(store, provider, sdk):
    chat, client = await store.conversation("c", profile(sdk.wire)), sdk.async_client()
    provider.script(Say(stall_after=0))
    async with chat.turn("Hi") as turn:
        task = asyncio.create_task(turn.send(client))
        await eventually(provider.stalled.is_set)
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task
        assert (await turn.send(client)).text == "Reply 2."
    assert [(r.outcome, r.error) for r in await chat.requests()] == [("failed", "CancelledError"), ("answered", None)]


async def test_a_cancelled_entry_leaves_the_branch_free(store, monkeypatch):
    chat = await store.conversation("c", profile())
    await Gate(monkeypatch).cancel_inside(chat.turn("Hi"))
    assert (await chat.status, texts(await chat.messages())) == ("idle", ["Hi"])


async def test_a_cancelled_resume_leaves_the_approval_waiting(store, provider, monkeypatch):
    chat = await store.conversation("c", profile())
    async with chat.turn("Hi") as turn:
        await turn.record(provider.respond("anthropic", (await turn.request()).body, say=calling()))
        await turn.suspend()
    await Gate(monkeypatch).cancel_inside(chat.resume())
    assert (await chat.status, len(await chat.open_calls)) == ("suspended", 1)


async def test_a_cancelled_write_is_whole(store, monkeypatch):
    chat = await store.conversation("c", profile())
    await Gate(monkeypatch).cancel_inside(chat.append("One", "Two"))
    assert texts(await chat.messages()) == ["One", "Two"]


async def test_waiters_take_no_thread_from_the_holder_and_can_be_cancelled(provider):
    async with open_async(":memory:", wait=60) as store, asyncio.timeout(10):
        chat = await store.conversation("c", profile())
        async with chat.turn("First") as turn:
            waiters = [asyncio.create_task(chat.turn("Never")) for _ in range(100)]
            patient = asyncio.create_task(chat.append("Second"))
            await asyncio.sleep(0.05)
            await turn.record(provider.respond("anthropic", (await turn.request()).body))
            for waiter in waiters:
                waiter.cancel()
            await asyncio.wait(waiters)
        await patient
        assert texts(await chat.messages()) == ["First", "Reply 1.", "Second"]


async def test_a_busy_branch_is_refused_after_the_wait():
    async with open_async(":memory:", wait=0.05) as store:
        chat = await store.conversation("c", profile())
        async with chat.turn("First"):
            with pytest.raises(BranchBusy):
                await chat.turn("Second")
