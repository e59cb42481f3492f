"""Files as people save them, and as programs leave them."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings, strategies as st

import turnstore
from support.transcripts import (
    PiSession,
    Session,
    busy_session,
    chatgpt,
    claude_ai,
    codex_turn,
    contents,
    rollout,
    texts,
    write_lines,
)
from turnstore.importers import import_file, import_files

HI = {"role": "user", "content": "hé \u2028 😀"}
NODES = [("q", "root", "user", "hé"), ("a", "q", "assistant", "one"), ("b", "q", "tool", "two")]


def pi_records():
    session = PiSession()
    first = session.user([{"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}])
    session.reply(
        {"type": "thinking", "thinking": "Hm."}, {"type": "toolCall", "id": "a", "name": "ls", "arguments": {}}
    )
    session.result("a", "hé")
    session.add("compaction", summary="so far", firstKeptEntryId=first)
    return session.records


def exported_line():
    said = {"role": "user", "kind": "message", "branch": "e1", "point": 3, "wire": "openai-chat", "items": [HI]}
    later = [
        {**said, "point": 4, "erased": True},
        {**said, "point": 5, "kind": "summary", "through": 3, "content": "so"},
    ]
    return {"turnstore": "messages", "conversation": "e1", "owner": "ann", "metadata": {}, "messages": [said, *later]}


SEARCH = [{"type": "tool_use", "id": "t", "name": "search", "input": {}}, {"type": "tool_result", "content": [{}]}]
SAMPLES = {
    "pi": pi_records(),
    "claude-ai": [[claude_ai("a1", ("q", None, "human", "hé"), ("a", "q", "assistant", *SEARCH, "one"))]],
    "turnstore": [exported_line()],
    "claude-code": busy_session().records,
    "codex": rollout(*codex_turn("hé", "one"), ("compacted", {"message": "so far"})),
    "chatgpt": [[chatgpt("g1", NODES)]],
    "lines": [[HI], {"model": "m", "messages": [HI]}],
    "body": [{"model": "m", "input": [HI], "instructions": "Be brief."}],
}
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank lines": lambda text: ("\n" + text.replace("\n", "\n \n\n")).encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "chat.jsonl"


@pytest.mark.parametrize("name", SAMPLES)
def test_a_file_gives_the_same_result_however_it_was_saved(memory, file, name):
    records = SAMPLES[name]
    clean = import_file(memory, write_lines(file, records))
    text = json.dumps(records[0], indent=2, ensure_ascii=False) if len(records) == 1 else file.read_text("utf-8")
    for how, saved in SAVED.items():
        file.write_bytes(saved(text))
        assert import_file(memory.tenant(how), file) == clean, how
        assert contents(memory.tenant(how)) == contents(memory), how


def test_a_last_line_torn_at_any_byte_is_named_and_the_rest_kept(memory, file):
    session = Session()
    session.user("kept")
    session.user('torn é😀 \x1b "', isMeta=False, cost=-1.5e-7)
    data = session.save(file).read_bytes()
    for cut in range(data.index(b"\n") + 2, len(data) - 1):
        file.write_bytes(data[:cut])
        assert "last line, 2," in import_file(memory, file).notes[0], data[:cut]
    assert texts(memory.branch("s1")) == ["kept"]
    file.write_bytes(data)
    assert import_file(memory, file).conversations[0].added == 1


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (b'{"type":"user","uuid":"x","mess', "not valid JSON"),
        (b'{"type":"user","uuid":"\xff"}', "not UTF-8"),
        (b"[1]", "needs a type"),
        (b'{"type":"user","uuid":"x","message":7}', "content must be"),
        (b'{"type":"user","uuid":"x","timestamp":"soon","message":{"content":"hi"}}', "not a time"),
        (b'{"type":"user","uuid":"x","message":{"content":[{"type":"text"}]}}', "needs its text"),
        (b'{"type":"user","uuid":"x","message":{"content":[{"type":"n","cost":1e309}]}}', "cost is inf"),
        (b'{"type":"user","uuid":"x","parentUuid":"x","message":{"content":"hi"}}', "loop"),
        (b'{"type":"user","uuid":"\\ud800","message":{"content":"hi"}}', "half a character"),
        (b"[" * 100_000, "nests too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_damage_is_an_error_with_its_line_and_stores_nothing(memory, file, damage, said):
    lines = busy_session().save(file).read_bytes().splitlines()
    file.write_bytes(b"\n".join([*lines[:-1], b"", damage, lines[-1]]))
    with pytest.raises(turnstore.InvalidInput, match=rf"chat.jsonl: At line {len(lines) + 1}\b.*{said}"):
        import_file(memory, file)
    assert memory.conversations() == []


@pytest.mark.parametrize("last", ["Done.", '[{"role": "user", "content": "hi"},]', "[]]"])
def test_a_last_line_that_is_wrong_but_not_short_is_an_error(memory, file, last):
    file.write_text(f"{json.dumps([HI])}\n{last}\n")
    with pytest.raises(turnstore.InvalidInput, match="line 2"):
        import_file(memory, file)


def test_a_fault_in_the_last_conversation_keeps_out_the_first(memory, file):
    write_lines(file, [[HI], [HI, {"role": "narrator", "content": "hi"}]])
    with pytest.raises(turnstore.InvalidInput, match="line 2, message 2"):
        import_file(memory, file)
    assert memory.conversations() == []


def test_a_document_that_is_cut_short_is_an_error_with_its_line(memory, file):
    file.write_text("\n" + json.dumps([HI, HI], indent=1)[:-12])
    with pytest.raises(turnstore.InvalidInput, match="line 9"):
        import_file(memory, file)


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from places_in(value[key])


@settings(max_examples=400)
@given(
    st.sampled_from(list(SAMPLES)),
    st.randoms(use_true_random=False),
    st.sampled_from([None, 7, -1e30, True, "", "r1", "\x00\ud800", "x" * 300, [], [[]], [{}], {}, {"type": []}]),
)
def test_any_wrong_value_imports_or_is_refused_whole_with_a_typed_error(tmp_path_factory, name, random, wrong):
    records, file = json.loads(json.dumps(SAMPLES[name])), tmp_path_factory.getbasetemp() / "changed.jsonl"
    holder, key = random.choice(list(places_in(records)))
    holder[key] = wrong
    file.write_text("\n".join(map(json.dumps, records)))
    with turnstore.open(":memory:") as store:
        with suppress(turnstore.InvalidInput):
            import_file(store, file)
            assert not any(each.added for each in import_file(store, file).conversations)
            return
        assert store.conversations() == []


def test_a_folder_imports_what_it_can_and_reports_the_rest(memory, tmp_path):
    (tmp_path / "deep").mkdir()
    busy_session().save(tmp_path / "deep" / "good.JSONL")
    (tmp_path / "bad.json").write_text("[{")
    (tmp_path / "user.json").write_text('{"email": "a@example.com"}')
    (tmp_path / "notes.txt").write_text("hello")
    seen = []

    bad, other, good = import_files(memory, tmp_path, progress=lambda *told: seen.append(told))

    assert "line 1" in bad.error
    assert (other.error, other.format, len(other.notes)) == (None, None, 1)
    assert [each.id for each in good.conversations] == ["s1"]
    assert seen == sorted(seen)
    assert seen[0][0] < seen[-1][0] == seen[-1][1]
    assert import_files(memory, tmp_path / "user.json")[0].error, "a file that was named must be understood"


def test_a_missing_file_is_not_found(memory, file):
    with pytest.raises(turnstore.NotFound, match=r"chat\.jsonl"):
        import_file(memory, file)
