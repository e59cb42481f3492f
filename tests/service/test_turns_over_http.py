import json
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from urllib.parse import unquote

import pytest

from support.agents import calling, profile, talk
from support.provider import MODELS, Provider, Say
from support.serving import client_for
from turnstore import WIRES, BranchBusy, StoreUnavailable, Turn
from turnstore.service import idempotency


class Caller:
    """Sends each call to the next of several workers."""

    def __init__(self, *stores, branch="a"):
        self.workers, self.branch, self.token = cycle(list(map(client_for, stores))), branch, ""

    def post(self, path, body=None, key=None, status=200, content=None, **params):
        headers = {"Turnstore-Turn": self.token, "Content-Type": "application/json"}
        headers |= {"Idempotency-Key": key} if key else {}
        content = content if body is None else json.dumps(body)
        params = {"branch": self.branch, **params} if path.startswith(("branch", "turn")) else params
        response = next(self.workers).post(f"/v1/{path}", params=params, content=content, headers=headers)
        assert status in (None, response.status_code), response.text
        return response

    def start(self, path="turn", key=None, **body):
        self.token = (turn := self.post(path, body, key).json())["token"]
        return turn

    def exchange(self, say):
        request = self.post("turn/request")
        wire, model = request.headers["Turnstore-Wire"], unquote(request.headers["Turnstore-Model"])
        return request, self.post(
            "turn/response", Provider().respond(wire, request.content, model=model, say=say)
        ).json()


def run_a_tool_loop(stores, wire):
    caller = Caller(*stores)
    agent = {"wire": wire, "model": MODELS[wire], "functions": [{"name": "lookup"}]}
    caller.post("conversations", {"id": "a", "profile": agent})
    caller.start(input=["Where is it?"])
    first, turn = caller.exchange(calling())
    [call] = turn["open_calls"]
    assert (call["name"], turn["done"]) == ("lookup", False)
    caller.post("turn/suspend")
    caller.start("turn/resume", actor="reviewer")
    assert caller.post("turn/result", {"call_id": call["id"], "content": {"at": "depot"}}).json()["open_calls"] == []
    second, turn = caller.exchange(Say("At the depot."))
    assert (turn["done"], turn["reply"]["text"]) == (True, "At the depot.")
    caller.post("turn/close")
    caller.post("turn/close")
    assert stores[0].branch("a").status == "idle"
    for request in (first, second):
        replayed = stores[0].replay(unquote(request.headers["Turnstore-Request-Id"]))
        assert (replayed.body, replayed.path) == (request.content, request.headers["Turnstore-Path"])


def test_each_step_of_a_turn_may_reach_another_worker(database):
    run_a_tool_loop([database.open(), database.open(), database.open()], "anthropic")


@pytest.mark.parametrize("wire", WIRES)
def test_a_tool_loop_runs_on_every_wire(memory, wire):
    run_a_tool_loop([memory], wire)


def test_a_profile_names_its_provider(memory):
    caller, given = Caller(memory), {"wire": "openai-chat", "model": "prod-chat", "provider": "openai"}
    caller.post("conversations", {"id": "b", "profile": {**given, "provider": "nobody"}}, status=422)
    caller.post("conversations", {"id": "a", "profile": given}, status=None)
    caller.start(input=["Hello."])
    assert "prompt_cache_key" in caller.post("turn/request").json()
    assert next(caller.workers).get("/v1/branch/profile", params={"branch": "a"}).json()["provider"] == "openai"


def test_a_failed_request_can_be_sent_again_and_answered_by_a_stream(memory):
    chat, caller = memory.conversation("a", profile()), Caller(memory)
    caller.start(input=["Hello"])
    caller.post("turn/request")
    caller.post("turn/failure", {"error": "529"})
    caller.post("turn/append", {"messages": ["Still there?"]})
    events = Provider().stream_events("anthropic", caller.post("turn/request").content, say=Say("Yes."))
    caller.post("turn/response", content="".join(f"data: {json.dumps(event)}\n\n" for event in events))
    assert [request.outcome for request in chat.requests()] == ["failed", "answered"]
    assert [message.text for message in chat.transcript()] == ["Hello", "Still there?", "Yes."]


def test_a_response_that_names_its_request_is_logged_once_even_when_late(memory):
    chat, caller = memory.conversation("a", profile()), Caller(memory)
    for late in (False, True):
        caller.start(input=["Hello"])
        sent = caller.post("turn/request")
        response, id = Provider().respond("anthropic", sent.content), sent.headers["Turnstore-Request-Id"]
        if late:
            assert caller.post("branch/interrupt").json() == {"interrupted": True}
        caller.post("turn/response", response, request="a@1", status=404)
        caller.post("turn/response", response, request=id, status=409 if late else 200)
        assert "outcome already" in caller.post("turn/response", response, request=id, status=409).text
        caller.post("turn/close")
    assert [(request.outcome, bool(request.usage)) for request in chat.requests()] == [
        ("answered", True),
        ("late", True),
    ]


