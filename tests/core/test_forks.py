import json
from dataclasses import replace

import pytest

import turnstore
from support.agents import calling, exchange, history, profile, talk, texts
from support.provider import OTHER_MODELS, WIRES, Provider, Say, Server, refusal
from turnstore import compare
from turnstore_projections.payloads import render

BOUNDARY = "The history above is for reference only."
every_wire = pytest.mark.parametrize("wire", WIRES)


@pytest.fixture(scope="module")
def server():
    with Server() as server:
        yield server


def captured(server, branch, text):
    """Takes a turn over HTTP, and returns the body that the provider received."""
    import httpx

    with branch.turn(text) as turn:
        request = turn.request()
        prefix = "" if request.path.startswith("/v1") else "/v1"
        response = httpx.post(server.url + prefix + request.path, content=request.body, headers={"x-api-key": "key"})
        turn.record(response.raise_for_status().content)
    return server.provider.received[-1].body


@pytest.mark.parametrize(
    ("wire", "key"), [("anthropic", "messages"), ("openai-chat", "messages"), ("openai-responses", "input")]
)
def test_the_provider_receives_a_fork_that_extends_its_parent(memory, server, wire, key):
    chat = memory.conversation("ticket", profile(wire))
    captured(server, chat, "Hello")
    parent = captured(server, chat, "Where is my order?")
    side = chat.fork(boundary=BOUNDARY)
    first, second = captured(server, side, "Why was it late?"), captured(server, side, "And then?")

    # All but the closing bytes of the parent's request open the fork's: tools, system, settings, key and history.
    history_ends = parent.rindex(b"]")
    assert first[:history_ends] == parent[:history_ends]
    assert first[history_ends : history_ends + 1] == b","
    before, after, later = (json.loads(body) for body in (parent, first, second))
    assert {k: v for k, v in before.items() if k != key} == {k: v for k, v in after.items() if k != key}
    assert before["tools"]
    assert ("prompt_cache_key" if wire.startswith("openai") else "cache_control") in after

    reply, boundary, question = after[key][len(before[key]) :]
    assert (reply["role"], boundary["role"], question["role"]) == ("assistant", "user", "user")
    assert BOUNDARY in json.dumps(boundary)
    assert first.count(BOUNDARY.encode()) == second.count(BOUNDARY.encode()) == 1
    assert later[key][: len(after[key])] == after[key]
    assert [(m.kind, m.notice) for m in side.transcript() if m.text == BOUNDARY] == [("boundary", True)]


def test_the_cache_key_follows_the_conversation_and_the_tenant(memory):
    def key(branch):
        return json.loads(branch.payload().body)["prompt_cache_key"]

    agent = profile("openai-responses")
    chat = memory.conversation("a", agent)
    assert key(chat) == key(chat.fork().fork())
    assert key(chat) != key(memory.conversation("b", agent)) != key(memory.conversation("c", chat.profile)) != key(chat)
    assert key(chat) != key(memory.tenant("other").conversation("a", agent))
    assert key(memory.conversation("d", replace(agent, params={"prompt_cache_key": "mine"}))) == "mine"
    assert b"prompt_cache_key" not in memory.conversation("e", replace(agent, cache=False)).payload().body


@every_wire
@pytest.mark.parametrize(
    ("change", "cause"),
    [({"system": "You are a fork."}, "system"), ({"tools": []}, "tools"), ({"account": "b"}, "account")],
)
def test_a_fork_that_would_lose_the_cache_is_refused_unless_it_says_so(memory, wire, change, cause):
    chat = memory.conversation("ticket", profile(wire))
    talk(chat, "Hello")
    other, side = profile(wire, **change), chat.fork()
    with pytest.raises(turnstore.PrefixBroken, match=cause), side.turn("Hi", profile=other) as turn:
        turn.request()
    with pytest.raises(turnstore.PrefixBroken, match=cause), memory.branch(side.id, other).turn() as turn:
        turn.request()
    assert not side.requests()
    assert compare(chat.payload(), talk(side, "Hi again")).extends
    assert talk(chat.fork(profile=other), "Hi", account=other.account).id


