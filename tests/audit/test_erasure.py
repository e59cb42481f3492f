import io
import subprocess
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime

import pytest

from support import histories
from support.agents import calling, exchange, profile, talk, texts
from support.provider import WIRES, Say, refusal
from turnstore import Erased, Interrupted, InvalidInput, NotFound

SECRET = "zqxjkvwpin"
_GREP = "import glob, sys; sys.exit(any(sys.argv[2].encode() in open(f, 'rb').read() for f in glob.glob(sys.argv[1])))"


def leaks(database, store):
    """Where the secret still is. Another process reads SQLite's files, since closing one here would drop its locks."""
    found = ["tables"] if SECRET.encode() in histories.everything(store) else []
    store.export(file := io.BytesIO())
    found += ["export"] if SECRET.encode() in file.getvalue() else []
    if database.kind == "sqlite" and subprocess.call([sys.executable, "-S", "-c", _GREP, f"{database.url}*", SECRET]):
        found.append("files")
    return found


def planted(store):
    """A conversation whose secret was translated, quoted by an error, inherited and indexed."""
    chat = store.conversation("chat", profile(), owner="ana")
    talk(chat, "Hello.")
    with chat.turn(f"My pin is {SECRET} " + "and so on " * 2000) as turn:
        turn.request()
        turn.fail(f"Cannot take {SECRET}")
        exchange(turn, Say("Noted."))
    talk(chat, "Translated.", profile=profile("openai-chat", "billing"))
    talk(chat.fork(id="side", profile=profile("gemini")), "Inherited.")
    chat.append(state={"quoting:window": SECRET, "own": "kept"})
    assert store.search(SECRET)
    return chat, chat.messages()[2].point


@pytest.mark.parametrize("action", ["redact", "erase"])
@pytest.mark.plain
def test_a_secret_is_nowhere_once_erased(database, action):
    store, other = database.open(), database.open()
    chat, point = planted(store)
    first, *later = chat.requests()
    side = other.branch("side")
    assert SECRET.encode() in side.payload().body and len(leaks(database, store)) >= 2
    for _ in range(2):
        chat.redact(point) if action == "redact" else store.erase(owner="ana")
    assert leaks(database, store) == [] and not other.search(SECRET)
    report = store.verify()
    recorded = [("chat", action), ("side", action)] if action == "redact" else [(None, action)]
    assert report.ok and [(e.branch, e.action) for e in report.erasures] == recorded
    for request in later:
        with pytest.raises(Erased):
            store.replay(request.id)
    if action == "erase":
        with pytest.raises(Erased):
            side.turn("Hello?")
    else:
        request = talk(side, "Go on.")
        chat.redact(point)
        assert SECRET.encode() not in request.body and store.replay(request.id).body == request.body
        assert not store.replay(first.id).erased and chat.state("own") == "kept"


@pytest.mark.parametrize("action", ["redact", "erase"])
def test_an_erasure_wins_its_race_with_forks(database, action):
    store, other = database.open(), database.open()
    chat, point = planted(store)
    racing, done = threading.Event(), threading.Event()

    def keep_forking():
        with suppress(Erased):
            branch = other.branch("chat")
            while not done.is_set():
                talk(branch.fork(profile=profile("bedrock-converse")), "Race.")
                racing.set()

    threads = [threading.Thread(target=keep_forking) for _ in range(3)]
    for thread in threads:
        thread.start()
    try:
        assert racing.wait(20)
        chat.redact(point) if action == "redact" else store.erase("chat")
    finally:
        done.set()
        for thread in threads:
            thread.join()
    assert leaks(database, store) == [] and store.verify().ok


@pytest.mark.parametrize("wire", WIRES)
def test_a_history_stays_sendable_whichever_message_is_redacted(memory, wire):
    chat = memory.conversation("chat", profile(wire))
    with chat.turn("Look.") as turn:
        for call in exchange(turn, calling(2, thinking="Hm."))[1].tool_calls:
            turn.tool_result(call.id, "found")
        exchange(turn)
    for message in reversed(chat.messages()):
        chat.redact(message.point)
        request = talk(chat, "Next.")
        assert refusal(wire, request.body, model=request.model) is None and memory.verify().ok


