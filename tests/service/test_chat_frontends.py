"""Updates, siblings, helpers and readable exports, over HTTP, async and on the command line."""

import io
import json

import pytest

import turnstore
from support.agents import profile, talk
from support.cli import run
from support.serving import READER, bearer, client_for


def edited(store):
    """Gives the point of a question that has a second version."""
    chat = store.conversation("chat", profile(), owner="ann")
    talk(chat, "First")
    point = chat.transcript()[0].point
    talk(chat.fork(before=point, id="edit"), "Other")
    return point


def test_over_http(memory):
    point, web, chat = edited(memory), client_for(memory), {"branch": "chat"}
    renaming = {"metadata": {"title": "Late", "absent": None}}
    assert web.post("/v1/branch/update", params=chat, json=renaming, headers=bearer(READER)).status_code == 403
    assert web.post("/v1/branch/update", params=chat, json=renaming).json() == {"title": "Late"}
    assert web.get("/v1/conversations", params={"metadata": '{"archived": null}'}).json()["items"][0]["title"] == "Late"

    helper = web.post("/v1/branch/fork", params=chat, json={"id": "sub", "helper": True, "history": False}).json()
    assert helper["helper"] and memory.branch("sub").messages() == []
    assert [node["id"] for node in web.get("/v1/branch/tree", params=chat).json() if node["helper"]] == ["sub"]

    versions = web.get("/v1/branch/siblings", params={**chat, "point": point}).json()
    assert [version["branch"] for version in versions] == ["chat", "edit"]
    assert web.get("/v1/branch/siblings/all", params=chat).json() == {str(point): versions}

    lines = web.get("/v1/export", params={"owner": "ann", "format": "messages"}).text.splitlines()
    assert [json.loads(line)["messages"][0]["content"] for line in lines] == ["First", "Other"]


@pytest.fixture
def path(tmp_path):
    with turnstore.open(tmp_path / "chats.db") as store:
        edited(store)
    return tmp_path / "chats.db"


async def test_async(path):
    async with turnstore.open_async(path) as store:
        chat = await store.conversation("chat")
        assert await chat.update({"pinned": True}) == await chat.metadata == {"pinned": True}
        assert await (await chat.fork(helper=True)).helper
        [(point, versions)] = (await chat.all_siblings()).items()
        assert await chat.siblings(point) == versions
        assert (await store.export(io.BytesIO(), owner="ann", format="messages")).branches == 2


def test_on_the_command_line(path, tmp_path):
    db, file = ("--db", path), tmp_path / "ann.jsonl"
    assert run("update", "chat", '{"title": "Late"}', *db).json == {"title": "Late"}
    assert run("update", "chat", "[1]", *db).status == run("update", "chat", "title=Late", *db).status == 2
    assert run("fork", "chat", "--helper", "--no-history", "--json", *db).json["helper"]
    assert "2 branches, 4 messages" in run("export", file, "--owner", "ann", "--format", "messages", *db).out
    assert run("import", file, "--db", tmp_path / "other.db").status == 0
    assert run("ls", "--json", "--db", tmp_path / "other.db").out.count('"Late"') == 2
