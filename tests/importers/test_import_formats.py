"""What each format's records become."""

import json

import pytest

import turnstore
from support.provider import refusal
from support.transcripts import (
    START,
    Session,
    busy_session,
    chatgpt,
    codex_turn,
    contents,
    next_request,
    rollout,
    text,
    texts,
    thinking,
    use,
    write_lines,
)
from turnstore import compare
from turnstore.importers import import_file, import_files

HI, HELLO = {"role": "user", "content": "hi"}, {"role": "assistant", "content": "hello"}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "chat.jsonl"


def body_of(branch):
    return json.loads(branch.payload().body)


def test_a_session_becomes_a_tree_whose_own_branch_is_the_latest(store, file):
    import_file(store, busy_session().save(file))
    root, *forks = (store.branch(node.id) for node in store.branch("s1").tree())
    abandoned, subagent = sorted(forks, key=lambda fork: -fork.forked_at)
    assert [len(m.tool_calls) for m in root.transcript() if m.tool_calls] == [2, 2]
    assert root.transcript()[1].usage == turnstore.Usage(3, 100, 0, 9)
    assert [m.text for m in root.messages()] == ["the summary", "third question", "third answer"]
    assert texts(abandoned)[-3:] == ["first answer", "abandoned question", "abandoned answer"]
    assert texts(subagent) == ["subagent task", "subagent answer"]
    assert [b.profile.model[7:11] for b in (root, abandoned, subagent)] == ["opus", "sonn", "haik"]
    assert subagent.transcript()[0].agent == "subagent"
    assert root.transcript()[0].time == START


def test_reasoning_signed_under_an_unknown_prompt_is_kept_but_never_sent(memory, file):
    report = import_file(memory, busy_session().save(file, 11))
    assert memory.branch("s1").transcript()[1].data["content"][0]["type"] == "thinking"
    assert b"thinking" not in memory.branch("s1").payload().body
    assert [count for reason, count in report.left_out.items() if "reasoning" in reason] == [1]


def test_an_unanswered_call_is_closed_and_a_result_with_no_call_is_never_sent(memory, file):
    session = Session()
    session.user("go")
    session.reply(use("a"))
    session.result("b", "stray")
    session.user("never mind")
    report = import_file(memory, session.save(file))
    chat = memory.branch("s1")
    assert [m.kind for m in chat.transcript()] == ["message", "message", "orphan", "notice", "message"]
    assert {m.time.date() for m in chat.transcript()} == {START.date()}
    assert b"stray" not in chat.payload().body
    assert refusal("anthropic", chat.payload().body) is None
    assert sorted(report.left_out.values()) == [1, 1]


def test_text_among_parallel_results_waits_for_them_and_starts_no_branch(memory, file):
    session = Session()
    session.user("go")
    calls = [session.reply(use(id), id="one") for id in "abc"]
    session.user([{"type": "tool_result", "tool_use_id": "c", "content": "C"}, text("a reminder")])
    session.result("a", "A", parent=calls[0])
    session.user("a skill's text", isMeta=True)
    session.add("attachment", attachment={"type": "queued_command", "prompt": "typed meanwhile"})
    session.result("b", "B", parent=calls[1])
    session.reply("done")
    import_file(memory, session.save(file))
    assert list(contents(memory)) == ["s1"]
    assert texts(memory.branch("s1"))[2:] == ["C", "A", "B", "a reminder", "a skill's text", "typed meanwhile", "done"]


def test_a_missing_parent_is_named_and_shortens_no_history(memory, file):
    session = Session()
    session.user("one")
    session.reply("two", parent="never written")
    report = import_file(memory, session.save(file))
    assert texts(memory.branch("s1")) == ["one", "two"]
    assert "line 2" in report.notes[0]


def test_a_file_that_opens_with_a_summary_keeps_it_as_a_message(memory, file):
    session = Session()
    session.user("what came before", isCompactSummary=True)
    session.reply("go on")
    for _ in range(2):
        import_file(memory, session.save(file))
    assert [m.text for m in memory.branch("s1").messages()] == ["what came before", "go on"]


def test_a_subagents_own_file_joins_its_session_in_either_order(memory, tmp_path):
    agent, session = Session(prefix="a", isSidechain=True), Session()
    agent.user("task")
    agent.reply("done", model="claude-haiku-4-5")
    session.user("hi")
    session.reply("hello")
    files = [agent.save(tmp_path / "agent-1.jsonl"), session.save(tmp_path / "s1.jsonl")]
    for store, order in ((memory, files), (memory.tenant("other"), files[::-1])):
        import_files(store, *order)
        assert [texts(store.branch(id)) for id in contents(store)] == [["hi", "hello"], ["task", "done"]]
        assert store.branch("s1").profile.model == "claude-sonnet-4-5"


