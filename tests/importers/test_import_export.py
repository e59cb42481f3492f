"""Readable transcripts: what `export(format="messages")` writes, and what `import` makes of it."""

import json

import pytest

import turnstore
from support import histories
from support.agents import calling, exchange, profile, talk, texts
from support.provider import refusal
from support.transcripts import next_request, write_lines
from turnstore.importers import import_file


@pytest.fixture
def file(tmp_path):
    return tmp_path / "mine.jsonl"


def exported(store, file, **selection):
    store.export(file, format="messages", **selection)
    return [json.loads(line) for line in file.read_text("utf-8").splitlines()]


def transcripts(store, id):
    said = (store.branch(node.id).transcript() for node in store.tree(id))
    return sorted(
        [(m.time, m.role, m.text, m.usage, m.through is not None or (m.agent, m.items)) for m in each] for each in said
    )


def test_an_owner_gets_what_they_saw_and_nothing_else(store, file):
    chat = store.conversation("chat", profile(system="The operator's prompt."), owner="ann", metadata={"title": "Old"})
    with chat.turn("Où est\u2028ma commande ?", context="A retrieved passage.") as turn:
        [call] = exchange(turn, calling())[1].tool_calls
        turn.tool_result(call.id, "shipped")
        exchange(turn)
    head = chat.head
    chat.append("A rewound question.")
    chat.rewind(head)
    chat.update({"title": "Late"})
    talk(chat.fork(helper=True), "A helper's instruction.")
    talk(store.conversation("bobs", profile(), owner="bob"), "Bob's question.")

    [line] = exported(store, file, owner="ann")

    assert (line["conversation"], line["owner"], line["metadata"]) == ("chat", "ann", {"title": "Late"})
    assert [message["role"] for message in line["messages"]] == ["user", "assistant", "tool", "assistant"]
    assert [message["content"] for message in line["messages"]] == texts(chat.transcript())
    assert line["messages"][1]["tool_calls"][0]["arguments"] == call.arguments
    text = file.read_text("utf-8")
    assert "Où est" in text and not any(word in text for word in ("operator", "passage", "rewound", "helper", "Bob"))


def test_every_branch_wire_and_compaction_comes_back(store, memory, file):
    histories.build(store)
    store.branch("ticket").compact("Kept the thanks.", through=store.branch("ticket").messages()[-2].point - 1)
    exported(store, file, ids=["ticket"])

    [imported] = import_file(memory, file).conversations

    assert transcripts(memory, "ticket") == transcripts(store, "ticket") and imported.forks == 2
    ticket = memory.branch("ticket")
    assert texts(ticket.messages()) == texts(store.branch("ticket").messages()) and len(ticket.messages()) == 3
    assert (ticket.owner, ticket.metadata["title"], ticket.profile.model) == ("ana", "Café ☕", profile().model)
    assert memory.branch(ticket.tree().children[0].id).metadata == {"title": "Aside"}
    assert import_file(memory, file).conversations[0].added == 0
    for node in memory.tree("ticket"):
        request = next_request(memory.branch(node.id, profile(memory.branch(node.id).profile.wire)))
        assert refusal(request.wire, request.body, model=request.model) is None


def test_a_fork_from_the_head_stays_a_fork(memory, file):
    chat = memory.conversation("chat", profile())
    talk(chat, "One")
    talk(chat.fork(), "Two")
    file.write_text(json.dumps(exported(memory, file)))  # The lines may have been gathered into one list.
    import_file(other := memory.tenant("other"), file, owner="bo")
    assert transcripts(other, "chat") == transcripts(memory, "chat") and other.branch("chat").owner == "bo"


def test_what_was_redacted_deleted_or_erased_is_not_exported(memory, file):
    histories.build(memory)
    lines = exported(memory, file)
    assert sorted(line["branch"] for line in lines) == ["card", "deep", "side", "ticket"]
    assert "is 4111" not in file.read_text() and "Forget me" not in file.read_text()
    import_file(other := memory.tenant("other"), file)
    assert texts(other.branch("card").transcript()) == texts(memory.branch("card").transcript())


def test_a_bad_line_keeps_out_only_its_conversation(memory, file):
    histories.build(memory)
    lines = exported(memory, file)
    next(line for line in lines if line["branch"] == "side")["messages"][-1]["wire"] = "telegraph"
    report = import_file(other := memory.tenant("other"), write_lines(file, lines))
    assert [listing.id for listing in other.conversations()] == ["card"] and "'ticket'" in report.error


def test_damage_stops_the_export_unless_it_is_skipped(new_database, file):
    database = new_database("sqlite")
    store = database.open()
    for id in ("bad", "good"):
        talk(store.conversation(id, profile()), "Hello")
    key = "(SELECT conversation FROM {branches} WHERE id = 'bad')"
    database.sql(f"DELETE FROM {{events}} WHERE point = 4 AND conversation = {key}")
    with pytest.raises(turnstore.CorruptLog, match="'bad'"):
        store.export(file, format="messages")
    assert not file.exists()
    done = store.export(file, format="messages", skip_damaged=True)
    assert (done.conversations, [problem.conversation for problem in done.problems]) == (1, ["bad"])


def test_an_export_replaces_only_its_own_format(memory, file):
    talk(memory.conversation("chat", profile()), "Hello")
    assert exported(memory, file) == exported(memory, file)
    with pytest.raises(turnstore.InvalidInput, match="not a bundle"):
        memory.export(file)
    with pytest.raises(turnstore.InvalidInput, match="no format"):
        memory.export(file, format="csv")
