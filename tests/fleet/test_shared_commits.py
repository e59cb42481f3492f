"""On SQLite, appends that wait for the connection at the same time share one commit."""

import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.agents import profile, texts
from turnstore import Conflict, StoreUnavailable


@pytest.fixture
def database(new_database):
    return new_database("sqlite")


def together(store, *works):
    """Runs each in a thread, and lets them write once all are waiting. Gives their errors, and the statements run."""
    database, statements = store._context.database, []
    database._writer.open().set_trace_callback(statements.append)
    with ThreadPoolExecutor(len(works)) as threads:
        with database._writer:
            jobs = [threads.submit(work) for work in works]
            while len(database._appender._waiting) < len(works):
                time.sleep(0.001)
        return [job.exception() for job in jobs], statements


def chats_in(store):
    return [store.conversation(f"chat-{number}", profile()) for number in range(4)]


def test_waiting_appends_share_one_flush_and_each_is_judged_by_its_own_guard(database):
    chats = chats_in(store := database.open())
    turn = store.conversation("running", profile()).turn("Hello.")
    database.open().branch("chat-0").append("From another process.")
    appends = [lambda chat=chat: chat.append("Mine.", expect=2) for chat in chats]
    errors, statements = together(store, turn.close, *appends)  # Leaving a turn needs no flush, but the others do.
    assert [type(error) for error in errors] == [type(None), Conflict, *[type(None)] * 3]
    assert statements.count("COMMIT") == 1 and not [each for each in statements if "NORMAL" in each]
    stored = [texts(chat.messages()) for chat in chats_in(database.open())]
    assert stored == [["From another process."], *[["Mine."]] * 3] and store.verify().ok


def test_a_statement_that_fails_fails_only_its_own_append(database):
    chats = chats_in(store := database.open())
    database.sql(
        f"""CREATE TRIGGER failing BEFORE INSERT ON {{events}} WHEN new.conversation = {chats[2]._ref.conversation}
        BEGIN SELECT abs(-9223372036854775807 - 1); END"""
    )
    errors, _ = together(store, *(lambda chat=chat: chat.append("Mine.") for chat in chats))
    assert [isinstance(error, StoreUnavailable) for error in errors] == [False, False, True, False]
    assert [len(chat.messages()) for chat in chats] == [1, 1, 0, 1] and store.verify().ok


def test_a_commit_that_fails_acknowledges_no_append_and_repeats_none(database, monkeypatch):
    chats = chats_in(store := database.open())

    def stored_but_failed(commit=store._context.database._writer.commit):
        commit()
        (error := sqlite3.OperationalError("disk I/O error")).sqlite_errorname = "SQLITE_IOERR_FSYNC"
        raise error

    monkeypatch.setattr(store._context.database._writer, "commit", stored_but_failed)
    errors, _ = together(store, *(lambda chat=chat: chat.append("Mine.") for chat in chats))
    assert all(isinstance(error, StoreUnavailable) for error in errors)
    assert [len(chat.messages()) for chat in chats] == [1] * 4
