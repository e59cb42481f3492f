import unicodedata

import pytest
from hypothesis import given, settings, strategies as st

from support import transcripts
from support.agents import exchange, profile, talk
from support.provider import Say
from turnstore import WIRES, InvalidInput, NotFound
from turnstore.importers import import_file
from turnstore.log import intake
from turnstore.log.postgres.dialect import Tsvector
from turnstore_projections.catalogue import words


def marked(hit):
    return [hit.snippet[start:stop] for start, stop in hit.matches]


def places(hits):
    return [(hit.branch, hit.point) for hit in hits]


TEXTS = [
    "Crème Brûlée at the CAFÉ",
    unicodedata.normalize("NFD", "naïve résumé"),
    "Straße in Łódź, İstanbul, ΟΔΌΣ",
    "明日は東京タワーに行きます。iPhone15で撮る",
    "京都と関東",
    "서울에서 만나요",
    "ผมชอบกินข้าวผัด",
    "हिन्दी भाषा",
    "ＦＵＬＬ ﬁle 👍️",
    'NOT a "quoted" AND (bracketed) near*: col:umn ^up -down it\'s',
    "nul\0separated get_user_details",
]
QUERIES = {
    "creme BRULEE": ["Crème", "Brûlée"],
    "cafe\u0301": ["CAFÉ"],
    "naive": ["naïve"],
    "STRASSE lodz istanbul οδος": ["Straße", "Łódź", "İstanbul", "ΟΔΌΣ"],
    "東京": ["東京"],
    "タワー 行 iphone15": ["タワー", "行", "iPhone15"],
    "서울": ["서울"],
    "ข้าว": ["ข้าว"],
    "हिन्दी": ["हिन्दी"],
    "full file 👍": ["ＦＵＬＬ", "ﬁle", "👍"],
    'NOT "quoted': ["NOT", "quoted"],
    "near* & (col:umn) | !": ["near", "col", "umn"],
    "\0nul\0 \ud83d": ["nul"],
    "get_user_details " * 20_000: ["get", "user", "details"],
}
MISSES = ["", " \n", '"', "*", "\\", "creme missing", "crem", "京東", "東京都", "हिन", "部" * 50_000, "OR"]


def test_search_folds_case_and_accents_cuts_unspaced_scripts_and_takes_any_query(store):
    store.conversation("a", profile()).append(*TEXTS)
    for query, expected in QUERIES.items():
        assert [marked(hit) for hit in store.search(query)] == [expected], query[:40]
    for query in [*MISSES, " ".join(map(str, range(50_000)))]:
        assert store.search(query) == [], query[:40]


@settings(max_examples=150)
@given(st.text(max_size=400), st.text(min_size=1, max_size=12), st.text(max_size=400))
def test_any_words_of_a_text_are_indexed_and_marked(before, query, after):
    text, sought = unicodedata.normalize("NFC", f"{before} {query} {after}"), words.sought(query)
    if sought:
        indexed = words.terms_of(words.fold(text), "t").split()
        assert set(words.terms_of(f" {' '.join(sought)}", "t").split()) <= set(indexed)
        snippet, matches = words.snippet(text, sought)
        assert snippet.strip("…") in text
        assert any(sought[0] in words.fold(snippet[start:stop]) for start, stop in matches)


def test_a_hit_says_where_and_who(store):
    chat = store.conversation("a", profile())
    talk(chat, "question", Say("é " * 400 + "the needle lies here " + "tail " * 400))
    [hit], reply = store.search("needle"), chat.transcript()[-1]
    assert (hit.conversation, hit.branch, hit.point, hit.time) == ("a", "a", reply.point, reply.time)
    assert (hit.role, hit.kind, hit.agent, marked(hit)) == ("assistant", "message", "support", ["needle"])
    assert hit.snippet.startswith("…é é")
    assert hit.snippet.endswith("tail…")
    assert len(hit.snippet) <= words.SNIPPET + 2


def test_an_inherited_message_is_found_once_and_a_new_one_at_once(store):
    chat = store.conversation("a", profile())
    [first] = chat.append("needle")
    fork = chat.fork().fork(id="fork")
    assert places(store.search("needle")) == [("a", first.point)]
    [second] = fork.append("needle again")
    assert places(store.search("needle")) == [("fork", second.point), ("a", first.point)]


@pytest.mark.parametrize("wire", WIRES)
def test_tool_calls_and_results_are_searched_but_not_the_wire_s_own_words(memory, wire):
    with memory.conversation("a", profile(wire)).turn("go") as turn:
        _, reply = exchange(turn, Say(calls=[("lookup", {"zebra": "first\nparcel"})]))
        turn.tool_result(reply.tool_calls[0].id, '{"note": "line\\nZ\\u00fcrich \\ud83d"}')
    assert [hit.role for hit in memory.search("lookup parcel")] == ["assistant"]
    assert [marked(hit) for hit in memory.search("zurich")] == [["Zürich"]]
    assert memory.search("role") == []