def test_the_guard_catches_history_bytes_that_drift(new_database, monkeypatch):
    database = new_database("sqlite")
    chat = database.open().conversation("ticket", profile())
    talk(chat, "Hello")
    side = chat.fork()
    append = render._Renderer._append
    monkeypatch.setattr(render._Renderer, "_append", lambda self, item, data: append(self, item, b" " + data))
    with pytest.raises(turnstore.PrefixBroken, match="messages"), database.open().branch(side.id).turn("Hi") as turn:
        turn.request()


@pytest.mark.parametrize("cause", ["compaction", "exclusion", "rewind", "option"])
def test_a_recorded_cause_explains_a_break(memory, cause):
    chat = memory.conversation("ticket", profile())
    talk(chat, "One")
    parent = talk(chat, "Two")
    side, points = chat.fork(), [message.point for message in chat.messages()]
    {
        "compaction": lambda: side.compact("Summary"),
        "exclusion": lambda: side.exclude(points[1]),
        "rewind": lambda: side.rewind(points[1]),
        "option": lambda: None,
    }[cause]()
    with side.turn("Three") as turn:
        request, _ = exchange(turn, **({"tool_choice": {"type": "none"}} if cause == "option" else {}))
    assert not compare(parent, request).extends


@every_wire
def test_calls_open_at_the_fork_are_closed_in_the_child_only(memory, wire):
    chat = memory.conversation("ticket", profile(wire))
    with chat.turn("Look both up") as turn:
        first, second = exchange(turn, calling(2))[1].tool_calls
        side = chat.fork(results={second.id: "given to the fork"}, boundary=BOUNDARY)
        turn.tool_result(first.id, "real one")
        turn.tool_result(second.id, "real two")
        exchange(turn)
    body = talk(side, "Go on").body
    assert b"given to the fork" in body and b"branched from" in body and b"real" not in body
    assert b"branched from" not in chat.payload().body
    with pytest.raises(turnstore.InvalidInput, match="nope"):
        chat.fork(results={"nope": "x"})


def test_editing_and_regenerating(store):
    chat = store.conversation("ticket", profile())
    talk(chat, "One")
    original = talk(chat, "Two")
    question = chat.messages()[2]
    edited = chat.fork(before=question.point)
    talk(edited, "Deux")
    assert texts(edited.messages()) == ["One", "About One", "Deux", "About Deux"]
    with chat.fork(at=question.point).turn() as turn:
        assert exchange(turn)[0].body == original.body


def test_a_fork_is_one_event_and_never_sees_its_parents_future(store):
    chat = store.conversation("ticket", profile())
    talk(chat, "One")
    side = chat.fork(id="side", metadata={"why": "a\0b"})
    before = side.payload().body
    talk(chat, "Two")
    chat.compact("Summary")
    assert [(event.point, event.topic) for event in side.events()] == [(side.forked_at + 1, "forked")]
    assert (side.payload().body, side.requests(), side.metadata) == (before, [], {"why": "a\0b"})
    assert [request.branch for request in side.requests(inherited=True)] == ["ticket"]
    with pytest.raises(turnstore.Conflict, match="taken"):
        chat.fork(id="side")


def test_the_tree_hangs_each_fork_on_the_branch_that_wrote_its_point(store):
    chat = store.conversation("root", profile())
    talk(chat, "One")
    child = chat.fork(id="child")
    talk(child, "Two")
    child.fork(id="grandchild")
    child.fork(id="sibling", at=chat.messages()[0].point)
    assert [(node.id, node.parent) for node in child.tree()] == [
        ("root", None),
        ("sibling", "root"),
        ("child", "root"),
        ("grandchild", "child"),
    ]


def test_a_fork_two_thousand_deep_loads(new_database):
    database = new_database("sqlite")
    branch = database.open().conversation("root", profile("openai-chat"))
    for depth in range(2000):
        branch = branch.fork(boundary=f"Level {depth}")
    assert texts(database.open().branch(branch.id).messages()) == [f"Level {depth}" for depth in range(2000)]
    assert len(list(branch.tree())) == 2001


