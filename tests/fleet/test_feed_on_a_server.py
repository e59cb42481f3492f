"""The feed on a PostgreSQL server that crashes, or may only be read."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from support.agents import exchange, profile, talk
from turnstore import StoreUnavailable
from turnstore.log import feed


def test_a_crash_takes_back_nothing_that_a_follower_has_seen(cluster, connect):
    store = connect(wait=0)
    chat = store.conversation("chat", profile())
    store.changes()
    exchange(turn := chat.turn("One"))
    crash = cluster.forget_until_restart()
    turn.close()  # This is the one write that is not flushed.
    seen = store.changes(content=True)
    crash()
    assert seen[-1].topic == "left"
    talk(connect().conversation("other", profile()), "Two")
    later = store.changes(after=seen.cursor, content=True)
    assert {entry.branch for entry in later} == {"other"} and store.changes(content=True) == seen + later


def test_numbering_holds_up_an_erasure_but_no_turn(connect, admin, schema, monkeypatch):
    store, other, number = connect(), connect(), feed.number
    chat = other.conversation("chat", profile())

    def overtaken(*arguments):
        monkeypatch.undo()
        number(*arguments)
        talk(chat, "One")
        assert wait([pool.submit(other.erase, "chat")], 0.3).not_done

    monkeypatch.setattr(feed, "number", overtaken)
    with ThreadPoolExecutor() as pool:
        store.changes(limit=1)
    assert [entry.topic for entry in store.changes()] == ["tombstone"]
    assert admin(f"SELECT last_point FROM {schema}.turnstore_feed_runs") == [(0,)]


def test_a_read_only_server_gives_what_is_numbered_and_never_stands_still(cluster, connect):
    chat = connect().conversation("chat", profile())
    replica = connect(f"{cluster.url}?options=-cdefault_transaction_read_only%3Don")
    numbered = connect().changes()
    assert replica.changes() == numbered
    chat.append("More.")
    with pytest.raises(StoreUnavailable, match="primary"):
        replica.changes(after=numbered.cursor)