def test_search_keeps_to_its_tenant_owner_and_conversation(store):
    for tenant, id, owner in [("default", "a", "ada"), ("default", "b", "bob"), ("other", "c", "ada")]:
        store.tenant(tenant).conversation(id, profile(), owner=owner).fork().append("needle")
    assert [hit.conversation for hit in store.tenant("other").search("needle")] == ["c"]
    assert [hit.conversation for hit in store.search("needle")] == ["b", "a"]
    assert [hit.conversation for hit in store.search("needle", owner="ada")] == ["a"]
    assert [hit.conversation for hit in store.search("needle", conversation="b", owner="bob")] == ["b"]
    for foreign in ({"conversation": "c"}, {"conversation": "b", "owner": "ada"}):
        with pytest.raises(NotFound):
            store.search("needle", **foreign)


def test_words_whose_hashes_meet_are_told_apart_and_so_are_tenants(store, monkeypatch):
    monkeypatch.setattr(words, "crc32", lambda *_: 7)
    [needle, *_] = store.conversation("a", profile()).append("needle", *["hay"] * 30)
    store.tenant("other").conversation("b", profile()).append("needle")
    store.tenant("other").search("needle")
    assert places(store.search("needle", limit=1)) == [("a", needle.point)]


def test_pages_are_newest_first_and_miss_nothing(store):
    stored = [m for id in "abc" for m in store.conversation(id, profile()).append("needle", "hay", "needle", "needle")]
    seen = page = store.search("needle", limit=2)
    while page.cursor:
        seen = [*seen, *(page := store.search("needle", limit=2, cursor=page.cursor))]
    assert places(seen) == places(message for message in reversed(stored) if message.text == "needle")


def test_a_rewound_message_is_found_only_where_a_fork_still_shows_it(store):
    chat = store.conversation("a", profile())
    kept, inherited, _ = chat.append("needle", "needle", "needle")
    chat.fork(inherited.point, id="fork")
    chat.rewind(kept.point)
    assert places(store.search("needle")) == [("fork", inherited.point), ("a", kept.point)]


def test_words_far_apart_in_a_message_of_very_many_are_found_together(store):
    count = Tsvector.ROW // 9 + 20_000
    store.conversation("a", profile(), owner="ada").append(" ".join(f"w{n}" for n in range(count)))
    spread = " ".join(f"w{n}" for n in range(0, count, count // 40))
    assert len(store.search(spread, owner="ada")) == 1
    assert store.search(f"{spread} absent") == []


def test_a_long_text_loses_no_pair_between_its_pieces_and_stops_at_the_limit(monkeypatch):
    def terms(text):
        return set(words.terms_of(words.fold(text), "t").split())

    for padding in range(499_994, 500_001):
        assert terms("東京 last") <= terms(f"{'.' * padding}東京 last")
    monkeypatch.setattr(words, "MAX_TERMS", 1)
    assert terms(f"first{' ' * 600_000}last") == terms("first")


def test_a_message_damaged_since_it_was_indexed_is_reported_among_the_hits(database, store):
    broken, _ = store.conversation("a", profile()).append("needle", "needle")
    store.search("needle")
    database.sql("UPDATE {events} SET topic = 'nonsense' WHERE point = :point", point=broken.point)
    whole, damaged = store.search("needle")
    assert (whole.damage, damaged.snippet) == (None, "")
    assert f"point {broken.point}" in damaged.damage


@pytest.mark.parametrize("bad", [{"query": None}, {"limit": 0}, {"cursor": "1_2"}, {"owner": ""}, {"conversation": 1}])
def test_bad_arguments_are_refused(memory, bad):
    with pytest.raises(InvalidInput):
        memory.search(**{"query": "x", **bad})


@pytest.mark.parametrize("scope", [{"owner": "user-3"}, {"conversation": "chat-3"}])
def test_a_narrow_search_indexes_what_it_needs_and_a_share_of_the_rest(store, monkeypatch, scope):
    monkeypatch.setattr("turnstore.catalogue.catching_up.SHARE", 8)
    for number in range(8):
        store.conversation(f"chat-{number}", profile(), owner=f"user-{number}").append("A pineapple.")
    behind = []
    for _ in range(4):
        assert [hit.conversation for hit in store.search("pineapple", **scope)] == ["chat-3"]
        behind.append(len(intake.backlog(store._context.database, "indexed", "default")))
    assert behind == [5, 3, 1, 0] and len(store.search("pineapple")) == 8


def test_an_import_or_a_restore_leaves_nothing_for_a_query_to_take_in(store, memory, tmp_path):
    transcripts.busy_session().save(tmp_path / "session.jsonl")
    import_file(memory, tmp_path / "session.jsonl")
    memory.export(tmp_path / "all.jsonl")
    assert store.restore(tmp_path / "all.jsonl").added
    for loaded in (memory, store):
        assert [intake.backlog(loaded._context.database, stage, "default") for stage in ("listed", "indexed")] == [
            [],
            [],
        ]