def test_a_chain_of_records_far_longer_than_the_stack_imports(memory, file):
    session = Session()
    for number in range(2100):
        session.user(str(number))
    import_file(memory, session.save(file))
    assert texts(memory.branch("s1")) == [str(number) for number in range(2100)]
    assert import_file(memory, file).conversations[0].present == 2100


def test_a_codex_rollback_is_a_fork_and_its_compaction_a_compaction(memory, file):
    records = rollout(
        *codex_turn("one", "1"),
        *codex_turn("wrong", "2"),
        ("event_msg", {"type": "thread_rolled_back", "num_turns": 1}),
        ("response_item", {"type": "ghost_snapshot"}),
        *codex_turn("right", "3"),
        ("compacted", {"message": "so far"}),
        *codex_turn("last", "4"),
        ("compacted", {"message": "", "replacement_history": [{"type": "compaction", "encrypted_content": "x"}]}),
    )
    report = import_file(memory, write_lines(file, records))
    root, fork = map(memory.branch, contents(memory))
    assert texts(root) == ["one", "1", "right", "3", "so far", "last", "4"]
    assert texts(fork) == ["one", "1", "wrong", "2"]
    assert [m.text for m in root.messages()] == ["so far", "last", "4"]
    assert any("encrypted" in reason for reason in report.left_out)
    assert refusal("openai-responses", next_request(root).body) is None


def test_chatgpts_current_node_decides_the_conversations_own_branch(memory, file):
    nodes = [("q", "root", "user", "hi"), ("a", "q", "assistant", "kept"), ("b", "q", "assistant", "regenerated")]
    import_file(memory, write_lines(file, [[chatgpt("g1", nodes, "a")]]))
    assert [texts(memory.branch(id)) for id in contents(memory)] == [["hi", "kept"], ["hi", "regenerated"]]


def test_a_bodys_head_becomes_the_profile_and_its_messages_come_back_as_they_were(store, file):
    call = {"type": "tool_use", "id": "t1", "name": "f", "input": {"zebra": 2**70, "a": "\x00"}}
    messages = [
        {"content": "hi", "role": "user"},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}, call]},
        {"role": "user", "content": [{"tool_use_id": "t1", "type": "tool_result", "content": "ok"}]},
    ]
    head = {"model": "claude-x", "system": "Be brief.", "tools": [{"name": "f", "input_schema": {}}], "max_tokens": 9}
    import_file(store, write_lines(file, [{**head, "messages": messages, "stream": True}]), id="mine", owner="ann")
    body = body_of(store.branch("mine", owner="ann"))
    assert json.dumps(body["messages"]) == json.dumps(messages)
    assert compare({**head, "messages": messages}, body).extends and body["max_tokens"] == 9
    assert "stream" not in body


@pytest.mark.parametrize(
    ("lines", "ids"),
    [
        ([[HI, HELLO]], ["chat"]),
        ([HI, HELLO], ["chat"]),
        (
            [[HI, HELLO], {"messages": [HI, HELLO]}, {"model": "m", "messages": [HI, HELLO]}],
            ["chat", "chat-2", "chat-3"],
        ),
        ([[[HI, HELLO], {"messages": [HI, HELLO]}]], ["chat", "chat-2"]),
    ],
)
def test_lists_and_bodies_import_in_every_arrangement(memory, file, lines, ids):
    report = import_file(memory, write_lines(file, lines))
    assert [each.id for each in report.conversations] == ids
    assert all(body_of(memory.branch(id))["messages"] == [HI, HELLO] for id in ids)
    assert "No model" in report.notes[0]


def test_signed_reasoning_is_sent_again_only_under_the_prompt_and_model_that_it_came_with(memory, file):
    messages = [HI, {"role": "assistant", "content": [thinking(), text("hello")]}, HI]
    body = {"model": "claude-x", "messages": messages}
    cases = {"body": (body, None), "other": (body, "claude-y"), "bare": ({"messages": messages}, "claude-x")}
    for id, (given, model) in cases.items():
        import_file(memory, write_lines(file, [given]), id=id, model=model)
    assert [id for id in cases if b"signature" in memory.branch(id).payload().body] == ["body"]


def test_the_wire_and_model_can_be_named(memory, file):
    report = import_file(memory, write_lines(file, [[HI]]), wire="anthropic", model="claude-x")
    payload = memory.branch("chat").payload()
    assert (payload.wire, payload.model, report.notes) == ("anthropic", "claude-x", [])


def test_options_that_contradict_the_file_are_refused(memory, file):
    with pytest.raises(turnstore.InvalidInput, match="on the wire anthropic"):
        import_file(memory, busy_session().save(file), wire="gemini")
    with pytest.raises(turnstore.InvalidInput, match="its own id"):
        import_file(memory, write_lines(file, [[chatgpt("g1", []), chatgpt("g2", [])]]), id="one")
