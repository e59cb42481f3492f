"""A second import adds only what is new, whatever happened to the file or the store in between."""

import json

import pytest

import turnstore
from support.provider import refusal
from support.transcripts import Session, busy_session, chatgpt, contents, next_request, texts
from turnstore.importers import import_file


@pytest.fixture
def file(tmp_path):
    return tmp_path / "session.jsonl"


def added(report):
    return sum(each.added for each in report.conversations)


def everything(store):
    """The text of every message that any branch of the session wrote."""
    branches = [store.branch(id) for id in contents(store)]
    return sorted(m.text for b in branches for m in b.transcript() if m.branch == b.id and m.text)


def test_a_file_cut_at_any_record_and_then_whole_loses_and_repeats_nothing(memory, file):
    session = busy_session()
    import_file(memory, session.save(file))
    whole = everything(memory), memory.conversations()[0].usage
    for cut in range(1, len(session.records)):
        store = memory.tenant(f"cut-{cut}")
        import_file(store, session.save(file, cut))
        import_file(store, session.save(file))
        assert (everything(store), store.conversations()[0].usage) == whole, cut
        assert added(import_file(store, file)) == 0
        for id in contents(store):
            assert refusal("anthropic", next_request(store.branch(id)).body) is None, cut


def test_a_crash_at_any_write_is_finished_by_the_next_import(memory, file, monkeypatch):
    import_file(memory, busy_session().save(file))
    expected = {id: texts(memory.branch(id)) for id in contents(memory)}
    writes_left, crashes = [0], 0

    def dying(method):
        def write(*args, **kwargs):
            writes_left[0] -= 1
            if writes_left[0] == 0:
                raise KeyboardInterrupt
            return method(*args, **kwargs)

        return write

    for name in ("append", "fork", "compact"):
        monkeypatch.setattr(turnstore.Branch, name, dying(getattr(turnstore.Branch, name)))
    while True:
        store, writes_left[0] = memory.tenant(f"crash-{crashes}"), crashes + 1
        try:
            import_file(store, file)
            break
        except KeyboardInterrupt:
            crashes += 1
        import_file(store, file)
        assert {id: texts(store.branch(id)) for id in contents(store)} == expected, crashes
        assert [m.kind for m in store.branch("s1").messages()] == ["summary", "message", "message"]
    assert crashes >= 8


def test_a_redacted_message_stays_gone_as_the_file_grows(store, file):
    session = Session()
    session.user("my secret")
    session.reply("noted")
    import_file(store, session.save(file))
    chat = store.branch("s1")
    chat.redact(chat.transcript()[0].point)
    session.user("more")

    assert added(import_file(store, session.save(file))) == 1

    assert list(contents(store)) == ["s1"]
    assert texts(chat)[1:] == ["noted", "more"]
    assert "my secret" not in repr(chat.events())


def test_a_redacted_message_stays_gone_from_a_list_of_messages(memory, tmp_path):
    file, messages = tmp_path / "chat.json", [{"role": "user", "content": "my secret"}]
    file.write_text(json.dumps(messages))
    import_file(memory, file)
    memory.branch("chat").redact(memory.branch("chat").transcript()[0].point)
    file.write_text(json.dumps([*messages, {"role": "assistant", "content": "noted"}]))
    assert added(import_file(memory, file)) == 1
    assert b"my secret" not in memory.branch("chat").payload().body


def test_an_erased_conversation_stays_gone_and_is_reported(store, file):
    import_file(store, busy_session().save(file))
    store.erase("s1")
    report = import_file(store, file)
    assert report.conversations == []
    assert any("erased" in reason for reason in report.left_out)
    assert store.conversations() == []


@pytest.mark.parametrize("index", [0, 1, 2])
def test_a_deleted_branch_stays_gone(memory, file, index):
    import_file(memory, busy_session().save(file))
    memory.branch(list(contents(memory))[index]).delete()
    before = contents(memory)
    report = import_file(memory, file)
    assert (added(report), contents(memory)) == (0, before)
    assert any("deleted" in reason for reason in report.left_out)


def test_what_the_file_adds_goes_to_a_fork_if_someone_has_carried_on_here(memory, file):
    session = Session()
    session.user("one")
    session.reply("two")
    import_file(memory, session.save(file))
    memory.branch("s1").append("said here")
    for words in ("said there", "and more"):
        session.user(words)
        import_file(memory, session.save(file))
    assert [texts(memory.branch(id)) for id in contents(memory)] == [
        ["one", "two", "said here"],
        ["one", "two", "said there", "and more"],
    ]


def test_a_later_export_adds_an_edited_question_as_a_fork(memory, tmp_path):
    file = tmp_path / "conversations.json"
    nodes = [("q", "root", "user", "hi"), ("a", "q", "assistant", "hello"), ("q2", "a", "user", "first try")]
    file.write_text(json.dumps([chatgpt("g1", nodes, "q2")]))
    import_file(memory, file)
    grown = chatgpt("g1", [*nodes, ("q3", "a", "user", "second try")], "q3")
    file.write_text(json.dumps([chatgpt("g2", nodes[:1]), grown]))

    report = import_file(memory, file)

    assert [(c.id, c.added, c.forks, c.present) for c in report.conversations] == [("g2", 1, 0, 0), ("g1", 1, 1, 3)]
    assert texts(memory.branch(memory.branch("g1").tree().children[0].id)) == ["hi", "hello", "second try"]


@pytest.mark.parametrize(
    "other",
    [
        {"messages": [{"role": "user", "content": "another"}]},
        {"messages": [{"role": "system", "content": "Be rude."}, {"role": "user", "content": "one"}]},
    ],
)
def test_another_file_of_the_same_name_is_refused_and_not_mixed_in(memory, tmp_path, other):
    file = tmp_path / "chat.json"
    file.write_text(json.dumps({"messages": [{"role": "user", "content": "one"}]}))
    import_file(memory, file)
    file.write_text(json.dumps(other))
    with pytest.raises(turnstore.Conflict, match="another id"):
        import_file(memory, file)
    assert texts(memory.branch("chat")) == ["one"]


def test_an_import_never_writes_into_a_conversation_that_it_did_not_make(memory, file):
    memory.conversation("s1", turnstore.Profile(wire="anthropic", model="m"))
    with pytest.raises(turnstore.Conflict, match="not imported"):
        import_file(memory, busy_session().save(file))
    assert texts(memory.branch("s1")) == []


def test_an_import_never_writes_into_another_owners_conversation(memory, file):
    import_file(memory, busy_session().save(file, 1), owner="ann")
    with pytest.raises(turnstore.Conflict, match="owner"):
        import_file(memory, busy_session().save(file), owner="bob")
    assert (memory.branch("s1").owner, len(texts(memory.branch("s1")))) == ("ann", 1)


def test_of_two_imports_at_once_the_later_stops_and_repeats_nothing(memory, file, monkeypatch):
    busy_session().save(file)
    append = turnstore.Branch.append

    def overtaken(*args, **kwargs):
        monkeypatch.undo()
        import_file(memory, file)
        return append(*args, **kwargs)

    monkeypatch.setattr(turnstore.Branch, "append", overtaken)
    with pytest.raises(turnstore.Conflict):
        import_file(memory, file)
    assert everything(memory).count("first answer") == 1
