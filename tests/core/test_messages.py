"""What goes in comes back, or is refused by name with nothing written."""

import json
from datetime import UTC, datetime

import pytest

import turnstore
from support import corpus
from support.agents import calling, exchange, history, profile, talk, texts
from support.provider import WIRES, Provider, Say, refusal
from turnstore import Annotated, InvalidInput, Profile, Usage, compare

every_wire = pytest.mark.parametrize("wire", WIRES)


def compact_json(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def call(id):
    function = {"name": "lookup", "arguments": "{}"}
    return {"role": "assistant", "tool_calls": [{"id": id, "type": "function", "function": function}]}


def result(id):
    return {"role": "tool", "tool_call_id": id, "content": f"Result of {id}"}


def test_every_real_trajectory_comes_back_and_forks_at_every_message(memory):
    for trajectory in corpus.trajectories():
        messages = trajectory["messages"]
        chat = memory.conversation(None, Profile(wire="openai-chat", model="gpt-4o"))
        stored = chat.append(*messages)
        assert compact_json([message.data for message in chat.messages()]) == compact_json(messages)
        assert compact_json(history(chat.payload())) == compact_json(messages)
        for message in stored:
            fork = chat.fork(message.point, boundary="Aside").payload()
            assert compare(chat.payload(message.point), fork).extends
            assert refusal("openai-chat", fork.body) is None


def test_key_order_unknown_fields_nul_and_big_integers_survive_a_reload(database):
    message = {"content": [{"zebra": 2**80, "a": "x\0y", "type": "future_block"}], "role": "user", "_type_": 1.5}
    database.open().conversation("c", profile(), metadata={"n": "\0", "big": -(2**70)}).append(message)
    chat = database.open().branch("c")
    assert compact_json(message).encode() in chat.payload().body
    assert compact_json(chat.messages()[0].data) == compact_json(message)
    assert chat.metadata == {"n": "\0", "big": -(2**70)}


@every_wire
def test_a_lone_surrogate_is_replaced_and_the_message_says_so(memory, wire):
    chat = memory.conversation("c", profile(wire))
    with chat.turn("Cut \ud83d") as turn:
        _, reply = exchange(turn, calling())
        turn.tool_result(reply.tool_calls[0].id, "Also \udc00")
        response = Provider().respond(wire, turn.request().body, model=turn.model, say=Say("HALF"))
        turn.record(json.dumps(response).replace("HALF", "Half \\ud83d").encode())
    assert [(m.text, m.repaired) for m in chat.messages()] == [
        ("Cut \ufffd", True),
        ("", False),
        ("Also \ufffd", True),
        ("Half \ufffd", True),
    ]
    talk(chat, "Next")


def nested(levels):
    value = []
    for _ in range(levels):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (float("nan"), r"message\.score is nan"),
        ({"deep": [float("inf")]}, r"message\.score\.deep\[0\] is inf"),
        (nested(130), "128 levels"),
        (nested(5000), "128 levels"),
        ({1: "x"}, "not a string"),
        ({1, 2}, "of type set"),
        (datetime(2026, 1, 1), "of type datetime"),
        ("x" * (64 * 1024 * 1024), "64 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_value_that_json_cannot_hold_is_refused_by_name(memory, value, complaint):
    chat = memory.conversation("c", profile())
    head = chat.head
    for write in (chat.append, chat.turn):
        with pytest.raises(InvalidInput, match=complaint):
            write("Fine", {"role": "user", "content": "x", "score": value})
    assert chat.head == head


@pytest.mark.parametrize(
    "input", ["", " \n", {"role": "user", "content": ""}, 7, None, b"bytes", {}, {"role": "robot", "content": "x"}]
)
def test_what_is_not_a_message_is_refused(memory, input):
    with pytest.raises(InvalidInput):
        memory.conversation("c", profile()).turn(input)


@pytest.mark.parametrize("id", ["", "x" * 257, "a\0b", "a\nb", "\ud83d", 7])
def test_a_bad_id_is_refused(memory, id):
    with pytest.raises(InvalidInput, match="id"):
        memory.conversation(id, profile())


def test_any_printable_id_works(store):
    id = "a/b@3 %s :x {y} ' 注文 " + "x" * 200
    request = talk(store.conversation(id, profile()), "Hello")
    assert store.replay(request.id).body == request.body


@pytest.mark.parametrize(
    "fields",
    [
        {"wire": "telegraph"},
        {"model": ""},
        {"tools": "lookup"},
        {"system": 7},
        {"params": {"temperature": float("nan")}},
        {"params": {"messages": []}},
        {"params": {"extra_headers": {"x-api-key": "secret"}}},
    ],
)
def test_a_bad_profile_is_refused_where_it_is_made(fields):
    with pytest.raises(InvalidInput):
        Profile(**{"wire": "anthropic", "model": "claude", **fields})


def test_changing_what_was_passed_or_read_changes_nothing_stored(memory):
    params, message = {"max_tokens": 5}, {"role": "user", "content": "Hello"}
    agent = profile(params=params)
    params["max_tokens"] = 6
    chat = memory.conversation("c", agent)
    chat.append(message)[0].data["content"] = message["content"] = "Changed"
    assert b'"max_tokens":5' in chat.payload().body and texts(chat.messages()) == ["Hello"]


@every_wire
def test_the_history_comes_after_all_that_is_cached(memory, wire):
    keys = list(json.loads(talk(memory.conversation("c", profile(wire)), "Hello").body))
    position = next(keys.index(key) for key in ("messages", "input", "contents") if key in keys)
    assert not {"model", "tools", "toolConfig", "system", "systemInstruction"} & set(keys[position:])


def test_an_option_replaces_the_param_of_its_name_for_one_request(memory):
    chat = memory.conversation("c", profile(params={"max_tokens": 10, "tool_choice": {"type": "auto"}}))
    with chat.turn("Hello") as turn:
        plain, longer, forced = turn.request(), turn.request(max_tokens=99), turn.request(tool_choice={"type": "any"})
        assert turn.request().body == plain.body
    assert longer.body == plain.body.replace(b'"max_tokens":10', b'"max_tokens":99')
    assert forced.body == plain.body.replace(b'"auto"', b'"any"')
    assert compare(plain, longer).extends and compare(plain, forced).cause == "tool_choice"
    assert [request.body for request in chat.requests()] == [plain.body, longer.body, forced.body, plain.body]


@every_wire
@pytest.mark.plain
def test_the_whole_response_can_be_read_back_and_its_text_is_stored_once(memory, wire):
    chat, text = memory.conversation("c", profile(wire)), "A distinctive answer, long enough to be worth sharing."
    with chat.turn("Hello") as turn:
        request = turn.request()
        response = Provider().respond(wire, request.body, model=request.model, say=Say(text, thinking="Hm."))
        reply = turn.record(response)
    replayed = memory.replay(request.id)
    assert compact_json(replayed.response) == compact_json(response)
    assert (replayed.outcome, replayed.reply, replayed.usage) == ("answered", reply, reply.usage)
    rows = memory._context.database.query("SELECT state FROM {events}", {})
    assert sum(state.count(text.encode()) for (state,) in rows) == 1


def test_a_result_needs_an_open_call_and_a_call_needs_its_result(memory):
    chat = memory.conversation("c", profile("openai-chat"))
    with pytest.raises(InvalidInput, match="No tool call 'b' is open"):
        chat.append("Hello", call("a"), result("b"))
    with pytest.raises(InvalidInput, match="still open: 'a'"):
        chat.append("Hello", call("a"), "Never mind")
    assert chat.messages() == []


def test_a_repair_closes_unanswered_calls_and_keeps_orphans_out_of_requests(memory):
    chat = memory.conversation("c", profile("openai-chat"))
    chat.append("Hello", call("a"), result("b"), "Never mind", repair=True)
    assert [message.kind for message in chat.transcript()] == ["message", "message", "orphan", "notice", "message"]
    assert b"Result of b" not in talk(chat, "Next").body


@pytest.mark.parametrize("wire", [wire for wire in WIRES if wire != "openai-chat"])
def test_call_ids_that_are_odd_or_reused_map_without_collision(memory, wire):
    ids = ["fine_id", "a|b", "x" * 90, "fine_id", "a|b"]
    chat = memory.conversation("c", profile("openai-chat"))
    chat.append("Hello", *(message for id in ids for message in (call(id), result(id))))
    request = talk(chat, "Next", profile=profile(wire))
    assert request.body.count(b'"fine_id"') == 2
    assert compare(request, talk(chat, "Again", profile=profile(wire))).extends


@every_wire
def test_an_empty_reply_after_a_tool_is_recorded_and_never_sent(memory, wire):
    chat = memory.conversation("c", profile(wire))
    with chat.turn("Hello") as turn:
        turn.tool_result(exchange(turn, calling())[1].tool_calls[0].id, "")
        assert exchange(turn, Say(""))[1].text == "" and turn.done
    talk(chat, "Anyone there?")


def test_thinking_without_a_signature_is_kept_and_never_sent(memory):
    reply = {
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "Unsigned"}, {"type": "text", "text": "Hi"}],
    }
    chat = memory.conversation("c", profile())
    chat.append("Hello", reply)
    assert b"Unsigned" not in talk(chat, "Next").body and chat.messages()[1].data == reply