def test_a_redaction_returns_the_summaries_that_covered_the_message_and_spares_other_branches(memory):
    chat = memory.conversation("chat", profile())
    talk(chat, "One.")
    early = chat.fork()
    kept = talk(early, "Not the same message, at nearly the same point.")
    talk(chat, "A second question.")
    point = chat.messages()[2].point
    chat.fork().compact("Covers it, on a fork.")
    (rewound := chat.fork()).rewind(point - 2)
    rewound.compact("Never saw it.")
    chat.compact("Stops short.", through=point - 1)
    chat.compact("Covers it.")
    assert sorted(texts(chat.redact(point))) == ["Covers it, on a fork.", "Covers it."]
    assert memory.replay(kept.id).body == kept.body
    with pytest.raises(NotFound):
        chat.redact(point + 1)


def test_redacting_a_late_reply_destroys_its_raw_response(database):
    store = database.open()
    chat = store.conversation("chat", profile())
    with chat.turn("Hello.") as turn:
        turn.request()
        chat.interrupt()
        with pytest.raises(Interrupted):
            turn.record({"type": "message", "role": "assistant", "content": [{"type": "text", "text": SECRET}]})
    chat.redact(chat.messages()[-1].point)
    assert leaks(database, store) == []


def test_a_deleted_branch_keeps_what_forks_inherit_until_the_last_one_goes(database):
    store = database.open()
    chat = store.conversation("chat", profile())
    inherited = talk(chat, SECRET)
    middle = chat.fork()
    leaf = middle.fork()
    talk(chat, "Only on the root.")
    assert chat.delete(dry_run=True).messages == chat.delete().messages == 2
    middle.delete()
    assert b"Only on the root" not in histories.everything(store) and chat.delete().events == 0
    assert store.replay(inherited.id).body == inherited.body and SECRET.encode() in talk(leaf, "Still here?").body
    with pytest.raises(NotFound):
        store.branch("chat")
    leaf.delete()
    assert leaks(database, store) == [] and store.verify().ok


def test_an_erasure_takes_one_selector_and_only_what_it_selects(store):
    for id, owner in {"a": "ana", "b": "ana", "c": "anabel", "d": None}.items():
        store.conversation(id, profile(), owner=owner, metadata={"about": ["ana"]}).fork(id=f"{id}-fork")
    store.tenant("other").conversation("a", profile(), owner="ana")
    for wrong in ({}, {"conversation": "a", "owner": "ana"}, {"owner": ""}, {"conversation": "a-fork"}, {"before": 3}):
        with pytest.raises(InvalidInput):
            store.erase(**wrong)
    assert store.erase(owner="ana", dry_run=True).conversations == store.erase(owner="ana").conversations == ["a", "b"]
    assert [store.status(id) for id in "abcd"] == ["erased", "erased", "live", "live"]
    assert store.tenant("other").status("a") == "live"


def test_retention_spares_what_is_active_on_any_branch_even_at_the_last_moment(store, monkeypatch):
    chats = {id: store.conversation(id, profile()) for id in ("idle", "redacted", "forked", "waking")}
    [message] = chats["redacted"].append("Hello.")
    cutoff = datetime.now(UTC)
    chats["redacted"].redact(message.point)
    chats["forked"].fork().append("On a fork.")
    transaction = store._context.database.erasing

    def woken(**options):
        monkeypatch.undo()
        chats["waking"].append("Just in time.")
        return transaction(**options)

    monkeypatch.setattr(store._context.database, "erasing", woken)
    assert store.erase(before=cutoff).conversations == ["idle", "redacted"]


def test_a_damaged_conversation_can_be_erased_and_a_seal_still_shows_the_damage(database):
    store = database.open()
    _, point = planted(store)
    seal = store.seal()
    database.sql("UPDATE {events} SET state = :state WHERE point = :point", state=SECRET.encode() * 9, point=point)
    database.sql("UPDATE {branches} SET head = 3 WHERE id = 'chat'")
    database.sql("DELETE FROM {branches} WHERE id = 'side'")
    store.erase(owner="ana")
    assert leaks(database, store) == [] and not store.verify(seal=seal).ok
