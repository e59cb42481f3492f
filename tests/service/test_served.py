import json
from contextlib import ExitStack
from io import BytesIO

import httpx
import pytest

import turnstore
from support.agents import profile, talk
from support.cli import run
from support.serving import READER, STRANGER, WRITER, bearer, client_for, served
from turnstore.service import following


def events_in(lines):
    fields = {}
    for line in lines:
        name, _, value = line.partition(": ")
        fields[name] = value
        if name == "data":
            yield int(fields["id"]), fields["event"], json.loads(value)


@pytest.mark.plain
def test_serve_is_on_loopback_with_a_token_of_its_own_and_followers_hold_no_threads(new_database):
    database = new_database("sqlite")
    chat = database.open().conversation("a", profile())
    with served("--db", database.url) as (process, url, token), ExitStack() as stack:
        assert url.startswith("http://127.0.0.1:")
        client = stack.enter_context(httpx.Client(base_url=url, headers=bearer(token), timeout=60, trust_env=False))
        assert client.get("/v1/conversations", headers=bearer(WRITER)).status_code == 401
        # More followers than the server has threads.
        streams = [stack.enter_context(client.stream("GET", "/v1/branch/follow?branch=a")) for _ in range(45)]
        [said] = client.post("/v1/branch/append?branch=a", json={"messages": ["Line\n\ndata: two"]}).json()
        for stream in streams:
            point, topic, event = next(events_in(stream.iter_lines()))
            assert (point, topic, event["message"]) == (chat.head, "message", said)
        stack.close()
        process.terminate()
        assert process.stderr.read() == ""


def test_serve_runs_several_workers_on_a_file_of_tokens(tmp_path):
    file = tmp_path / "tokens"
    file.write_text(f"\ufeff{READER} read acme\r\n{STRANGER} write other\r\n")
    with served("--db", tmp_path / "new.db", "--tokens", file, "--workers", 2) as (process, url, token):
        access = httpx.get(f"{url}/v1/access", headers=bearer(READER), timeout=60, trust_env=False).json()
        assert (token, access) == (None, {"tenant": "acme", "read_only": True})
        process.terminate()
        assert READER not in "".join(process.communicate())


def test_serve_refuses_a_weak_token_and_an_empty_host(tmp_path, monkeypatch):
    assert "--host is empty" in run("serve", "--db", str(tmp_path / "a.db"), "--host", "").err
    monkeypatch.setenv("TURNSTORE_TOKEN", "hunter2")
    assert "16 or more" in run("serve", "--db", str(tmp_path / "a.db")).err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("last", [0, 4, 150])
def test_following_resumes_after_the_last_event_id(memory, last):
    chat = memory.conversation("a", profile())
    chat.append(*map(str, range(220)))
    fork = chat.fork(id="fork")
    talk(fork, "Hello")
    stream = client_for(memory).get(
        "/v1/branch/follow?branch=fork&seconds=0&after=9", headers={"Last-Event-ID": str(last)}
    )
    events = list(events_in(stream.text.split("\n")))
    assert [point for point, *_ in events] == list(range(last + 1, fork.head + 1))
    assert [e["message"]["text"] for *_, e in events if e["message"]] == [m.text for m in fork.transcript(cursor=last)]


def test_a_tenant_can_be_sealed_exported_restored_verified_and_erased(memory, new_database):
    sent = talk(memory.conversation("a", profile(), owner="ada"), "Hello")
    source, target = client_for(memory), client_for(new_database("sqlite").open())
    seal = source.get("/v1/seal").content
    assert target.post("/v1/verify", content=seal).json()["ok"] is False
    assert target.post("/v1/restore", content=source.get("/v1/export?conversation=a").content).status_code == 200
    assert target.post("/v1/verify", content=seal).json()["ok"] is True
    assert target.get("/v1/request/body", params={"request": sent.id}).content == sent.body
    assert target.post("/v1/erase", json={"owner": "ada"}).json()["conversations"] == ["a"]
    assert target.get("/v1/branch?branch=a").status_code == 410
    assert target.get("/v1/search?q=hello").json() == {"items": [], "cursor": None}


def test_a_bundle_cannot_be_restored_into_another_tenant(memory):
    talk(memory.tenant("third").conversation("a", profile()), "Hello")
    memory.tenant("third").export(bundle := BytesIO())
    with turnstore.open(":memory:") as empty:
        client_for(empty).post("/v1/restore", content=bundle.getvalue())
        assert empty.tenant("third").conversations() == []


def test_pages_and_followers_of_large_messages_come_a_few_at_a_time(memory, monkeypatch):
    chat = memory.conversation("a", profile())
    chat.append(*[f"{number} " + "x" * 1_000_000 for number in range(12)])
    client, pages, frames = client_for(memory), [], following._frames
    for route in ("transcript", "events", "outline"):
        page = client.get(f"/v1/branch/{route}?branch=a").json()
        rest = client.get(f"/v1/branch/{route}?branch=a&cursor={page['cursor']}").json()
        assert (page["cursor"] < chat.head, rest["items"][-1]["point"], rest["cursor"]) == (True, chat.head, None)
    monkeypatch.setattr(following, "_frames", lambda *args: pages.append(page := frames(*args)) or page)
    events = list(events_in(client.get("/v1/branch/follow?branch=a&seconds=0&after=2").text.split("\n")))
    assert [event["message"]["text"] for *_, event in events] == [message.text for message in chat.transcript()]
    assert len(pages) == 12