def test_a_turn_outlives_the_lease_for_as_long_as_it_is_held_and_no_longer(new_database):
    database = new_database("sqlite")
    chat = database.open(lease=0.8, wait=0).conversation("a", profile())
    caller = Caller(database.open(lease=0.2))
    caller.start(input=["Hello"])
    caller.post("turn/request")
    time.sleep(1.2)
    with pytest.raises(BranchBusy):
        chat.turn("Me next")
    caller.post("turn/renew", hold=0)
    database.open(lease=0.2, wait=10).branch("a").turn("Me next").close()
    assert caller.post("turn/renew", status=409).json()["error"]["type"] == "Interrupted"


def test_every_keyed_write_is_done_once_and_answered_alike_by_any_worker(database):
    store, caller = database.open(), Caller(database.open(), database.open())

    def twice(path, body=None):
        first = caller.post(path, body, key=path)
        heads = [node.head for node in store.branch(store.conversations()[0].id).tree()]
        assert caller.post(path, body, key=path).content == first.content
        assert [node.head for node in store.branch(store.conversations()[0].id).tree()] == heads
        return first

    caller.branch = twice("conversations", {"profile": {"wire": "anthropic", "model": MODELS["anthropic"]}}).json()[
        "id"
    ]
    [_, second] = twice("branch/append", {"messages": ["One", "Two"]}).json()
    twice("branch/exclude", {"point": second["point"]})
    caller.token = twice("turn", {"input": ["Three"]}).json()["token"]
    twice("turn/response", Provider().respond("anthropic", twice("turn/request").content))
    twice("turn/close")
    twice("branch/fork", {})
    twice("branch/compact", {"summary": "Counting."})
    twice("branch/rewind", {"point": second["point"]})
    [listing] = store.conversations()
    assert (listing.branches, listing.messages, listing.requests) == (2, 5, 1)
    assert (
        caller.post("branch/append", {"messages": ["Other"]}, "branch/append", 409).json()["error"]["type"]
        == "Conflict"
    )


def test_of_simultaneous_calls_with_one_key_only_one_writes(database):
    chat = database.open().conversation("a", profile())
    talk(chat, "Hello")
    callers = [Caller(database.open()) for _ in range(4)]
    for caller in callers:  # an app sets up its routes on first use
        caller.post("branch/compact", {}, status=422)
    with ThreadPoolExecutor(4) as pool:
        done = list(pool.map(lambda c: c.post("branch/compact", {"summary": "Hi"}, "k", None).status_code, callers))
    assert {200} <= set(done) <= {200, 409}
    assert [message.kind for message in chat.transcript()].count("summary") == 1


def test_a_refused_call_frees_its_key_and_one_in_doubt_is_never_run_again(memory, monkeypatch):
    memory.conversation("a", profile())
    caller = Caller(memory)
    caller.post("branch/append", {"messages": [" "]}, "k", 422)
    caller.post("branch/append", {"messages": ["Hello"]}, "k")
    caller.start()

    def lost(*_, **__):
        raise StoreUnavailable("/secret/path is gone.")

    monkeypatch.setattr(Turn, "append", lost)
    assert "secret" not in caller.post("turn/append", {"messages": ["Again"]}, "doubt", 503).text
    monkeypatch.undo()
    monkeypatch.setattr(idempotency, "ABANDONED", -1)
    assert "never answered" in caller.post("turn/append", {"messages": ["Again"]}, "doubt", 409).text


def test_a_kept_answer_is_erased_with_its_message_but_outlasts_a_rebuild(database, store):
    chat, caller = store.conversation("a", profile()), Caller(store)
    [said] = caller.post("branch/append", {"messages": ["A secret"]}, "k").json()
    caller.post("rebuild")
    assert caller.post("branch/append", {"messages": ["A secret"]}, "k").json() == [said]
    assert caller.post("branch/redact", {"point": said["point"]}).json() == {"summaries": [], "repeats": []}
    caller.post("branch/append", {"messages": ["A secret"]}, "k", 410)
    assert database.sql("SELECT answer FROM {retries}") == [(b"",)]
    assert len(chat.transcript()) == 1


def test_users_json_keeps_its_order_and_big_integers_and_nan_is_refused(memory):
    value = f'{{"z":{2**80},"a":"\\u0000"}}'
    chat, caller = memory.conversation("a", profile()), Caller(memory)
    assert value in caller.post("branch/fork", content=f'{{"metadata":{value}}}').text
    for bad in ("NaN", "1e999", "[" * 200 + "]" * 200):
        assert "x" in caller.post("branch/append", content=f'{{"state":{{"x":{bad}}}}}', status=422).text
    caller.post("branch/append", content="[" * 100_000, status=400)
    assert chat.states() == {}


@pytest.mark.parametrize("id", ["a/b", "..", "%2F ?#&+=", "東京@7", "x" * 256])
def test_any_id_works_in_a_url(memory, id):
    memory.conversation(id, profile())
    caller = Caller(memory, branch=id)
    caller.start(input=["Hello"])
    sent = caller.post("turn/request")
    named = {"request": unquote(sent.headers["Turnstore-Request-Id"])}
    assert next(caller.workers).get("/v1/request/body", params=named).content == sent.content
