"""A recorded request's body under another profile."""

import json

import pytest

import turnstore
from support.agents import exchange, profile, talk
from support.provider import WIRES, refusal
from support.recorded import Program, user
from turnstore import Erased, InvalidInput, NotFound


def sent_with(store, wire="anthropic", **options):
    chat = store.conversation("c", profile(wire))
    talk(chat, "One")
    with chat.turn("Two", context="It is noon.") as turn:
        request = exchange(turn, **options)[0]
    talk(chat, "Three")
    return chat, request


@pytest.mark.parametrize("wire", WIRES)
def test_it_keeps_the_requests_history_and_context_on_any_wire_and_writes_nothing(store, wire):
    chat, request = sent_with(store)
    head, payload = chat.head, store.replay_as(request.id, profile(wire, "new"))
    assert refusal(wire, payload.body, model=payload.model) is None and chat.head == head
    assert all(text in payload.body for text in (b"the new agent", b"About One", b"noon"))
    assert b"Three" not in payload.body and b"support agent" not in payload.body


def test_the_requests_options_are_kept_and_the_profiles_params_are_not(memory):
    _, request = sent_with(memory, max_tokens=77, tool_choice={"type": "none"}, stream=True)
    new = profile(params={"max_tokens": 5, "top_k": 3})
    body = json.loads(memory.replay_as(request.id, new).body)
    assert [body[name] for name in ("max_tokens", "tool_choice", "stream", "top_k")] == [77, {"type": "none"}, True, 3]
    body = json.loads(memory.replay_as(request.id, new, max_tokens=None, tool_choice={"type": "auto"}).body)
    assert (body["max_tokens"], body["tool_choice"]) == (5, {"type": "auto"})


@pytest.mark.parametrize("wire", WIRES)
def test_under_its_own_profile_it_says_the_same(memory, wire):
    _, request = sent_with(memory, wire)
    again = memory.replay_as(request.id, profile(wire))
    assert turnstore.compare(request, again).extends and turnstore.compare(again, request).extends


def test_an_option_that_the_new_wire_lacks_is_named(memory):
    _, request = sent_with(memory, tool_choice={"type": "none"})
    with pytest.raises(InvalidInput, match="tool_choice=None"):
        memory.replay_as(request.id, profile("gemini"))
    assert b"tool_choice" not in memory.replay_as(request.id, profile("gemini"), tool_choice=None).body


def test_only_a_request_that_still_stands_is_tried(memory):
    chat, request = sent_with(memory)
    for id in ("c@1", "c@999", "c@0", "other@5", f"{chat.fork().id}@{request.point}"):
        with pytest.raises(NotFound):
            memory.replay_as(id, profile())
    chat.redact(chat.messages()[0].point)
    with pytest.raises(Erased):
        memory.replay_as(request.id, profile())
    memory.erase("c")
    with pytest.raises(Erased):
        memory.replay_as(request.id, profile())


def test_another_programs_request_is_tried_only_if_its_branch_had_its_messages(memory):
    Program(memory, "own").ask([user("One")])
    assert b"One" in memory.replay_as(memory.branch("own").requests()[0].id, profile("gemini")).body
    chat = memory.conversation("c", profile())
    chat.append("Trimmed away.")
    Program(chat, messages=False).ask([user("One")])
    with pytest.raises(InvalidInput, match="other messages"):
        memory.replay_as(chat.requests()[0].id, profile())
