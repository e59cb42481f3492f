"""What the recorder makes of the things that programs do to a history."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given, settings, strategies as st

import turnstore
from support.agents import exchange, profile, texts
from support.provider import Provider, Say, refusal
from support.recorded import (
    MARKER,
    Program,
    assistant,
    compact,
    copies,
    marked,
    replayed,
    respond_with,
    stored_bytes,
    user,
)

TOOLS = [{"name": "lookup", "input_schema": {"type": "object"}}]


def converse(program, *questions, history=(), **fields):
    history = list(history)
    for question in questions:
        history.append(user(question))
        history.append(program.ask(history, Say(f"About {question}"), **fields))
    return history


@pytest.mark.plain
def test_each_message_is_stored_once_even_across_processes(database):
    history = converse(Program(database.open(), "chat"), "the first question, at some length")
    history = converse(Program(store := database.open(), "chat"), "yes", "yes", history=history)
    assert copies(store, '"the first question') == copies(store, "About the first question, at some length") == 1
    assert texts(store.conversation("chat").messages())[2:] == ["yes", "About yes"] * 2


@pytest.mark.plain
def test_a_request_sent_again_replaces_the_reply_that_the_model_sees(memory):
    program = Program(memory, "chat")
    program.ask([user("Hello")], Say(calls=[("lookup", {})]), tools=TOOLS)
    program.ask([user("Hello")], Say("Second try."), tools=TOOLS)
    chat = memory.conversation("chat")
    assert texts(chat.messages()) == ["Hello", "Second try."]
    assert (len(chat.requests()), chat.ledger().breaks, copies(memory, '"Hello"')) == (2, [], 1)


@pytest.mark.plain
def test_a_request_that_leaves_the_history_is_a_fork_and_each_line_finds_its_own(database):
    program = Program(store := database.open(), "chat")
    shared = converse(program, "shared")
    main, side = converse(program, "main 1", history=shared), converse(program, "side 1", history=shared)
    main = converse(program, "main 2", history=main)
    side = converse(Program(database.open(), "chat"), "side 2", history=side)
    converse(program, "main 3", history=main)
    chat = store.conversation("chat")
    assert [node.id for node in chat.tree()] == ["chat", "chat~1"]
    assert texts(chat.transcript())[::2] == ["shared", "main 1", "main 2", "main 3"]
    assert texts(store.branch("chat~1").transcript())[::2] == ["shared", "side 1", "side 2"]
    assert (copies(store, '"shared"'), chat.ledger(forks=True).breaks) == (1, [])
    assert store.verify().ok


def test_questions_asked_at_once_of_one_history_each_get_a_branch(database):
    shared = converse(Program(store := database.open(), "chat"), "shared")
    programs = {name: Program(database.open(), "chat") for name in "abcd"}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: converse(programs[name], name, f"{name} again", history=shared), programs))
    lines = [texts(store.branch(node.id).messages())[::2] for node in store.conversation("chat").tree()]
    assert sorted(lines) == [["shared", name, f"{name} again"] for name in "abcd"]


def test_an_unrelated_call_stays_out_of_the_conversation_and_breaks_nothing(memory):
    program = Program(memory, "chat", strict=True)
    history = converse(program, "one")
    program.ask([user("Give this a title")], system="You write titles.")
    program.post(b"not JSON", status=400)
    converse(program, "two", history=history)
    chat = memory.conversation("chat")
    assert texts(chat.transcript())[::2] == ["one", "two"]
    assert replayed(memory, chat) == program.sent


@pytest.mark.parametrize("explicit", [True, False])
@pytest.mark.plain
def test_a_fork_notice_in_the_system_prompt_is_caught(store, explicit):
    program, rules = Program(store, "chat"), "Follow the rules. " * 300
    history = converse(program, "one", "two", system=rules, **MARKER)
    chat = store.conversation("chat")
    if not explicit:
        converse(program, "three", history=history, system=rules, **MARKER)
    with turnstore.recording_to(chat.fork() if explicit else None):
        converse(program, "aside", history=history, system=f"{rules}This is a fork.", **MARKER)
    entry = chat.ledger(forks=True)[-1]
    assert (entry.status, entry.broke.cause, entry.broke.deliberate) == ("avoidable miss", "system", False)
    assert entry.branch != "chat"
    assert entry.broke.later.endswith('the rules. This is a fork."')
    assert entry.wasted > 0
    assert copies(store, '"two"') == 1


def test_named_agents_swap_on_purpose_under_strict(memory):
    program, history = Program(memory, "chat", strict=True), []
    for name in ("a", "b", "a", "b"):
        with turnstore.recording_to(agent=name):
            history = converse(program, f"for {name}", history=history, system=f"You are {name}.", **MARKER)
    ledger = memory.conversation("chat").ledger()
    assert [found.cause for found in ledger.breaks] == ["agent_swap"] * 3
    assert (ledger[2].status, ledger[2].extends) == ("hit", ledger[0].request)


def test_a_sliding_window_is_an_accidental_break_and_the_transcript_stays_whole(memory):
    program, history = Program(memory, "chat"), []
    for number in range(5):
        history = converse(program, f"question {number}", history=history[-4:])
    chat = memory.conversation("chat")
    assert (len(chat.transcript()), texts(chat.messages())[0]) == (10, "question 2")
    assert [(found.cause, found.deliberate) for found in chat.ledger().breaks] == [("message", False)] * 2
    with turnstore.recording_to(strict=True), pytest.raises(turnstore.PrefixBroken, match="question 2"):
        converse(program, "question 5", history=history[-4:])


def test_a_loop_that_polls_keeps_its_place_in_a_window_after_a_restart(memory):
    program, history = Program(memory, "chat"), [user("Is it ready?")]
    for number in range(8):
        memory._context.journal.cache.clear()
        call = program.ask(history[:1] + history[1:][-4:], Say(calls=[("lookup", {}, f"t{number}")]), tools=TOOLS)
        history += [call, user([{"type": "tool_result", "tool_use_id": f"t{number}", "content": "Not yet."}])]
    chat = memory.conversation("chat")
    assert [call.id for message in chat.messages() for call in message.tool_calls] == ["t5", "t6", "t7"]
    assert (len(chat.transcript()), len(list(chat.tree()))) == (16, 1)


def test_a_summary_in_place_of_the_start_is_a_compaction(memory):
    program = Program(memory, "chat", strict=True)
    history = converse(program, "one", "two", "three")
    converse(program, "four", history=[user("So far we have counted."), *history[-2:]])
    chat = memory.conversation("chat")
    assert [message.kind for message in chat.messages()] == ["summary"] + ["message"] * 4
    assert [found.cause for found in chat.ledger().breaks] == ["compaction"]


def with_markers(history, number):
    return [*history[:-3], *map(marked, history[-3:])]


HABITS = {
    "grows": lambda history, number: history,
    "window": lambda history, number: history[-21:],
    "first and last": lambda history, number: history[:1] + history[1:][-20:],
    "moves markers": with_markers,
    "stamps the first": lambda history, number: [user(f"{number}:00. {history[0]['content']}"), *history[1:]],
    "adds context": lambda history, number: [*history[:-1], user(f"Context {number}. {history[-1]['content']}")],
    "trails a reminder": lambda history, number: [*history, user("Remember the rules.")],
    "trims old replies": lambda history, number: [
        assistant(message["content"][0]["text"][:70]) if index % 2 and index < len(history) - 6 else message
        for index, message in enumerate(history)
    ],
}


@pytest.mark.parametrize("messages", [True, False])
@pytest.mark.parametrize("habit", [*HABITS, "changes the system prompt"])
def test_storage_is_linear_whatever_a_program_does_to_its_history(memory, habit, messages):
    program, history, sizes = Program(memory, "chat", messages=messages), [], []
    for number in range(60):
        history.append(user(f"Question {number}: " + f"q{number} " * 60))
        reply = assistant([{"type": "text", "text": f"Answer {number}: " + f"a{number} " * 60}])
        system = "Be brief." if habit in HABITS else f"It is {number}:00."
        body = {"model": "m", "messages": HABITS.get(habit, HABITS["grows"])(history, number), "system": system}
        program.post(json.dumps(body).encode(), {"type": "message", **reply})
        history.append(reply)
        sizes.append(stored_bytes(memory))
    chat = memory.conversation("chat")
    assert sizes[59] - sizes[39] < 1.1 * (sizes[39] - sizes[19])
    assert [request.body for request in chat.requests()] == program.sent
    shown = [text for text in texts(chat.transcript()) if "Remember" not in text]
    assert len(shown) == (120 if messages else 0)
    if habit in ("grows", "moves markers"):
        assert chat.ledger().breaks == []


@pytest.mark.plain
def test_a_marker_that_moves_stores_no_second_copy(memory):
    program, history = Program(memory, "chat"), []
    for text in ("first question", "second", "third"):
        history.append(user([{"type": "text", "text": text}]))
        history.append(program.ask([*history[:-1], marked(history[-1])]))
    assert copies(memory, "first question") == 1
    assert [entry.status for entry in memory.conversation("chat").ledger()] == ["first write", "hit", "hit"]


def test_a_provider_that_holds_the_history_gets_one_transcript(memory):
    program, previous = Program(memory, "chat", wire="openai-responses", strict=True), {}
    for text in ("yes", "yes", 'a "quote"'):
        body = {"model": "gpt-5.6", "input": text}
        program.post(body | previous, Provider().respond("openai-responses", body))
        previous = {"previous_response_id": f"resp_{len(program.sent)}"}
    chat = memory.conversation("chat")
    assert texts(chat.transcript())[::2] == ["yes", "yes", 'a "quote"']
    assert (replayed(memory, chat), chat.ledger().breaks) == (program.sent, [])


def test_a_recorded_conversation_can_be_carried_on_with_turns_and_recorded_again(memory):
    program = Program(memory, "chat")
    history = converse(program, "one", stream=False, tools=TOOLS)
    with memory.conversation("chat").turn("two") as turn:
        request, reply = exchange(turn, Say(calls=[("lookup", {})], thinking="Hm."))
        turn.tool_result(reply.tool_calls[0].id, "found")
        request, reply = exchange(turn)
    assert turnstore.compare(program.sent[0], request)
    history = [*json.loads(request.body)["messages"], reply.data]
    converse(program, "three", history=history, tools=TOOLS)
    assert len(memory.conversation("chat").transcript()) == 8
    assert memory.conversation("chat").ledger().breaks == []


def test_a_turn_keeps_caching_a_history_that_the_program_marked(memory):
    program, history = Program(memory, "chat"), [user("A long story. " * 2000)]
    program.ask([marked(history[0])])
    with memory.conversation("chat").turn("And then?") as turn:
        exchange(turn, provider=program.provider)
    assert [entry.status for entry in memory.conversation("chat").ledger()] == ["first write", "hit"]


def test_a_credential_that_a_response_echoes_is_not_stored(memory):
    tools = [{"type": "mcp", "server_label": "shop", "authorization": "hush-token"}]
    reply = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Hi."}]}
    response = {"object": "response", "status": "completed", "output": [reply], "tools": tools}
    Program(memory, "chat", wire="openai-responses").post({"model": "m", "input": "Hello", "tools": tools}, response)
    assert texts(memory.conversation("chat").transcript()) == ["Hello", "Hi."]
    assert copies(memory, "hush-token") == 0


@pytest.mark.parametrize(
    ("later", "causes"),
    [
        (["a b c+sum-up", "a SUMMARY e f g"], [("rewind", True), ("compaction", True)]),
        (["SUMMARY d e f g"], [("compaction", True)]),
        (["c d e f g"], [("message", False)]),
        (["a e f g"], [("message", False)]),
        (["a b EDITED d e f g"], [("message", False)]),
    ],
)
def test_beside_a_backend_a_summary_is_deliberate_and_a_drop_or_an_edit_is_not(memory, later, causes):
    chat = memory.conversation("chat", profile())
    program = Program(chat, messages=False)
    for history in ("a b c d e", *later):
        program.post({"messages": [user(text) for text in history.split()]})
    assert [(entry.broke.cause, entry.broke.deliberate) for entry in chat.ledger()[1:]] == causes


def test_a_turns_own_request_is_not_recorded_twice(memory):
    chat = memory.conversation("chat", profile())
    with chat.turn("Hello") as turn:
        turn.record(Program(chat).post(turn.request().body).content)
    assert len(chat.requests()) == 1


def test_replies_that_overlap_each_reach_their_own_request(memory):
    outer, inner = Program(memory, "chat"), Program(memory, "chat")
    outer.provider.respond = lambda *a, **k: [inner.ask([user("Hello")], Say("Fast.")), respond_with("Slow.")][1]
    outer.ask([user("Hello")])
    chat = memory.conversation("chat")
    assert [memory.replay(request.id).reply.text for request in chat.requests()] == ["Slow.", "Fast."]
    assert texts(chat.messages()) == ["Hello", "Fast."]


def test_another_owners_conversation_is_refused_before_anything_is_sent(memory):
    converse(Program(memory, "chat", owner="ann", metadata={"plan": "pro"}), "one")
    program = Program(memory, "chat", owner="bob")
    with pytest.raises(turnstore.NotFound):
        converse(program, "two")
    assert (program.sent, memory.conversation("chat", owner="ann").metadata) == ([], {"plan": "pro"})


@pytest.mark.parametrize("wire", turnstore.WIRES)
def test_a_body_that_we_would_refuse_is_sent_and_recorded_all_the_same(memory, wire):
    key = {"openai-responses": b"input", "gemini": b"contents"}.get(wire, b"messages")
    histories = [
        b'[{"role":"user","content":"\\ud800 lone","parts":[{"text":"\\ud800"}]}]',
        b'[{"role":"user","content":"\xff\xfe"}]',
        b'[{"role":"user","content":[{"type":"tool_result","tool_use_id":"none"}]},{"role":"tool","tool_call_id":"x"}]',
        b'[{"role":"narrator","content":NaN},1,12,null,"text",[[]],{}]',
        b'[{"role":"system","content":"only"}]',
        b'[{"role":"user","content":%b}]' % (b"[" * 5000 + b"]" * 5000),
        *(b"[]", b"[ ]", b"7", b'""', b"{}", b'{"parts":[{"text":"one"}]}', b"[1,]", b'[{"role":"user"'),
    ]
    bodies = [b'{"model":"m","tools":7,"%b":%b}' % (key, history) for history in histories]
    bodies += [b"", b"[]", b"{}", b'\xef\xbb\xbf{"%b":[]}' % key, b'{"model":"\\ud800","temperature":NaN}', b"\x1f\x8b"]
    for mode in (True, False):
        program = Program(memory, f"{mode}", wire=wire, messages=mode)
        for body in bodies * 2:
            program.post(body, b"<html>Not a response</html>")
        chat = memory.conversation(f"{mode}")
        assert replayed(memory, chat) == bodies * 2
        assert len(chat.ledger(forks=True)) == len(bodies) * 2
        assert all(isinstance(m.text, str) for node in chat.tree() for m in memory.branch(node.id).transcript())
    assert memory.verify().ok
    assert memory.search("nothing") == []


CALL = assistant([{"type": "tool_use", "id": "t1", "name": "lookup", "input": MARKER}])
RESULT = user([{"type": "tool_result", "tool_use_id": "t1", "content": "found"}])
MESSAGES = st.sampled_from(
    [user("yes"), user("no"), user("yes, and a longer remark"), marked(user("no")), assistant("ok"), CALL, RESULT]
)
STEPS = st.tuples(
    st.integers(0, 6), st.integers(0, 3), st.lists(MESSAGES, max_size=3), MESSAGES, st.sampled_from([None, None, 0, 1])
)


@settings(max_examples=120)
@given(st.lists(STEPS, min_size=2, max_size=8), st.booleans())
def test_any_sequence_of_edits_replays_and_leaves_a_history_that_can_be_sent(steps, restart):
    with turnstore.open(":memory:") as store:
        program, history, calls = Program(store, "chat"), [], []

        def numbered(message):
            """Each call gets an id of its own, and a result that of the latest call."""
            calls.extend([message] * (message is CALL))
            return json.loads(json.dumps(message).replace('"t1"', f'"t{len(calls)}"'))

        for start, removed, inserted, last, indent in steps:
            history[start : start + removed] = map(numbered, inserted)
            history.append(numbered(last))
            reply = numbered(CALL) if removed == 1 else assistant([{"type": "text", "text": "ok"}])
            body = {"model": "claude-opus-5-5", "messages": history, "tools": TOOLS}
            program.post(
                json.dumps(body, indent=indent).encode() if start else compact(body), {"type": "message", **reply}
            )
            history.append(reply)
            if restart:
                store._context.journal.cache.clear()
        chat = store.conversation("chat")
        assert replayed(store, chat) == program.sent
        assert len(chat.ledger(forks=True)) == len(steps)
        assert store.verify().ok
        for node in chat.tree():
            with store.branch(node.id).turn("And now?") as turn:
                assert refusal("anthropic", turn.request().body) is None
