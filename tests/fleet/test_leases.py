"""A live turn keeps its branch whatever else the process or the database is doing, and a dead one shows as dead."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.agents import exchange, profile, talk
from turnstore import BranchBusy, InvalidInput

LEASE = 1


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_dead_holder_shows_as_abandoned_until_the_next_turn(database):
    chat = database.open().conversation("chat", profile())
    chat.turn("Hello").detach()
    assert chat.status == "running"
    database.sql("UPDATE {branches} SET beat = beat - 21, lease = 0.1")
    assert chat.status == "abandoned"
    talk(chat, "Again")
    assert chat.status == "idle"


def test_one_statement_renews_every_turn_and_reads_no_branch(database, monkeypatch):
    store = database.open(lease=LEASE, cache_bytes=0)
    turns = [store.conversation(None, profile()).turn("Hello") for _ in range(40)]
    engine, calls = store._context.database, []
    for name in ("write", "query"):
        real = getattr(engine, name)
        monkeypatch.setattr(engine, name, lambda *args, name=name, real=real: (real(*args), calls.append(name))[0])
    database.sql("UPDATE {branches} SET beat = 0")
    eventually(lambda: not database.sql("SELECT 1 FROM {branches} WHERE beat = 0"))
    assert len(calls) < len(turns) / 2


def test_a_holder_that_was_replaced_does_not_keep_its_dead_successor_alive(database):
    chat = database.open(lease=0.2).conversation("chat", profile())
    replaced = chat.turn("First")
    database.open(lease=0.2).branch("chat").turn("Second", interrupt=True).detach()
    eventually(lambda: chat.status == "abandoned")
    replaced.renew()
    assert (chat.status, replaced.interrupted) == ("abandoned", True)


def test_a_detached_turn_is_kept_for_as_long_as_was_asked(database):
    chat = database.open(lease=LEASE).conversation("chat", profile())
    turn = chat.turn("Hello")
    with pytest.raises(InvalidInput):
        turn.detach(keep="long")
    turn.detach(keep=60)
    with pytest.raises(BranchBusy):
        database.open(wait=1.5 * LEASE).branch("chat").turn("Mine")
    chat.rejoin(turn.token).detach()
    eventually(lambda: chat.status == "abandoned")


def test_one_locked_row_does_not_lapse_the_leases_of_other_branches(new_database):
    database = new_database("postgres")
    store, rival = database.open(lease=LEASE), database.open(wait=2 * LEASE)
    locked, free = (store.conversation(id, profile()) for id in ("locked", "free"))
    with locked.turn("Hello"), free.turn("Hello"), database.open()._context.database.transaction() as transaction:
        transaction.execute("UPDATE {branches} SET head = head WHERE id = 'locked'")
        with pytest.raises(BranchBusy):
            rival.branch("free").turn("Mine")


def test_a_lock_that_outlasts_the_lease_does_not_cost_a_live_turn_its_branch(database):
    chat, rival = database.open(lease=LEASE).conversation("chat", profile()), database.open(wait=0).branch("chat")
    with chat.turn("Hello") as turn, ThreadPoolExecutor(1) as threads:
        with database.open()._context.database.transaction() as transaction:
            transaction.execute("UPDATE {branches} SET beat = beat")
            eventually(lambda: rival.status == "abandoned")
            attempt = threads.submit(rival.turn, "Mine")
            time.sleep(0.7 * LEASE)  # This is longer than the moment that a silent holder is given.
        assert isinstance(attempt.exception(), BranchBusy)
        exchange(turn)
