"""Threads, os.fork and simultaneous first opens."""

import multiprocessing
import sqlite3
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event, Thread

import pytest

import turnstore
from support.agents import exchange, profile, talk, texts
from turnstore import BranchBusy, InvalidInput, StoreUnavailable

pytestmark = pytest.mark.filterwarnings("ignore:This process .* is multi-threaded:DeprecationWarning")

forks = multiprocessing.get_context("fork")


def child(work, *args):
    process = forks.Process(target=work, args=args, daemon=True)
    process.start()
    return process


def succeed(*children):
    for process in children:
        process.join(30)
    assert [process.exitcode for process in children] == [0] * len(children)


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_first_opens_may_be_simultaneous(new_database, kind):
    databases, together = [new_database(kind) for _ in range(6)], forks.Barrier(6)

    def open_each(number):
        for database in databases:
            together.wait(20)
            with database.open() as store:
                store.conversation("chat", profile()).append(str(number))

    succeed(*[child(open_each, number) for number in range(6)])
    for database in databases:
        assert sorted(texts(database.open().branch("chat").messages())) == list("012345")


def test_a_child_keeps_its_writes_when_the_parent_closes(database):
    store = database.open()
    chat, started, closed = store.conversation("chat", profile()), forks.Event(), forks.Event()

    def write():
        chat.append("Before")
        started.set()
        closed.wait(20)
        for number in range(20):
            chat.append(str(number))

    writer = child(write)
    started.wait(20)
    store.close()
    closed.set()
    succeed(writer)
    assert len(database.open().branch("chat").messages()) == 21


def test_forking_while_threads_write_and_fork_harms_neither_side(database):
    store, stop = database.open(wait=30), Event()
    chat = store.conversation("chat", profile())

    def keep_writing():
        count = 0
        while not stop.wait(0.001):
            count += len(chat.append(state={"n": count})) + 1
        return count

    def write_and_close(number):
        chat.append(f"Child {number}")
        store.close()

    children = []
    forkers = [Thread(target=lambda n=n: children.append(child(write_and_close, n))) for n in range(8)]
    with ThreadPoolExecutor(2) as threads:
        writers = [threads.submit(keep_writing) for _ in range(2)]
        try:
            for act in (Thread.start, Thread.join):
                list(map(act, forkers))
            succeed(*children)
        finally:
            stop.set()
    assert sorted(texts(chat.messages())) == [f"Child {number}" for number in range(8)]
    assert chat.head == 2 + 8 + sum(writer.result() for writer in writers)


def test_a_child_renews_its_own_leases_and_loses_them_when_killed(database):
    chat, entered = database.open(lease=0.5).conversation("chat", profile()), forks.Event()
    talk(chat, "Starts the parent's renewing thread")

    def hold():
        with chat.turn("Slow"):
            entered.set()
            time.sleep(30)

    holder = child(hold)
    try:
        entered.wait(20)
        with pytest.raises(BranchBusy):
            database.open(wait=1).branch("chat").turn("Too soon")
    finally:
        holder.kill()
    talk(database.open(wait=10).branch("chat"), "Now")
    assert texts(chat.messages())[2:] == ["Slow", "Now", "About Now"]


def test_a_program_that_never_closes_its_store_may_write_at_exit_and_ends_quietly(database):
    program = f"""
import atexit
atexit.register(lambda: chat.append("Goodbye"))
import turnstore
chat = turnstore.open({database.url!r}, **{database.options!r}).branch("chat")
"""
    chat = database.open().conversation("chat", profile())
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr, texts(chat.messages())) == (0, "", ["Goodbye"])


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "memory"])
def test_more_threads_than_connections_share_one_store(new_database, memory, kind):
    store = memory if kind == "memory" else new_database(kind).open()

    def converse(number):
        chat = store.conversation(f"chat {number}", profile())
        return [talk(chat, f"{number}.{turn}") for turn in range(3)] and texts(chat.messages())[::2]

    with ThreadPoolExecutor(16) as threads:
        assert list(threads.map(converse, range(16))) == [[f"{n}.{turn}" for turn in range(3)] for n in range(16)]


def test_stores_in_memory_are_separate(memory):
    memory.conversation("chat", profile()).append("Hello")
    with turnstore.open(":memory:") as other:
        assert other.conversation("chat", profile()).messages() == []


def test_a_locked_file_gives_a_typed_error_and_holds_up_no_reader(new_database):
    database = new_database("sqlite")
    patient = database.open()
    chat, other = patient.conversation("chat", profile()), patient.conversation("other", profile())
    with closing(sqlite3.connect(database.url)) as intruder, ThreadPoolExecutor(1) as threads:
        intruder.execute("BEGIN IMMEDIATE")
        waiting = threads.submit(other.append, "Waits")
        with pytest.raises(StoreUnavailable, match="locked"):
            database.open(timeout=0.1).branch("chat").append("Gives up")
        assert (chat.messages(), waiting.done()) == ([], False)
        intruder.rollback()
    assert texts(other.messages()) == ["Waits"]


def test_a_thread_waits_for_another_no_longer_than_the_time_out(new_database):
    store = new_database("sqlite").open(timeout=0.1)
    chat = store.conversation("chat", profile())
    with ThreadPoolExecutor(1) as threads, store._context.database.transaction():
        assert isinstance(threads.submit(chat.append, "Hello").exception(10), StoreUnavailable)


def test_purges_that_meet_wait_for_each_other(new_database):
    database = new_database("sqlite")
    stores = [database.open() for _ in range(2)]
    with closing(sqlite3.connect(database.url)) as reader, ThreadPoolExecutor(2) as threads:
        reader.execute("BEGIN").execute("SELECT count(*) FROM turnstore_events").fetchall()
        purges = [threads.submit(store._context.database.purge) for store in stores]
        time.sleep(0.1)
        reader.rollback()
    assert [purge.exception() for purge in purges] == [None, None]


def test_a_failed_connect_leaves_the_store_usable(tmp_path):
    (tmp_path / "here").mkdir()
    with turnstore.open(tmp_path / "here" / "chats.db") as store:
        chat = store.conversation("chat", profile())
        succeed(child(int))  # a fork makes the store connect afresh
        (tmp_path / "here").rename(tmp_path / "away")
        with pytest.raises(StoreUnavailable):
            chat.append("Refused")
        (tmp_path / "away").rename(tmp_path / "here")
        chat.append("Stored")
        assert texts(chat.messages()) == ["Stored"]


def test_a_path_is_never_read_as_a_uri(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    turnstore.open("file:chats?mode=memory#100%").close()
    assert [path.name for path in tmp_path.iterdir()] == ["file:chats?mode=memory#100%"]


@pytest.mark.parametrize("url", ["host=db password=hunter2", "postgresql+asyncpg://me:hunter2@db/chats", ""])
def test_what_is_meant_for_a_server_never_becomes_a_file(tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput) as raised:
        turnstore.open(url)
    assert "hunter2" not in str(raised.value)
    assert list(tmp_path.iterdir()) == []


def test_sqlite_flushes_every_write_but_leaving_a_turn(new_database):
    store = new_database("sqlite").open()
    chat, writer, levels = store.conversation("chat", profile()), store._context.database._writer, []

    def note():
        levels.append({1: "normal", 2: "full"}[writer.execute("PRAGMA synchronous")[0][0]])

    with chat.turn("Hello") as turn:
        note()
        exchange(turn)
        note()
    note()
    chat.append("Hello")
    note()
    assert levels == ["full", "full", "normal", "full"]