def test_the_users_own_markers_never_exceed_the_limit(memory):
    chat = memory.conversation("c", profile())
    block = {"type": "text", "text": "Hello", "cache_control": {"type": "ephemeral"}}
    requests = [talk(chat, {"role": "user", "content": [block]}, Say("Hi")) for _ in range(7)]
    assert requests[-1].body.count(b"cache_control") == 4


def test_a_stored_rendition_outlives_a_change_to_the_translator(new_database, monkeypatch):
    from turnstore_projections.payloads import render

    database = new_database("sqlite")
    chat = database.open().conversation("c", profile("openai-chat"))
    talk(chat, "One")
    first = talk(chat, "Two", profile=profile())
    monkeypatch.setattr(render, "render", lambda *_: pytest.fail("it was rendered again"))
    store = database.open()
    assert store.replay(first.id).body == first.body
    assert compare(first, talk(store.branch("c"), "Three", profile=profile())).extends


def test_an_annotated_message_keeps_what_is_known_of_it(memory):
    time, usage = datetime(2024, 5, 1, 12, 0, 0, 7, UTC), Usage(1, 2, 3, 4)
    note = Annotated({"role": "assistant", "content": "Hi"}, time=time, agent="old", usage=usage, extra={"id": 2**70})
    chat = memory.conversation("c", profile())
    chat.append("Hello", note)
    message = chat.transcript()[1]
    assert (message.time, message.agent, message.usage, message.extra) == (time, "old", usage, {"id": 2**70})


