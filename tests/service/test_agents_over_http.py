"""A turn in two calls, and an agent's other needs."""

import time
from urllib.parse import unquote

import pytest

from support.agents import calling, exchange, profile, texts
from support.provider import Provider, Say
from support.serving import client_for


class Agent:
    def __init__(self, store):
        self.http, self.token = client_for(store), ""

    def post(self, path, body=None, key=None, **params):
        headers = {"Turnstore-Turn": self.token} | ({"Idempotency-Key": key} if key else {})
        response = self.http.post(f"/v1/{path}", params={"branch": "c", **params}, json=body, headers=headers)
        assert response.is_success, response.text
        self.token = response.headers.get("Turnstore-Turn", self.token)
        return response

    def get(self, path):
        return self.http.get(f"/v1/{path}", params={"branch": "c"})

    def answer(self, request, say):
        return self.post("turn/response", Provider().respond("anthropic", request.content, say=say), close=True).json()


@pytest.fixture
def chat(store):
    return store.conversation("c", profile())


def test_a_plain_turn_is_two_calls_and_each_can_be_repeated(store, chat):
    agent, body = Agent(store), {"input": ["Hi"], "context": ["It is noon."], "options": {"max_tokens": 9}, "key": "t"}
    request, again = (agent.post("turn/ask", body, key="k") for _ in range(2))
    assert (request.status_code, request.json()["max_tokens"], again.content) == (201, 9, request.content)
    assert b"noon" in request.content == store.replay(unquote(request.headers["Turnstore-Request-Id"])).body
    assert agent.answer(request, Say("Hello."))["done"]
    assert (chat.status, texts(chat.messages())) == ("idle", ["Hi", "Hello."])
    finished = agent.post("turn/ask", body)
    assert (finished.status_code, finished.json()["reply"]["text"], len(chat.requests())) == (200, "Hello.", 1)


def test_a_tool_loop_is_steered_measured_and_cleared(store, chat):
    agent = Agent(store)
    [call] = agent.answer(agent.post("turn/ask", {"input": ["Go."]}), calling())["open_calls"]
    assert agent.post("branch/enqueue", {"input": ["Hurry."]}).json() == agent.get("branch/queued").json() != []
    agent.post("turn/result", {"call_id": call["id"], "content": "word " * 500})
    agent.answer(agent.post("turn/request"), Say("Done."))
    before = int(agent.get("branch/payload").headers["Turnstore-Estimated-Tokens"])
    assert before == chat.payload().estimated_tokens
    assert len(agent.post("branch/clear-results", {"placeholder": "Cleared.", "keep": 0}).json()) == 1
    assert texts(chat.messages())[2:] == ["Cleared.", "Hurry.", "Done."]
    assert chat.payload().estimated_tokens < before - 400


def test_a_dead_holders_turn_is_taken_up(database, store, chat):
    turn = database.open(lease=0.05).branch("c").turn("Go.")
    [call] = exchange(turn, calling())[1].tool_calls
    turn.detach()
    while chat.status != "abandoned":
        time.sleep(0.01)
    assert Agent(store).post("turn/resume", {"abandoned": True}).json()["open_calls"][0]["id"] == call.id


def test_a_past_request_is_given_under_another_profile(store, chat):
    with chat.turn("Hi") as turn:
        request = turn.request(max_tokens=77)
    body = {"profile": {"wire": "anthropic", "model": "other"}, "options": {"profile": "not ours"}}
    tried = client_for(store).post("/v1/request/body", params={"request": request.id}, json=body).json()
    assert (tried["model"], tried["max_tokens"], tried["profile"]) == ("other", 77, "not ours")
