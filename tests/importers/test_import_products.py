"""The shapes that each product's files take, and the files of products that turnstore does not read."""

import json

import pytest

import turnstore
from support.cli import naming, run
from support.histories import everything
from support.provider import MODELS, refusal
from support.transcripts import (
    PiSession,
    Session,
    chatgpt,
    claude_ai,
    codex_turn,
    contents,
    next_request,
    rollout,
    texts,
    use,
    write_lines,
)
from turnstore.importers import import_file

HI = {"role": "user", "content": "My card is 4111 1111 1111 1111."}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "chat.jsonl"


def seen(store, id="s1"):
    return [message.text for message in store.branch(id).messages()]


def assert_sendable(store):
    for id in contents(store):
        request = next_request(store.branch(id))
        assert refusal(request.wire, request.body, model=request.model) is None, id


def two_turns():
    session = Session()
    for number in (1, 2):
        session.user(f"Q{number}")
        session.reply(f"A{number}")
    return session


def compact(session, head, tail, anchor="summary", logical_parent=None):
    """The summary follows the boundary, so each one's uuid is known beforehand."""
    position = len(session.records)
    segment = {"headUuid": head, "tailUuid": tail, "anchorUuid": f"r{position + (anchor == 'summary')}"}
    fields = {"logicalParentUuid": logical_parent or tail, "compactMetadata": {"preservedSegment": segment}}
    session.add("system", None, subtype="compact_boundary", **fields)
    return session.user("Summary", isCompactSummary=True)


@pytest.mark.parametrize("logical_parent", ["r3", "r1"])
@pytest.mark.parametrize("parent", [..., "r3"])
def test_a_compaction_leaves_what_it_preserved_whichever_record_the_next_one_follows(
    memory, file, parent, logical_parent
):
    session = two_turns()
    compact(session, "r2", "r3", logical_parent=logical_parent)
    session.user("Q3", parent=parent)
    session.reply("A3")
    for cut in (None, *range(1, len(session.records))):
        import_file(store := memory.tenant(f"cut at {cut}"), session.save(file, cut))
        import_file(store, session.save(file))
        assert (seen(store), list(contents(store))) == (["Summary", "Q2", "A2", "Q3", "A3"], ["s1"])


def test_a_return_to_before_a_compaction_is_still_a_fork(memory, file):
    session = two_turns()
    compact(session, "r2", "r3")
    session.user("Q3")
    session.reply("A3")
    session.user("Q4", parent="r3")
    import_file(memory, session.save(file))
    assert (seen(memory), len(contents(memory))) == (["Q1", "A1", "Q2", "A2", "Q4"], 2)


def test_preserved_messages_that_are_written_after_the_summary_are_no_loop(memory, file):
    session = two_turns()
    compact(session, "r6", "r7")
    session.user("Q3")
    session.reply("A3")
    session.user("Q4")
    import_file(memory, session.save(file))
    assert seen(memory) == ["Summary", "Q3", "A3", "Q4"] and len(texts(memory.branch("s1"))) == 8


def test_a_summary_of_the_later_messages_follows_those_that_it_preserved(memory, file):
    session = two_turns()
    compact(session, "r0", "r1", anchor="boundary")
    session.user("Q3")
    import_file(memory, session.save(file))
    assert seen(memory) == ["Q1", "A1", "Summary", "Q3"] and memory.conversations()[0].messages == 6


def test_queued_prompts_with_no_uuid_stand_where_they_were_written(memory, file):
    session = Session()
    session.user("Q1")
    call = session.reply(use("a"))
    for prompt in ("Use metres", "And be brief"):
        session.records.append({"type": "attachment", "attachment": {"type": "queued_command", "prompt": prompt}})
    session.result("a", "ok", parent=call)
    answer = session.reply("A1")
    session.records.append({"type": "attachment", "attachment": {"type": "queued_command", "prompt": "Thanks"}})
    session.reply("Welcome", parent=answer)
    for _ in range(2):
        import_file(memory, session.save(file))
        assert [texts(memory.branch(id)) for id in contents(memory)] == [
            ["Q1", "", "ok", "Use metres", "And be brief", "A1", "Thanks", "Welcome"]
        ]
    assert_sendable(memory)


@pytest.mark.parametrize("seam", ["", " ", "\ufeff"])
def test_whole_records_on_one_line_are_all_read(memory, file, seam):
    lines = list(map(json.dumps, two_turns().records))
    file.write_text(f"{lines[0]}{seam}{lines[1]}\n{lines[2]}{seam}{lines[3]}{lines[3][:30]}", "utf-8")
    assert "cut short" in import_file(memory, file).notes[0]
    assert seen(memory) == ["Q1", "A1", "Q2", "A2"]


def test_codexs_own_items_and_fields_are_never_taken_for_a_reply_or_sent_on(memory, file):
    asked, event, answered = codex_turn("Q1", "A1")
    asked[1]["internal_chat_message_metadata_passthrough"] = {"turn_id": "u1"}
    setting = ("response_item", {"type": "configuration_update", "reasoning": {"effort": "low"}})
    import_file(memory, write_lines(file, rollout(asked, event, setting, answered)))
    assert memory.branch("c1").transcript()[-1].items == [answered[1]]
    assert b"passthrough" not in next_request(memory.branch("c1")).body


