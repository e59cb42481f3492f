"""The feed over HTTP and on the command line."""

import json
import signal
import subprocess
import sys

import httpx
import pytest

import turnstore
from support.agents import profile, talk
from support.cli import run
from support.serving import READER, STRANGER, bearer, client_for, served
from turnstore.serialise import shape


@pytest.fixture
def path(tmp_path):
    return tmp_path / "chats.db"


@pytest.fixture
def chats(path):
    with turnstore.open(path) as store:
        talk(store.conversation("chat", profile(), owner="ann"), "Line\n\ndata: two \x1b[2J")
        yield store


def frames_in(lines):
    """The id, name and data of each server-sent event. The first has only an id."""
    fields = {}
    for line in lines:
        name, _, value = line.partition(": ")
        fields[name] = value
        if not line and "id" in fields:
            yield fields["id"], fields.get("event"), json.loads(fields.get("data", "null"))
            fields = {}


def followed(client, query="", **headers):
    return list(frames_in(client.get(f"/v1/changes/follow?seconds=0&{query}", headers=headers).text.split("\n")))


def test_a_reader_pages_its_own_tenants_feed(chats):
    client, expected = client_for(chats), shape(chats.changes(content=True, topics=["message"]))
    options = {"topic": "message", "content": True, "limit": 1}
    first = client.get("/v1/changes", params=options, headers=bearer(READER)).json()
    second = client.get("/v1/changes", params={**options, "after": first["cursor"]}).json()
    assert first["more"] and not client.get("/v1/changes").json()["more"]
    assert first["items"] + second["items"] == expected
    assert client.get("/v1/changes", headers=bearer(STRANGER)).json()["items"] == []
    for route in ("/v1/changes", "/v1/changes/follow"):
        assert client.get(route, params={"after": first["cursor"]}, headers=bearer(STRANGER)).status_code == 409
        assert client.get(route, params={"after": "1\ndata: x"}).status_code == 422
        assert client.get(route, params={"topic": "messages"}).status_code == 422


def test_the_stream_resumes_after_the_last_event_id(chats):
    chats.branch("chat").append(*map(str, range(220)))
    client, entries = client_for(chats), chats.changes(limit=1000, content=True)
    expected = [(entry.cursor, entry.topic, shape(entry)) for entry in entries]
    assert followed(client, "content=true") == [("", None, None), *expected]
    resumed = followed(client, "content=true&after=now", **{"Last-Event-ID": entries[4].cursor})
    assert resumed == [(entries[4].cursor, None, None), *expected[5:]]
    assert followed(client, "after=now") == [(entries[-1].cursor, None, None)]


def test_a_served_stream_gives_events_as_they_are_written_and_ends_on_an_error(chats, path):
    with served("--db", path) as (_, url, token):
        route = f"{url}/v1/changes/follow?after=now"
        with httpx.stream("GET", route, headers=bearer(token), timeout=60, trust_env=False) as stream:
            lines = stream.iter_lines()
            next(frames := frames_in(lines))
            [added] = chats.branch("chat").append("Later.")
            assert next(frames)[2]["point"] == added.point
            chats.rebuild(feed=True)
            assert "event: error" in list(lines)


def test_the_command_prints_entries_and_goes_on_from_a_cursor(chats, path):
    entries = chats.changes(content=True)
    lines = run("changes", "--db", path, "--json", "--content", "--after", entries[1].cursor, "-n", 3).out.splitlines()
    assert list(map(json.loads, lines)) == shape(entries[2:5])
    shown = run("changes", "--db", path, "--content", "--topic", "message").out
    assert [line.split()[:4] for line in shown.splitlines()] == [
        [entry.cursor, entry.key, "message", f"chat@{entry.point}"] for entry in entries if entry.message
    ]
    assert "data: two \\x1b[2J" in shown
    chats.branch("chat").redact(4)
    assert "destroyed 4" in run("changes", "--db", path, "--topic", "erasure").out
    assert f"--after={chats.changes()[-1].cursor}" in run("changes", "--db", path, "--after", "now").err
    assert "--tenant: 'default'" in run("changes", "--db", path, "--tenant", "other").err
    assert run("rebuild", "--db", path, "--feed").status == 0
    assert "reset" in run("changes", "--db", path, "--after", entries[0].cursor).err


def test_the_command_follows_until_it_is_interrupted(chats, path):
    command = [sys.executable, "-m", "turnstore", "changes", "--db", path, "--follow", "--json", "--topic", "message"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert [json.loads(process.stdout.readline())["point"] for _ in range(2)] == [4, 6]
            [added] = chats.branch("chat").append("Later.")
            assert json.loads(process.stdout.readline())["point"] == added.point
            process.send_signal(signal.SIGINT)
            assert (process.communicate(timeout=30), process.returncode) == ((b"", b""), 0)
        finally:
            process.kill()
