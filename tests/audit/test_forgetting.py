"""What is left of an erased conversation, and what its id can be used for."""

import io
import threading
from datetime import UTC, datetime, timedelta

import pytest

import turnstore
from support import histories, released, transcripts
from support.agents import calling, exchange, profile, talk, texts
from support.provider import Say, Server
from support.serving import client_for
from turnstore import Annotated, Conflict, Erased, InvalidInput, NotFound, StoredState
from turnstore.importers import import_file
from turnstore.log import tombstones

PHONE, CARD = "+15550199", "My card is 4111 1111 1111 1111."


def exported(store, **selection):
    store.export(file := io.BytesIO(), **selection)
    return file.getvalue()


def spent(store):
    rows = tombstones.rows_of(store._context.database.query, None)
    return [day for row in rows for day in tombstones.record_in(row).spent]


def test_no_id_tool_name_or_text_remains(database):
    store = database.open()
    chat = store.conversation(PHONE, profile(), owner="ana-7", metadata={"city": "Lisbon"})
    with chat.turn(CARD) as turn:
        for call in exchange(turn, calling())[1].tool_calls:
            turn.tool_result(call.id, "shipped")
        exchange(turn)
    talk(chat.fork(id=f"{PHONE}-side"), "Aside.")
    assert store.search("card") and store.conversations()
    planted = [word.encode() for word in (PHONE, "ana-7", "Lisbon", "4111 1111", call.name, call.id)]
    assert call.name.encode() in histories.everything(store)
    erase = {"json": {"owner": "ana-7"}, "headers": {"Idempotency-Key": "once"}}
    assert client_for(store).post("/v1/erase", **erase).json()["conversations"] == [PHONE]
    left = histories.everything(store) + exported(store) + store.seal().dumps()
    left += released.raw_files(database)
    assert [word for word in planted if word in left] == []
    assert store.status(PHONE) == store.status(f"{PHONE}-side") == "erased" and store.verify().ok

    talk(store.conversation(PHONE, profile(), owner="ana-7"), "I am back.")
    assert client_for(store).post("/v1/erase", **erase).json()["messages"] == 6 and store.status(PHONE) == "live"


@pytest.mark.parametrize("way", ["erase", "delete"])
def test_the_id_starts_afresh_and_nothing_old_reaches_it(database, way):
    store, other = database.open(), database.open()
    old = store.conversation(PHONE, profile(), owner="ana")
    request = talk(old, "First life.")
    side, running = old.fork(id="side"), old.turn("Running.")
    elsewhere, mark = other.branch(PHONE), old.changes().mark
    assert elsewhere.payload()
    store.erase(PHONE) if way == "erase" else (old.delete(), side.delete())
    gone = Erased if way == "erase" else NotFound
    with pytest.raises(gone):
        store.conversation(PHONE)

    new = other.conversation(PHONE, profile(), owner="bo")
    fresh = talk(new, "Second life.")
    assert (fresh.point, fresh.id) == (request.point, f"{request.id}.1") and b"First" not in fresh.body
    assert store.replay(fresh.id).body == fresh.body and new.ledger()[0].request == fresh.id
    stale = [old.payload, elsewhere.payload, old.transcript, old.fork, running.request, lambda: elsewhere.append("Hi")]
    for use in stale:
        with pytest.raises(gone):
            use()
    with pytest.raises(Erased):
        store.replay(request.id)
    with pytest.raises(NotFound):
        store.replay(f"{request.id}.2")
    assert new.changes(mark).afresh and len(new.messages()) == 2
    assert talk(new.fork(id="side"), "A fork's id is free too.").id.endswith(".1")
    [answered] = {
        m["request"] for m in client_for(store).get("/v1/branch/outline?branch=side&limit=2").json()["items"]
    } - {None}
    assert answered == fresh.id
    assert [(each.id, each.owner) for each in store.conversations()] == [(PHONE, "bo")]
    assert not store.search("first") and store.verify().ok


def test_a_deleted_branch_keeps_its_id_while_its_conversation_lives(store):
    chat = store.conversation("chat", profile())
    chat.fork(id="side")
    chat.delete()
    with pytest.raises(NotFound, match="stays taken"):
        store.conversation("chat", profile())
    with pytest.raises(Conflict):
        store.branch("side").fork(id="chat")


def test_callers_that_race_for_an_erased_id_share_one_new_conversation(database):
    stores = [database.open() for _ in range(4)]
    stores[0].conversation(PHONE, profile())
    stores[0].erase(PHONE)
    start = threading.Barrier(len(stores))

    def come_back(store):
        start.wait()
        store.conversation(PHONE, profile()).append("Hello.")

    threads = [threading.Thread(target=come_back, args=[store]) for store in stores]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert len(stores[0].branch(PHONE).messages()) == 4 and stores[0].verify().ok


