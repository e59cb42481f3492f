from pathlib import Path

import pytest

from support.agents import profile, talk
from turnstore import Erased
from turnstore.catalogue import catching_up
from turnstore.log import catalogue, intake
from turnstore.log.sqlite.dialect import Fts5
from turnstore_projections.catalogue import words

SECRET = "zebrafinch"
TERM = words.terms_of(SECRET, "default")


def indexed_terms(database):
    if database.kind == "postgres":
        return " ".join(row[0] for row in database.sql("SELECT CAST(terms AS TEXT) FROM {documents}"))
    shards = (database.sql(f"SELECT block FROM {{terms_{shard}_data}}") for shard in range(Fts5.SHARDS))
    return b"".join(row[0] for rows in shards for row in rows).decode("latin-1")


@pytest.mark.parametrize("how", ["redact", "delete", "erase"])
@pytest.mark.plain
def test_erasure_leaves_no_trace_and_spares_the_rest(database, store, how):
    for number in range(40):  # enough to share every shard
        store.conversation(f"other{number}", profile()).append("common")
    chat = store.conversation("a", profile(), owner="ada")
    fork = chat.fork()
    [message] = fork.append(f"common {SECRET}")
    assert (len(store.search(SECRET)), store.conversations()[0].preview) == (1, message.text)
    assert TERM[2:] in indexed_terms(database)  # FTS5 may leave out a prefix that the term before it shares
    {"redact": lambda: fork.redact(message.point), "delete": fork.delete, "erase": lambda: store.erase("a")}[how]()
    assert TERM[2:] not in indexed_terms(database)
    if database.kind == "sqlite":
        for file in (database.url, f"{database.url}-wal"):
            assert not any(trace.encode() in Path(file).read_bytes() for trace in (SECRET, TERM[2:]))
    assert store.search(SECRET) == []
    assert len(store.search("common", limit=100)) == 40
    mine = [(listing.preview, listing.messages) for listing in store.conversations(owner="ada")]
    assert mine == ([] if how == "erase" else [("", 0)])


@pytest.mark.parametrize("stage", ["listed", "indexed"])
def test_what_was_read_before_an_erasure_is_not_stored_after_it(database, store, monkeypatch, stage):
    chat = store.conversation("a", profile())
    message, _ = chat.append(SECRET, "common")
    if stage == "indexed":
        store.conversations()
    read = catching_up._read

    def overtaken(*arguments):
        monkeypatch.undo()
        stretch, other = read(*arguments), database.open()
        other.branch("a").redact(message.point)
        if stage == "indexed":
            other.conversations()
        return stretch

    monkeypatch.setattr(catching_up, "_read", overtaken)
    assert len(store.search("common")) == 1
    assert store.conversations()[0].preview == "common"
    assert TERM[2:] not in indexed_terms(database)


@pytest.mark.parametrize("searching", [False, True])
def test_an_erasure_just_before_a_query_reads_hides_nothing_else(database, store, monkeypatch, searching):
    message, _ = store.conversation("a", profile()).append(SECRET, "common")
    name = "candidates" if searching else "latest"

    def overtaken(*arguments):
        monkeypatch.undo()
        database.open().branch("a").redact(message.point)
        return getattr(catalogue, name)(*arguments)

    monkeypatch.setattr(catalogue, name, overtaken)
    assert len(store.search("common") if searching else store.conversations()) == 1


def test_a_deleted_branch_s_messages_are_found_in_the_fork_that_inherits_them(store):
    chat = store.conversation("a", profile(), owner="ada")
    talk(chat, "inherited")
    fork = chat.fork(id="fork")
    talk(chat, "private")
    store.search("private")
    chat.delete()
    assert {hit.branch for hit in store.search("inherited", conversation="a", owner="ada")} == {"fork"}
    assert store.search("private") == []
    assert [(each.id, each.branches, each.latest_branch) for each in store.conversations()] == [("a", 1, "fork")]
    fork.delete()
    assert store.conversations() == store.search("inherited") == []


def test_an_erased_conversation_cannot_be_searched(store):
    store.conversation("a", profile())
    store.erase("a")
    with pytest.raises(Erased):
        store.search("anything", conversation="a")


def test_a_redaction_during_indexing_leaves_no_fork_out_of_its_owners_searches(database, store, monkeypatch):
    chat = store.conversation("a", profile(), owner="ada")
    [card] = chat.append(SECRET)
    store.search(SECRET)
    chat.fork().append("pineapple")
    lags = intake.lags

    def overtaken(*arguments):  # Only the fork was behind when the search looked.
        monkeypatch.undo()
        database.open().branch("a").redact(card.point)
        return lags(*arguments)

    monkeypatch.setattr(intake, "lags", overtaken)
    assert len(store.search("pineapple", owner="ada")) == len(database.open().search("pineapple", owner="ada")) == 1


def test_queries_read_rows_in_proportion_to_the_forks_after_erasures_and_rewinds(store, monkeypatch):
    rows, query = [], store._context.database.query
    monkeypatch.setattr(store._context.database, "query", lambda *given: rows.extend(found := query(*given)) or found)

    def costs(forks):
        chat = store.conversation(profile=profile())
        [card] = chat.append(SECRET)
        for _ in range(forks):
            talk(fork := chat.fork(), "kept")
            fork.rewind(fork.append("undone")[0].point - 1)
        chat.redact(card.point)
        for read in (
            store.conversations,
            lambda: store.search("kept", conversation=chat.id, limit=100),
            lambda: store.search("undone", conversation=chat.id),
            lambda: chat.ledger(forks=True),
            lambda: [store.branch(node.id).transcript() for node in chat.tree()],
        ):
            rows.clear()
            read()
            yield len(rows)

    few, many = list(costs(8)), list(costs(32))
    assert all(large <= 4.2 * small for small, large in zip(few, many, strict=True)), (few, many)
