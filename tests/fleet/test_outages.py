"""PostgreSQL goes away: lost connections and replies, silence, and crashes."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from support.agents import exchange, profile, talk, texts
from support.provider import Say
from turnstore import Conflict, StoreUnavailable
from turnstore.engine.loading import LoadedBranch


def test_a_pool_full_of_dead_connections_costs_no_error(connect, relay):
    store = connect(relay.url)
    together = Barrier(8)

    def hold_a_connection(_):
        with store._context.database.transaction():
            together.wait(10)

    with store.conversation("chat", profile()).turn("Hello") as turn, ThreadPoolExecutor(8) as threads:
        list(threads.map(hold_a_connection, range(8)))
        relay.cut()
        exchange(turn, Say("Hi"))
        relay.cut()
        with store._context.database.transaction() as transaction:
            assert transaction.execute("SELECT id FROM {branches}") == [("chat",)]
    assert texts(connect().branch("chat").messages()) == ["Hello", "Hi"]


def test_a_connection_that_the_server_ended_is_replaced(connect, admin):
    chat = connect().conversation("chat", profile())
    admin("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'turnstore'")
    chat.append("Hello")
    assert texts(chat.messages()) == ["Hello"]


def test_a_write_whose_reply_is_lost_is_stored_once(connect, relay):
    store = connect(relay.url)

    def losing(marker):
        relay.lose_one_reply(to=marker.encode())
        return marker

    chat = store.conversation("chat", profile(), owner=losing("the owner"))
    chat.append(losing("Appended"), expect=chat.head)
    with chat.turn(losing("Asked")) as turn:
        exchange(turn, Say(losing("Answered")))
    side = chat.fork(id="side", boundary=losing("Aside"))
    assert relay.lost == 5
    assert texts(connect().branch(side.id).messages()) == ["Appended", "Asked", "Answered", "Aside"]


def test_a_lost_reply_is_still_recognised_once_others_have_written(connect, relay, monkeypatch):
    store = connect(relay.url)
    chat, other = store.conversation("chat", profile()), connect().branch("chat")
    pool = store._context.database._pool

    def take(take=pool.take):
        if relay.lost and len(other.messages()) == 1:
            other.append("Theirs")
        return take()

    monkeypatch.setattr(pool, "take", take)
    relay.lose_one_reply(to=b"Ours")
    chat.append("Ours")
    assert texts(other.messages()) == ["Ours", "Theirs"]


def test_a_lost_reply_does_not_hide_a_real_conflict(connect, relay):
    chat = connect(relay.url).conversation("chat", profile())
    head = chat.head
    connect().branch("chat").append("Same words")
    relay.lose_one_reply(to=b"Same words")
    with pytest.raises(Conflict):
        chat.append("Same words", expect=head)
    assert relay.lost == 1


def test_a_server_that_goes_silent_times_out_and_a_key_settles_the_doubt(connect, relay):
    chat = connect(relay.url, timeout=0.5).conversation("chat", profile())
    relay.silent = True
    with pytest.raises(StoreUnavailable, match=r"no answer came.*may have been stored"):
        chat.append("Hello", key="k")
    relay.silent = False
    relay.cut()
    chat.append("Hello", key="k")
    assert texts(chat.messages()) == ["Hello"]


def test_a_write_that_timed_out_behind_a_lock_does_not_land_later(connect):
    chat = connect(timeout=0.3).conversation("chat", profile())
    with connect()._context.database.transaction() as transaction:
        transaction.execute("UPDATE {branches} SET head = head")
        with pytest.raises(StoreUnavailable):
            chat.append("Too late")
    chat.append("In time")
    assert texts(chat.messages()) == ["In time"]


def test_a_client_that_stalls_in_a_transaction_loses_its_locks(connect):
    chat, stalled = connect().conversation("chat", profile()), connect(timeout=0.3)
    with pytest.raises(StoreUnavailable), stalled._context.database.transaction() as transaction:
        transaction.execute("UPDATE {branches} SET status = 'deleted'")
        chat.append("Hello")
    assert texts(chat.messages()) == ["Hello"]


def test_a_server_that_is_down_is_named_as_the_cause_and_work_resumes(cluster, connect):
    chat = connect(timeout=0.5).conversation("chat", profile())
    cluster.stop()
    try:
        with pytest.raises(StoreUnavailable, match="refused"):
            chat.messages()
    finally:
        cluster.start()
    chat.append("Hello")
    assert texts(chat.messages()) == ["Hello"]


def test_a_crash_loses_only_the_leaving_of_a_turn_and_no_caller_notices(cluster, connect):
    store = connect(wait=0)
    lax = connect(f"{cluster.url}?options=-csynchronous_commit%3Doff")
    left, read, entered = (store.conversation(None, profile()) for _ in range(3))
    last_turns = [left.turn("One"), read.turn("One")]
    for turn in last_turns:
        exchange(turn, Say("Two"))
    crash, flushed_head = cluster.forget_until_restart(), read.head
    lax.conversation("lax", profile()).append("Flushed, though the server is set not to")
    running = entered.turn("One")
    for turn in last_turns:
        turn.close()

    def crash_while_reading(reader):
        if reader.tip.head > flushed_head:
            crash()
        return reader.read(1, reader.tip.head)

    assert len(store._context.journal.scan(read._ref, crash_while_reading).events) == flushed_head
    assert connect().branch(left.id).status == "running", "the crash was meant to lose the leaving"
    assert left.status == "idle"
    assert texts(connect().branch(entered.id).messages()) == ["One"]
    with running:
        exchange(running, Say("Two"))
    for chat in (left, entered):
        talk(chat, "Three", Say("Four"))
        assert texts(chat.messages()) == ["One", "Two", "Three", "Four"]
    assert len(lax.branch("lax").messages()) == 1


def test_no_snapshot_is_saved_of_a_leaving_that_a_crash_took_back(cluster, connect, monkeypatch):
    store = connect()
    turn = store.conversation("chat", profile()).turn("One")
    exchange(turn, Say("Two"))
    crash = cluster.forget_until_restart()
    turn.close()
    crash()
    monkeypatch.setattr(LoadedBranch, "snapshot_due", lambda *_, **__: True)
    store.close()
    assert connect().branch("chat").status == "running", "the crash was meant to lose the leaving"
    assert connect().verify().problems == []


def test_a_turn_whose_leaving_was_lost_keeps_strangers_out_for_its_lease_at_most(cluster, connect):
    crash = cluster.forget_until_restart()
    talk(connect(lease=0.5).conversation("chat", profile()), "One", Say("Two"))
    crash()
    chat = connect(wait=10).branch("chat")
    assert chat.status in ("running", "abandoned")
    talk(chat, "Three", Say("Four"))
    assert texts(chat.messages()) == ["One", "Two", "Three", "Four"]


def test_a_turn_that_cannot_store_its_leaving_is_still_done(connect, admin, schema):
    chat = connect(wait=0).conversation("chat", profile())
    with chat.turn("One") as turn:
        exchange(turn, Say("Two"))
        admin(f"ALTER TABLE {schema}.turnstore_events ADD CONSTRAINT broken CHECK (FALSE) NOT VALID")
    admin(f"ALTER TABLE {schema}.turnstore_events DROP CONSTRAINT broken")
    talk(chat, "Three", Say("Four"))
    assert texts(chat.messages()) == ["One", "Two", "Three", "Four"]