def test_a_recording_client_starts_afresh_too(memory):
    body = {"model": "claude-opus-5-5", "max_tokens": 9, "messages": [{"role": "user", "content": "Hello."}]}
    with Server() as server, turnstore.recording(memory, PHONE) as client:
        for _ in range(2):
            client.post(f"{server.url}/v1/messages", json=body, headers={"x-api-key": "key"}).raise_for_status()
            assert memory.erase(PHONE).requests == 1


def test_an_old_bundle_or_file_brings_nothing_back(store, tmp_path):
    talk(store.conversation(PHONE, profile()), CARD)
    transcripts.busy_session().save(path := tmp_path / "session.jsonl")
    [imported] = import_file(store, path).conversations
    bundle = exported(store)
    store.erase(PHONE), store.erase(imported.id)
    assert not import_file(store, path).conversations and store.status(imported.id) == "erased"
    for _ in range(2):
        assert store.restore(io.BytesIO(bundle)).erased == 2 and b"4111 1111" not in histories.everything(store)
        store.conversation(PHONE, profile())
    assert store.branch(PHONE).messages() == []


def test_a_bundle_carries_erasures_and_later_lives(new_database, database):
    store, copy = database.open(), new_database("sqlite").open()
    talk(store.conversation(PHONE, profile()), CARD)
    first, seal = exported(store), store.seal()
    copy.restore(io.BytesIO(first))
    store.erase(PHONE, reason="request 9")
    request = talk(store.conversation(PHONE, profile()), "Back again.")
    for selection in ({}, {"ids": [PHONE]}):
        assert (
            turnstore.Bundle(io.BytesIO(exported(store, **selection)), key=database.options.get("key"))
            .verify(seal=seal)
            .ok
        )
    for target in (copy, new_database(database.kind).open()):
        assert target.restore(io.BytesIO(exported(store))).tombstones == 1
        assert target.restore(io.BytesIO(first)).erased == 1 and b"4111 1111" not in histories.everything(target)
        assert target.replay(request.id).body == request.body and spent(target) == spent(store)
        assert target.verify(seal=store.seal()).ok and target.verify(seal=seal).ok


@pytest.mark.parametrize("how", ["written since", "another conversation"])
def test_a_tombstone_buries_only_what_its_erasure_saw(new_database, how):
    store, copy = new_database("sqlite").open(), new_database("sqlite").open()
    talk(store.conversation(PHONE, profile()), CARD)
    if how == "written since":
        copy.restore(io.BytesIO(exported(store)))
    copy.conversation(PHONE, profile()).append("Only here.")
    store.erase(PHONE)
    with pytest.raises(Conflict):
        copy.restore(io.BytesIO(exported(store)))
    assert copy.branch(PHONE).messages()[-1].text == "Only here."


def test_an_earlier_seal_verifies_and_reports_the_erasure(database):
    store = database.open()
    talk(chat := store.conversation(PHONE, profile()), "One.")
    early = store.seal()
    talk(chat.fork(id="side"), "Two.")
    late = store.seal()
    store.erase(PHONE, reason="request 9")
    store.conversation(PHONE, profile())
    for report in (store.verify(seal=early), store.verify(seal=late), store.verify(PHONE, seal=late)):
        assert report.ok and report.unsealed == [PHONE]
        assert [(e.conversation, e.action, e.reason) for e in report.erasures] == [(PHONE, "erase", "request 9")]
    assert [erasure.conversation for erasure in store.verify().erasures] == [None]

    after = store.seal()
    database.sql("DELETE FROM {tombstones}")
    assert not store.verify(seal=late).ok and not store.verify(seal=after).ok


def test_an_erasure_does_not_hide_a_cut_tail(database):
    store = database.open()
    talk(store.conversation(PHONE, profile()), "One.")
    seal = store.seal()
    database.sql("UPDATE {branches} SET head = head - 1")
    store.erase(PHONE)
    assert not store.verify(seal=seal).ok


def test_token_counts_outlive_every_erasure(database):
    store = database.open()
    chat = store.conversation(PHONE, profile(), owner="ana")
    talk(chat, "One.")
    talk(helper := chat.fork(profile=profile("openai-chat", "titles")), "A title?")
    [whole], reply = (each.usage for each in store.conversations()), chat.messages()[1]
    models = {chat.profile.model, helper.profile.model}
    chat.redact(reply.point)
    helper.delete()
    assert whole.output > reply.usage.output > 0 and chat.requests()[0].usage == reply.usage
    assert [each.usage for each in store.conversations()] == [whole] and store.verify().ok
    store.erase(owner="ana")
    days = spent(store)
    assert {day.model for day in days} == models and {day.day for day in days} == {str(reply.time.date())}
    assert [sum(counts) for counts in zip(*(day[-4:] for day in days), strict=True)] == list(whole)