APIS = {
    "anthropic-messages": "anthropic",
    "openai-completions": "openai-chat",
    "openai-codex-responses": "openai-responses",
    "google-generative-ai": "gemini",
    "bedrock-converse-stream": "bedrock-converse",
}


def pi_call(id):
    return {"type": "toolCall", "id": f"{id}|fc_{id}", "name": "bash", "arguments": {"command": "ls"}}


@pytest.mark.parametrize("api", APIS)
def test_a_pi_session_is_stored_in_its_models_wire_with_its_reasoning(memory, file, api):
    session = PiSession(api=api, model=MODELS[APIS[api]])
    session.user([{"type": "text", "text": "Look"}, {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}])
    session.reply(
        {"type": "thinking", "thinking": "Pondering.", "thinkingSignature": "c2ln"}, pi_call("a"), pi_call("b")
    )
    for id in "ab":
        session.result(f"{id}|fc_{id}", f"listing {id}")
    session.reply("Two files.")
    import_file(memory, session.save(file))
    question, calling, *results, answer = memory.branch("p1").transcript()
    assert {message.wire for message in (question, calling, *results, answer)} == {APIS[api]}
    assert isinstance(question.parts[1], turnstore.Image) and "Pondering." in repr(calling.items)
    assert [call.id for call in calling.tool_calls] == ["a", "b"] and [r.text for r in results] == [
        "listing a",
        "listing b",
    ]
    assert (answer.text, answer.usage) == ("Two files.", turnstore.Usage(3, 100, 0, 5))
    assert_sendable(memory)


def test_a_pi_session_keeps_its_tree_compaction_and_changes_of_model(memory, file):
    session = PiSession()
    session.user("Q1")
    answer = session.reply("A1")
    session.user("Abandoned")
    kept = session.add("model_change", parent=answer, provider="openai", modelId=MODELS["openai-chat"])
    session.api, session.model = "openai-completions", MODELS["openai-chat"]
    session.user("Q2")
    session.reply("Half a", pi_call("a"), stop="aborted")
    session.add("message", message={"role": "bashExecution", "command": "pwd", "output": "/w", "exitCode": 0})
    session.reply("A2")
    session.add("compaction", summary="Summary", firstKeptEntryId=kept)
    session.add("session_info", name="Tidying")
    session.user("Q3")
    import_file(memory, session.save(file))
    chat = memory.branch("p1")
    assert seen(memory, "p1") == ["Summary", "Q2", "$ pwd\n/w", "A2", "Q3"] and "Half a" in texts(chat)
    assert (chat.profile.wire, chat.metadata["title"], len(contents(memory))) == ("openai-chat", "Tidying", 2)
    assert_sendable(memory)


def test_a_pi_block_of_an_unknown_kind_is_reported_and_leaves_a_placeholder(memory, file):
    session = PiSession()
    session.user([{"type": "audio", "data": ""}])
    assert any("audio" in reason for reason in import_file(memory, session.save(file)).left_out)
    assert "audio" in seen(memory, "p1")[0]


def test_a_pi_session_is_not_stored_twice_once_pi_has_given_it_ids(memory, file):
    session = PiSession()
    session.user("Q1")
    session.reply("A1")
    header, *entries = session.records
    old = [{**header, "version": None}, *({k: v for k, v in e.items() if k not in ("id", "parentId")} for e in entries)]
    import_file(memory, write_lines(file, old))
    session.user("Q2")
    import_file(memory, session.save(file))
    assert [texts(memory.branch(id)) for id in contents(memory)] == [["Q1", "A1", "Q2"]]


def test_a_claude_ai_export_keeps_its_edits_tools_and_attachments(memory, file):
    hit = {"type": "knowledge", "title": "Timetable", "url": "https://example.com/ferry"}
    reply = [{"type": "thinking", "thinking": "Pondering."}, "Searching."]
    reply += [
        {"type": "tool_use", "name": "web_search", "input": {"q": "ferry"}},
        {"type": "tool_result", "content": [hit]},
    ]
    messages = [("q", None, "human", "When?"), ("a", "q", "assistant", *reply, "At dawn.", {"type": "token_budget"})]
    chat = claude_ai("c1", *messages, ("q2", None, "human", "Where?"), current_leaf_message_uuid="a")
    chat["chat_messages"][0]["attachments"] = [{"file_name": "plan.txt", "extracted_content": "Go to Hydra."}]
    chat["chat_messages"][0]["files"] = [{"file_name": "plan.txt"}, {"file_name": "map.png"}]
    old = [{"uuid": "1", "sender": "human", "text": "Hi"}, {"uuid": "2", "sender": "assistant", "text": "Hello"}]
    write_lines(file, [[chat, {"uuid": "c2", "chat_messages": old}, claude_ai("empty")]])

    report = import_file(memory, file, model=MODELS["anthropic"])

    question, calling, result, answer = memory.branch("c1").transcript()
    assert question.text == "[attachment: plan.txt]\nGo to Hydra.[file: map.png]When?"
    assert calling.tool_calls[0].id == result.tool_results[0].id and json.loads(result.text) == hit
    assert (answer.text, memory.branch("c1").metadata["title"]) == ("At dawn.", "A title")
    assert "Pondering." in repr(calling.items) and len(memory.branch("c1").siblings(question.point)) == 2
    assert (report.format, report.error, seen(memory, "c2")) == ("claude-ai", None, ["Hi", "Hello"])
    assert_sendable(memory)