def test_a_point_that_the_wire_cannot_continue_from_is_refused_with_the_nearest(memory):
    chat = memory.conversation("ticket", profile())
    question, _ = chat.append("Hello", {"role": "system", "content": "Be brief."})
    with pytest.raises(turnstore.InvalidInput, match=f"nearest .* is {question.point}"):
        chat.fork(boundary=BOUNDARY)
    with pytest.raises(turnstore.InvalidInput, match="nearest is 2"):
        chat.fork(at=0)
    with pytest.raises(turnstore.NotFound, match="no point 99"):
        chat.fork(at=99)


@every_wire
def test_signed_reasoning_goes_only_to_the_same_account_and_model(memory, wire):
    chat = memory.conversation("ticket", profile(wire))
    talk(chat, "Hello", Say("Hi", thinking="A private thought."))
    reply = chat.messages()[-1]
    same = talk(chat.fork(boundary=BOUNDARY), "Again")
    assert all(item in history(same) for item in reply.items) and not same.omitted
    for other in (profile(wire, account="other"), profile(wire, model=OTHER_MODELS[wire])):
        request = talk(chat.fork(profile=other), "Again", account=other.account)
        assert b"private thought" not in request.body and b"Hi" in request.body
        assert request.omitted == memory.replay(request.id).omitted == ((reply.point, "reasoning"),)
    assert "private thought" in json.dumps(chat.requests()[0].response)


@every_wire
def test_a_fork_reads_its_parents_cache(memory, wire):
    provider, chat = Provider(), memory.conversation("ticket", profile(wire))
    with chat.turn("A long question. " * 500) as turn:
        exchange(turn, provider=provider)
    side = chat.fork(boundary=BOUNDARY)
    side.append(*(f"Note {n}" for n in range(30)))  # past any lookback
    with side.turn("Why?") as turn:
        request, reply = exchange(turn, provider=provider)
    assert reply.usage.cache_read > 2000
    assert refusal(wire, memory.replay(request.id).body, model=request.model) is None
    assert side.payload(at=request.point).body == request.body


@pytest.mark.parametrize("erasure", ["redact", "erase"])
def test_an_erasure_that_lands_between_a_forks_read_and_its_write_wins(database, monkeypatch, erasure):
    store, eraser = database.open(), database.open()
    chat = store.conversation("ticket", profile())
    talk(chat, "The secret")
    point, start = chat.messages()[0].point, store._context.log.start

    def erase_first(*arguments):
        monkeypatch.setattr(store._context.log, "start", start)
        eraser.branch("ticket").redact(point) if erasure == "redact" else eraser.erase("ticket")
        assert not start(*arguments)
        return False

    monkeypatch.setattr(store._context.log, "start", erase_first)
    if erasure == "redact":
        assert b'"The secret"' not in talk(chat.fork(id="side"), "Next").body
    else:
        with pytest.raises(turnstore.Erased):
            chat.fork(id="side")
        assert store.status("side") is None
    assert store.verify().ok


def test_a_redaction_after_the_fork_point_explains_reasoning_that_is_no_longer_sent(memory):
    chat = memory.conversation("ticket", profile())
    [secret] = chat.append("The secret")
    chat.compact("Summary")
    content = [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, {"type": "text", "text": "Hi"}]
    chat.append({"role": "assistant", "content": content})
    assert b"Hm." in talk(chat, "One").body
    at = chat.head
    chat.redact(secret.point)
    assert b"Hm." not in talk(chat.fork(at), "Two").body


def test_what_a_fork_excludes_its_parent_still_sends(store):
    chat = store.conversation("chat", profile())
    with chat.turn("Look it up") as turn:
        result = turn.tool_result(exchange(turn, calling())[1].tool_calls[0].id, "Found")
        exchange(turn)
    fork = chat.fork()  # It starts from a copy of its parent's cached fold.
    fork.exclude(result.point)
    assert b"Found" not in talk(fork, "Well?").body
    assert "Found" in texts(chat.messages())
    assert b"Found" in talk(chat, "Well?", profile=profile("openai-chat")).body