def test_state_travels_with_the_branch(store):
    chat = store.conversation("c", profile())
    chat.append("Hello", state={"plan": [1], "mood": "fine"})
    to, side = chat.head, chat.fork()
    chat.append(state={"plan": [1, 2], "mood": None})
    assert (chat.state("plan"), chat.state("mood"), chat.state_names()) == ([1, 2], None, ["plan"])
    assert side.state("plan") == chat.state("plan", at=to) == [1]
    with pytest.raises(turnstore.Conflict, match=f"not {to}"):
        chat.append(state={"plan": []}, expect=to)
    chat.rewind(to)
    assert chat.state("mood") == "fine"


@pytest.mark.parametrize("wire", ["bedrock-converse", "anthropic"])
def test_the_same_document_can_be_sent_to_bedrock_twice(memory, wire):
    chat, document = memory.conversation("c", profile(wire)), turnstore.Document(b"%PDF-1.7", name="report")
    chat.append("Read this", document)
    chat.append("Read this", document)
    first, second = (talk(chat, text, profile=profile("bedrock-converse")) for text in ("One", "Two"))
    assert compare(first, second).extends and memory.replay(second.id).body == second.body


def test_a_paused_reply_is_sent_back_to_be_finished_and_left_out_if_it_never_is(memory):
    chat = memory.conversation("c", profile())
    with chat.turn("Search for it") as turn:
        exchange(turn, Say("Searching", stop="pause_turn"))
        assert not turn.done and history(turn.request())[-1]["role"] == "assistant"
    assert b"Searching" not in talk(chat, "Never mind").body
    assert "Searching" in texts(chat.transcript())


def test_a_response_never_enters_the_history_as_the_answer_to_another_request(memory):
    chat = memory.conversation("c", profile())
    with chat.turn("Hello") as turn:
        first, second = turn.request(), turn.request(max_tokens=5)
        with pytest.raises(turnstore.Conflict, match="moved on"):
            turn.record_decoded(Provider().respond("anthropic", first.body, say=Say("To the first")), True, first)
        turn.record(Provider().respond("anthropic", second.body, say=Say("To the second")))
    assert [request.outcome for request in chat.requests()] == ["late", "answered"]
    assert texts(chat.messages()) == ["Hello", "To the second"]


def test_a_whole_response_passed_as_a_message_is_sent_as_its_message_alone(memory):
    chat = memory.conversation("c", profile())
    response = Provider().respond("anthropic", talk(chat, "One").body, say=Say("Again"))
    _, stored = chat.append("Two", response)
    assert history(talk(chat, "Three"))[3] == {"role": "assistant", "content": response["content"]}
    assert chat.message(stored.point).data == response


def test_an_option_takes_tools_as_a_profile_does(memory):
    with memory.conversation("c", profile()).turn("Hello") as turn:
        body = json.loads(turn.request(tools=[turnstore.Tool("other")]).body)
    assert [tool["name"] for tool in body["tools"]] == ["other"]


def test_passing_an_object_for_its_point_or_id_names_the_remedy(memory):
    chat = memory.conversation("c", profile())
    request, message = talk(chat, "Hello"), chat.messages()[0]
    for call in (chat.fork, chat.rewind, chat.exclude, chat.redact, chat.message):
        with pytest.raises(InvalidInput, match="its `point`"):
            call(message)
    for call in (memory.replay, memory.verify):
        with pytest.raises(InvalidInput, match="its `id`"):
            call(request)


@pytest.mark.parametrize("wire", ["openai-chat", "openai-responses"])
def test_an_appended_reply_loses_the_fields_that_are_refused_on_echo_only_when_sent(memory, wire):
    chat = memory.conversation("c", profile(wire))
    response = Provider().respond(wire, talk(chat, "One").body, say=Say("Again", thinking="Hm."))
    items = response["output"] if "output" in response else [response["choices"][0]["message"]]
    items[0] |= {"status": "completed"} if "output" in response else {"annotations": []}
    assert chat.append("Two", *items)[1].items == items
    assert b"Again" in talk(chat, "Three").body
