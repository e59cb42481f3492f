import gc
import tracemalloc

import pytest

import turnstore
from support.agents import profile, talk, texts


def cached(store):
    return [slot.ref.id for slot in store._context.journal.cache.slots()]


def test_a_store_with_no_cache_gives_the_same_bytes(database):
    warm, cold = database.open().conversation("chat", profile()), database.open(cache_bytes=0)
    for number in range(4):
        talk(cold.branch("chat") if number % 2 else warm, f"Question {number}")
        assert cold.branch("chat").payload().body == warm.payload().body
    assert cached(cold) == []


def test_the_least_recently_used_branch_goes_first():
    with turnstore.open(":memory:", cache_bytes=350_000) as store:
        chats = {id: store.conversation(id, profile()) for id in "abcd"}
        for id in "abc":
            chats[id].append(id * 100_000)
        chats["a"].messages()
        chats["d"].append("d" * 100_000)
        assert cached(store) == ["c", "a", "d"]
        assert texts(chats["b"].messages()) == ["b" * 100_000]


def test_a_branch_too_large_for_the_cache_evicts_no_other():
    with turnstore.open(":memory:", cache_bytes=100_000) as store:
        store.conversation("small", profile())
        for id in ("large", "larger"):
            store.conversation(id, profile()).append("x" * 200_000)
        assert cached(store) == ["small", "larger"]


@pytest.mark.parametrize("cache_bytes", [100, 60_000])
def test_a_branch_that_outgrew_the_cache_is_not_read_again_for_a_write_or_a_renewal(database, monkeypatch, cache_bytes):
    store = database.open(cache_bytes=cache_bytes)
    chat = store.conversation("chat", profile())
    chat.append(*[f"{number} " + "x" * 1000 for number in range(200)])
    talk(chat, "Hello")
    read, rows = [], store._context.log.rows
    monkeypatch.setattr(store._context.log, "rows", lambda *args: read.extend(found := rows(*args)) or found)
    for number in range(5):
        chat.append(f"Note {number}")
    with chat.turn("Go on") as turn:
        turn.renew()
        assert not turn.interrupted
        assert len(read) < 10
        assert turn.request().body == database.open().branch("chat").payload().body


@pytest.mark.parametrize(("conversations", "turns", "words"), [(200, 0, 0), (100, 1, 5), (12, 15, 5), (20, 2, 5000)])
def test_the_memory_that_is_held_stays_within_the_bound(conversations, turns, words):
    bound = 500_000
    with turnstore.open(":memory:", cache_bytes=bound) as store:
        agent = profile()
        talk(store.conversation(None, agent), "Import what a turn needs")
        tracemalloc.start()
        try:
            for _ in range(conversations):
                chat = store.conversation(None, agent)
                for _ in range(turns):
                    talk(chat, "word " * words)
            gc.collect()
            held = tracemalloc.get_traced_memory()[0]
            assert 1 < len(cached(store)) < conversations
            store._context.journal.cache.clear()
            gc.collect()
            held -= tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()
    assert bound / 4 < held <= bound
