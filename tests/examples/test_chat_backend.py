"""Two workers share one database, each a real server with its own store."""

import asyncio
import json
import socket
from contextlib import asynccontextmanager

import httpx
import pytest
import uvicorn

from support.provider import Say

LONG = "A long answer that arrives in a good many pieces, one after another, until it ends."


@asynccontextmanager
async def worker(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        serving = asyncio.create_task(server.serve([listener]))
        try:
            async with httpx.AsyncClient(base_url=url, headers={"x-user": "ann"}, verify=False, trust_env=False) as web:
                yield web
        finally:
            server.should_exit = True
            await serving


@pytest.fixture
async def workers(provider, example, caplog):
    async with worker(example("chat_backend").app) as one, worker(example("chat_backend").app) as two:
        yield one, two
    assert not [record for record in caplog.get_records("call") if record.name.startswith("uvicorn.error")]


@pytest.fixture
async def chat(workers):
    return "/chats/" + (await workers[0].post("/chats")).json()["branch"]


async def post(web, path, text=None, **headers):
    """The branch that answered, its text and how it ended."""
    response = (await web.post(path, json={"text": text}, headers=headers)).raise_for_status()
    first, *pieces, last = map(json.loads, response.text.splitlines())
    return "/chats/" + first["branch"], "".join(piece["text"] for piece in pieces), last["end"]


async def history(web, chat, field="text"):
    return [message[field] for message in (await web.get(chat)).json()["messages"]]


async def first_text(lines):
    await anext(lines)
    return json.loads(await anext(lines))["text"]


async def test_edit_and_regenerate_branch_off_and_leave_the_original(workers, chat, provider):
    one, two = workers
    await post(one, f"{chat}/messages", "First")
    await post(two, f"{chat}/messages", "Second")
    opening, _, question, answer = await history(one, chat, "point")

    again, _, _ = await post(one, f"{chat}/messages/{question}/regenerate")
    assert provider.received[2].body == provider.received[1].body
    edited, _, _ = await post(two, f"{chat}/messages/{question}/edit", "Other")
    restarted, _, _ = await post(two, f"{edited}/messages/{opening}/edit", "Afresh")

    assert await history(two, chat) == ["First", "Reply 1.", "Second", "Reply 2."]
    assert await history(two, again) == ["First", "Reply 1.", "Second", "Reply 3."]
    assert await history(one, edited) == ["First", "Reply 1.", "Other", "Reply 4."]
    assert await history(one, restarted) == ["Afresh", "Reply 5."]
    [listed] = (await one.get("/chats")).json()["chats"]
    assert "/chats/" + listed["branch"] == restarted
    assert (await one.post(f"{chat}/messages/{answer}/regenerate")).status_code == 400


async def test_another_worker_stops_a_stream_and_the_text_shown_is_kept(workers, chat, provider):
    one, two = workers
    provider.script(Say(LONG, stall_after=5))
    async with one.stream("POST", f"{chat}/messages", json={"text": "Go"}) as response:
        lines = response.aiter_lines()
        shown = await first_text(lines)
        assert (await two.post(f"{chat}/messages", json={"text": "Meanwhile"})).status_code == 409
        assert (await two.post(f"{chat}/stop")).json() == {"stopped": True}
        *pieces, last = [json.loads(line) async for line in lines]

    shown += "".join(piece["text"] for piece in pieces)
    assert last == {"end": "stopped"} and LONG.startswith(shown) and shown != LONG
    assert await history(two, chat) == ["Go", shown]
    assert await history(two, chat, "partial") == [False, True]
    assert (await post(two, f"{chat}/messages", "Next"))[2] == "done"


async def test_a_browser_that_leaves_frees_the_branch(workers, chat, provider):
    one, two = workers
    provider.script(Say(LONG, stall_after=5))
    async with one.stream("POST", f"{chat}/messages", json={"text": "Go"}) as response:
        shown = await first_text(response.aiter_lines())

    await post(two, f"{chat}/messages", "Next")
    assert await history(two, chat, "partial") == [False, True, False, False]
    assert (await history(two, chat))[1].startswith(shown)


async def test_a_retry_finishes_a_failed_turn_and_never_repeats_a_finished_one(workers, chat, provider):
    provider.script(Say(status=400), Say("Here."))
    outcomes = [await post(web, f"{chat}/messages", "Hi", **{"idempotency-key": "k"}) for web in workers * 2]

    assert outcomes == [(chat, "", "failed"), *[(chat, "Here.", "done")] * 3]
    assert len(provider.received) == 2
    assert await history(workers[0], chat) == ["Hi", "Here."]


async def test_a_retry_carries_on_from_a_cut_stream(workers, chat, provider):
    provider.script(Say(LONG, cut_after=5), Say("The rest."))
    cut, rest = [await post(web, f"{chat}/messages", "Hi", **{"idempotency-key": "k"}) for web in workers]

    assert (cut[2], rest[2]) == ("failed", "done")
    assert await history(workers[0], chat) == ["Hi", cut[1], "The rest."]


async def test_a_user_reaches_only_their_own_chats(workers, chat):
    web, bob = workers[0], {"x-user": "bob"}
    await post(web, f"{chat}/messages", "Private")
    point, _ = await history(web, chat, "point")
    fork, _, _ = await post(web, f"{chat}/messages/{point}/regenerate")

    for branch in (chat, fork):
        assert (await web.get(branch, headers=bob)).status_code == 404
        for action in ("messages", f"messages/{point}/edit", f"messages/{point}/regenerate", "stop"):
            assert (await web.post(f"{branch}/{action}", json={"text": "Mine"}, headers=bob)).status_code == 404
    assert (await web.get("/chats", headers=bob)).json()["chats"] == []
    for action in ("rename", "archive"):
        assert (await web.post(f"{chat}/{action}", json={"text": "Mine"}, headers=bob)).status_code == 404
    assert (await web.get("/account/export", headers=bob)).text == ""


async def titles(web, **params):
    return [chat["title"] for chat in (await web.get("/chats", params=params)).json()["chats"]]


async def test_a_chat_is_renamed_and_archived_from_any_of_its_branches(workers, chat):
    one, two = workers
    await post(one, f"{chat}/messages", "First")
    point, _ = await history(one, chat, "point")
    fork, _, _ = await post(one, f"{chat}/messages/{point}/regenerate")

    await one.post(f"{fork}/rename", json={"text": "Ferries"})
    assert await titles(two) == ["Ferries"]
    await one.post(f"{fork}/archive")
    assert (await titles(two), await titles(two, archived=True)) == ([], ["Ferries"])
    await one.post(f"{chat}/archive", params={"archived": False})
    assert (await titles(two), await titles(two, archived=True)) == (["Ferries"], [])


async def test_each_message_has_the_branches_of_its_versions(workers, chat):
    web = workers[0]
    await post(web, f"{chat}/messages", "First")
    point, _ = await history(web, chat, "point")
    edited, _, _ = await post(web, f"{chat}/messages/{point}/edit", "Other")
    point, _ = await history(web, edited, "point")
    again, _, _ = await post(web, f"{edited}/messages/{point}/regenerate")

    versions = [["/chats/" + id for id in ids] for ids in await history(web, again, "versions")]
    assert versions == [[chat, again], [edited, again]]


async def test_a_long_chat_is_compacted_out_of_sight(provider, example, monkeypatch):
    monkeypatch.setenv("COMPACT_ABOVE", "500")
    provider.script(Say("Noted."), Say("The summary."), Say("Welcome."))
    async with worker(example("chat_backend").app) as web:  # A worker that stops lets its compaction finish.
        chat = "/chats/" + (await web.post("/chats")).json()["branch"]
        await post(web, f"{chat}/messages", long := "Many words. " * 500)
    async with worker(example("chat_backend").app) as web:
        await post(web, f"{chat}/messages", "Thanks")
        assert await history(web, chat) == [long, "Noted.", "Thanks", "Welcome."]
        assert await history(web, chat, "versions") == [[]] * 4
        assert ["/chats/" + each["branch"] for each in (await web.get("/chats")).json()["chats"]] == [chat]
    [*_, last] = bodies = [received.body for received in provider.received]
    assert len(bodies) == 3 and b"The summary." in last and b"Many words." not in last


async def test_a_user_takes_their_data_and_deletes_their_account(workers, chat):
    one, two = workers
    bob = {"x-user": "bob"}
    await post(one, f"{chat}/messages", "Mine")
    bobs = "/chats/" + (await one.post("/chats", headers=bob)).json()["branch"]
    await post(one, f"{bobs}/messages", "His", **bob)

    [line] = map(json.loads, (await two.get("/account/export")).text.splitlines())
    assert [message["content"] for message in line["messages"]] == ["Mine", "Reply 1."]

    assert (await two.delete("/account")).json() == {"erased": 1}
    assert (await titles(one), (await one.get(chat)).status_code, (await one.get("/account/export")).text) == (
        [],
        404,
        "",
    )
    assert (await one.get(bobs, headers=bob)).status_code == 200
