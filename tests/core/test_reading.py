"""Pages, snapshots, and damage met in ordinary use."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import turnstore
from support.agents import profile, talk, texts
from turnstore import CorruptLog
from turnstore.engine import loading


def paged(listing, **options):
    cursor, items = None, []
    while True:
        page = listing(limit=3, cursor=cursor, **options)
        assert 0 < len(page) <= 3
        items += page
        if (cursor := page.cursor) is None:
            return items


@pytest.mark.parametrize("reverse", [False, True])
def test_pages_add_up_to_the_whole_across_forks_and_rewinds(store, reverse):
    branch = store.conversation("c", profile())
    for n in range(4):
        talk(branch, f"Kept {n}")
        to = branch.head
        talk(branch, f"Undone {n}")
        branch.rewind(to)
        branch = branch.fork()
    order = slice(None, None, -1 if reverse else 1)
    assert texts(branch.transcript())[::2] == [f"Kept {n}" for n in range(4)]
    assert paged(branch.transcript, reverse=reverse) == branch.transcript()[order]
    events = paged(branch.events, reverse=reverse, inherited=True)
    assert [event.point for event in events] == list(range(1, branch.head + 1))[order]
    requests = paged(branch.requests, reverse=reverse, inherited=True)[order]
    assert [request.reply.text for request in requests] == [
        f"About {w} {n}" for n in range(4) for w in ("Kept", "Undone")
    ]
    assert all(request.body == store.replay(request.id).body for request in requests)


@pytest.mark.parametrize("id", ["c@1", "c@999", "c", "missing@5", "c@-5", "c@٥", "@5"])
def test_what_is_not_a_request_is_not_found(memory, id):
    talk(memory.conversation("c", profile()), "Hello")
    with pytest.raises(turnstore.NotFound):
        memory.replay(id)


@pytest.mark.parametrize("damage", ["edit", "drop", "drop the last", "blank"])
@pytest.mark.plain
def test_damage_is_an_error_and_never_a_shorter_or_altered_history(database, damage):
    from turnstore_projections.format import codec

    chat = database.open().conversation("c", profile())
    talk(chat, "Refund 10")
    request = talk(chat, "Thanks")
    point = chat.head if damage == "drop the last" else chat.messages()[0].point
    [(state,)] = database.sql("SELECT state FROM {events} WHERE point = :point", point=point)
    if damage.startswith("drop"):
        database.sql("DELETE FROM {events} WHERE point = :point", point=point)
    else:
        state = state.replace(b"Refund 10", b"Refund 99") if damage == "edit" else codec.destroy(state)
        database.sql("UPDATE {events} SET state = :state WHERE point = :point", point=point, state=state)
    store = database.open()
    branch = store.branch("c")
    for read in (branch.payload, branch.messages, branch.transcript, branch.events, lambda: branch.turn("Hi")):
        with pytest.raises(CorruptLog, match=f"point {point} "):
            read()
    if damage != "drop the last":
        with pytest.raises(CorruptLog):
            store.replay(request.id)


def test_a_damaged_snapshot_is_ignored(database):
    with database.open() as store:
        chat = store.conversation("c", profile("openai-chat"))
        chat.append(*(f"Note {n}" for n in range(loading.SNAPSHOT_FROM)))
        body = chat.payload().body
    [(data,)] = database.sql("SELECT data FROM {snapshots}")
    for damaged in (data, data.replace(b"Note 7", b"Note 8"), data[:-1], data.replace(b'"taken"', b'"token"'), b""):
        database.sql("UPDATE {snapshots} SET data = :data", data=damaged)
        chat = database.open().branch("c")
        assert chat.payload().body == body and len(chat.messages()) == loading.SNAPSHOT_FROM


def test_a_cached_branch_notices_that_the_database_was_restored_under_it(database):
    chat = database.open().conversation("c", profile())
    [(head, link)] = database.sql("SELECT head, hash FROM {branches}")
    chat.append("Lost in the restore")
    database.sql("DELETE FROM {events} WHERE point > :head", head=head)
    database.sql("UPDATE {branches} SET head = :head, hash = :link", head=head, link=link)
    database.open().branch("c").append("Written since")
    chat.append("Last")
    assert texts(chat.messages()) == ["Written since", "Last"]


def test_memory_works_under_threads_and_is_private_to_its_store(memory):
    def converse(n):
        chat = memory.conversation(f"c{n}", profile())
        return [talk(chat, f"Question {turn}") for turn in range(10)] and len(chat.messages())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(converse, range(8))) == [20] * 8
    with turnstore.open(":memory:") as other, pytest.raises(turnstore.NotFound):
        other.branch("c0")


def test_the_forks_that_survive_a_deleted_root_can_be_found(memory):
    chat = memory.conversation("c", profile())
    chat.fork(id="side")
    chat.delete()
    assert [(node.id, node.deleted) for node in memory.tree("c")] == [("c", True), ("side", False)]


def test_a_report_names_the_conversations_that_its_seal_lacks(memory):
    memory.conversation("old", profile())
    seal = memory.seal()
    memory.conversation("new", profile())
    assert (memory.verify(seal=seal).unsealed, memory.verify().unsealed) == (["new"], [])


def test_a_read_only_copy_can_be_audited(new_database, monkeypatch):
    database = new_database("sqlite")
    with database.open() as store:
        request = talk(store.conversation("c", profile()), "Hello")
    os.chmod(database.url, 0o444)
    monkeypatch.setattr(os, "access", lambda *_: False)  # as it is for all but root
    store = database.open()
    assert store.verify().ok and store.replay(request.id).body == request.body
    assert not os.path.exists(f"{database.url}-wal")
    with pytest.raises(turnstore.StoreUnavailable, match="readonly"):
        store.branch("c").append("More")


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("listing", ["transcript", "events"])
@pytest.mark.parametrize("filler", ["x ", "xx"], ids=["in rows", "in blobs"])
def test_a_page_bounded_by_bytes_reads_little_more_than_it_gives(database, monkeypatch, listing, reverse, filler):
    store = database.open(cache_bytes=0)
    chat = store.conversation("chat", profile())
    chat.append(*[f"{number}{filler * 25_000}" for number in range(10)])
    fork = chat.fork()
    fork.append(*[f"{number}{filler * 25_000}" for number in range(10, 20)])
    read = partial(getattr(fork, listing), reverse=reverse)
    whole, pages, query, sizes = read(), [], store._context.database.query, []

    def measured(sql, params):
        rows = query(sql, params)
        sizes[-1] += sum("{blobs}" in sql or len(repr(row)) > 50_000 for row in rows)
        return rows

    monkeypatch.setattr(store._context.database, "query", measured)
    while not pages or pages[-1].cursor is not None:
        sizes.append(0)
        pages.append(read(limit=100, cursor=pages[-1].cursor if pages else None, max_bytes=120_000))
    assert [item for page in pages for item in page] == whole
    assert len(pages) >= 4 and 3 <= max(sizes) <= 10