def good_chatgpt(id):
    return chatgpt(id, [("q", "root", "user", "Hi")])


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (good_chatgpt, {"id": "bad", "title": "No mapping"}),
        (good_chatgpt, chatgpt("bad", [("q", "missing", "user", "Hi")])),
        (lambda id: claude_ai(id, ("q", None, "human", "Hi")), claude_ai("bad", ("q", None, "narrator", "Hi"))),
    ],
)
def test_a_bad_conversation_is_named_and_keeps_out_no_other(file, tmp_path, good, bad):
    result = run("import", write_lines(file, [[bad, good("one"), good("two")]]), "--db", tmp_path / "chats.db")
    assert result.status == 2 and "'bad' was not imported" in result.err and "to 2 conversations" in result.out
    with turnstore.open(tmp_path / "chats.db") as store:
        assert sorted(listing.id for listing in store.conversations()) == ["one", "two"]


WEBUI = {"title": "Hi", "history": {"currentId": "1", "messages": {"1": HI}}, "messages": [HI]}
OPENCODE = {"id": "msg_1", "sessionID": "ses_1", "role": "user"}
GEMINI = {"sessionId": "s", "projectHash": "ab"}
OTHERS = [
    ("Open WebUI", [[WEBUI]]),
    ("Open WebUI", [[{"id": "1", "chat": WEBUI}]]),
    ("opencode", [{"info": {"id": "ses_1"}, "messages": [{"info": OPENCODE, "parts": []}]}]),
    ("opencode", [OPENCODE]),
    ("LibreChat", [{"conversationId": "1", "endpoint": "openAI", "messages": [{"sender": "User", "text": "Hi"}]}]),
    ("Gemini CLI", [{**GEMINI, "messages": [{"type": "user", "content": "Hi"}]}]),
    ("Gemini CLI", [GEMINI, {"id": "1", "type": "user", "content": "Hi"}]),
    ("Gemini CLI", [[{"sessionId": "s", "messageId": 0, "type": "user", "message": "Hi"}]]),
    ("Qwen Code", [{"type": "user", "uuid": "1", "parentUuid": None, "message": {"role": "user", "parts": []}}]),
    ("no conversation", [{"messages": [{"from": "human", "value": "Hi"}]}]),
    ("no conversation", [[{"name": "Ann", "role": "admin"}]]),
    ("no conversation", [{"type": "click", "sessionId": "s"}]),
    ("no conversation", [{"mapping": {"a": "b"}}]),
]


@pytest.mark.parametrize(("said", "records"), OTHERS)
def test_another_programs_file_is_refused_with_the_formats_that_are_read(memory, file, said, records):
    with pytest.raises(turnstore.InvalidInput, match=f"{said}.*reads request bodies.*Codex and pi"):
        import_file(memory, write_lines(file, records))
    assert memory.conversations() == []


def test_a_data_sets_fields_that_repeat_a_message_go_with_its_redaction(memory, file):
    fields = {"prompt": f"Answer this: {HI['content']}", "rejected": [{"role": "assistant", "content": "No."}]}
    import_file(memory, write_lines(file, [{"messages": [HI], "source": "forum", "tags": ["cards"], **fields}]))
    chat = memory.branch("chat")
    assert chat.metadata == {"source": "forum", "tags": ["cards"], "imported_from": "messages"}
    assert chat.state("quoting:imported") == fields
    chat.redact(chat.transcript()[0].point)
    import_file(memory, file)
    assert b"4111 1111" not in everything(memory)


def test_a_refused_import_or_restore_leaves_no_database(database, memory, file, tmp_path):
    memory.tenant("other").conversation("chat", turnstore.Profile(wire="anthropic", model="m"))
    memory.export(foreign := tmp_path / "foreign.jsonl", all_tenants=True)
    write_lines(file, [[HI, {"role": "narrator", "content": "Hi"}]])
    place = ["--db", database.url] if database.kind == "sqlite" else naming(database)
    for command in (("import", file), ("import", tmp_path), ("restore", file), ("restore", foreign)):
        assert run(*command, *place).status == 2
        assert sorted(tmp_path.iterdir()) == [file, foreign]
        with pytest.raises(turnstore.StoreUnavailable):
            database.open(create=False)
    assert run("import", write_lines(file, [[HI]]), *place).status == 0