def test_erasing_and_listing_agree_on_activity(store, tmp_path):
    long_ago = datetime(2020, 1, 1, tzinfo=UTC)
    names = ("silent", "old", "forked", "redacted", "spoken", "state", "turn", "other owner")
    chats = {id: store.conversation(id, profile(), owner="bo" if id == "other owner" else "ana") for id in names}
    [message] = chats["redacted"].append("Hello.")
    cutoff = datetime.now(UTC)
    chats["old"].append(Annotated("Said long ago.", long_ago), state={"turnstore.import": {}})
    chats["forked"].fork()
    chats["redacted"].redact(message.point)
    chats["spoken"].fork().append("On a fork.")
    chats["state"].append(state={"step": 1})
    chats["turn"].turn("Hello.").close()
    store.conversation("new", profile(), owner="ana")
    for time in (long_ago, long_ago + timedelta(days=1), cutoff):
        listed = sorted(each.id for each in store.conversations(until=time))
        assert store.erase(before=time, dry_run=True).conversations == listed
    assert store.erase(owner="ana", before=cutoff).conversations == ["forked", "old", "redacted", "silent"]
    with pytest.raises(InvalidInput):
        store.erase(owner=None, before=cutoff)
    assert client_for(store).post("/v1/erase", json={"owner": None, "before": str(cutoff)}).status_code == 422
    assert store.status("other owner") == "live"


def test_a_redaction_destroys_later_replies_and_summaries_that_repeat_it_and_names_the_rest(store):
    chat = store.conversation("chat", profile())
    talk(chat, "Hello.")
    [elsewhere] = chat.fork(id="early").append(f"Again: {CARD}")
    talk(chat, CARD, Say(f'You said "{CARD}"'))
    point = chat.messages()[2].point
    talk(chat, "Translated.", profile=profile("gemini", "billing"))
    chat.fork(id="summed").compact(f"The user wrote: {CARD}")
    chat.append(state={"last": "Hello."})
    chat.append(state={"last": {"text": CARD}})
    message, state = chat.redact(point)
    assert (message.branch, message.point) == ("early", elsewhere.point)
    assert isinstance(state, StoredState) and (state.name, state.point) == ("last", chat.head - 1)
    assert all(b"4111 1111" not in talk(store.branch(id), "Go on.").body for id in ("chat", "summed"))
    for repeat in (message, state):
        assert store.branch(repeat.branch).redact(repeat.point) == []
    assert chat.state("last") is None and b"4111 1111" not in histories.everything(store) and store.verify().ok


def test_a_short_text_may_recur_by_chance_so_its_repeats_are_only_named(memory):
    chat = memory.conversation("chat", profile())
    talk(chat, "4111", Say("Is it 4111?"))
    talk(chat, "Yes.", Say("Order 41110 is on its way."))
    assert texts(chat.redact(chat.messages()[0].point)) == ["Is it 4111?"]
    assert chat.messages()[1].text == "Is it 4111?"


def test_erased_conversations_leave_their_space_free(new_database):
    database = new_database("sqlite")
    store = database.open()
    for number in range(60):
        chat = store.conversation(f"chat-{number}", profile(), owner="ana")
        chat.append(*(f"Message {line} of chat {number}, and so on." * 9 for line in range(30)))

    def pages_used():
        return released.run(
            database, "SELECT page_count - freelist_count FROM pragma_page_count, pragma_freelist_count"
        )[0][0]

    before = pages_used()
    store.erase(owner="ana")
    assert pages_used() < before / 4


def test_a_tree_that_an_erasure_overtakes_says_so(memory, monkeypatch):
    memory.conversation("chat", profile())
    log = memory._context.log

    def overtaken(ref):
        monkeypatch.undo()
        memory.erase("chat")
        return log.branches(ref)

    monkeypatch.setattr(log, "branches", overtaken)
    with pytest.raises(Erased):
        memory.tree("chat")


@pytest.mark.parametrize("id", [PHONE, None])
def test_a_late_retry_of_its_creation_does_not_bring_it_back(store, id):
    body = {"id": id, "owner": "ana-7", "profile": {"wire": "anthropic", "model": "claude-opus-5-5"}}

    def create(key):
        return client_for(store).post("/v1/conversations", json=body, headers={"Idempotency-Key": key})

    made = create("once").json()
    assert create("once").json() == made
    assert store.erase(owner="ana-7").conversations == [made["id"]]
    assert create("once").status_code == 410 and store.status(made["id"]) == "erased"
    assert create("another").status_code == 200


def test_a_title_that_repeats_a_redacted_message_is_named_and_goes_once_it_is_replaced(memory):
    [message] = (chat := memory.conversation("chat", profile())).append(CARD)
    chat.update({"title": CARD})
    chat.update({"pinned": True})
    [title] = chat.redact(message.point)
    assert (title.name, title.point) == (None, chat.head - 1) and CARD in title.text
    with pytest.raises(NotFound, match="update"):
        chat.redact(title.point)
    chat.update({"title": None})
    assert chat.redact(message.point) == [] and chat.metadata == {"pinned": True}
    assert b"4111 1111" not in histories.everything(memory)
