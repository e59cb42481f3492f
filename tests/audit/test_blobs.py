"""Shared content is stored once in a tenant, comes back byte for byte, and goes with the last event that names it."""

import base64
import io
import random
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from hypothesis import given, strategies as st

import turnstore
from support.agents import exchange, profile, talk
from support.databases import KEY
from support.provider import WIRES
from support.recorded import Program, user
from turnstore import CorruptLog, Document, Tool
from turnstore.log.blobs import BlobCache
from turnstore_projections.format import events as ev
from turnstore_projections.format.contents import ContentCodec


def words(seed, count):
    return " ".join(random.Random(seed).choices([f"word{number}" for number in range(5000)], k=count))


SYSTEM, TOOLS = (
    words(1, 1000),
    [Tool(f"tool{n}", words(n, 100), {"type": "object", "properties": {}}) for n in range(20)],
)
PDF = Document(b"%PDF-1.7" + random.Random(0).randbytes(300_000), "application/pdf")


@pytest.fixture(params=[None, KEY], ids=["plain", "encrypted"])
def database(request, database):
    database.options["key"] = request.param
    return database


def blobs(database):
    return sorted(size for (size,) in database.sql("SELECT length(data) FROM {blobs}"))


def row_bytes(database):
    return database.sql("SELECT sum(length(state)) FROM {events}")[0][0]


def share(store, id, owner=None):
    chat = store.conversation(id, profile(), owner=owner)
    return chat, chat.append("Read this.", PDF)[0]


@pytest.mark.parametrize("wire", WIRES)
def test_a_prompt_that_holds_the_date_does_not_store_the_tools_again(database, store, wire):
    sent = []
    for number in range(6):
        agent = profile(wire, system=f"{SYSTEM} Today is day {number % 2}.", tools=TOOLS)
        sent.append(talk(store.conversation(f"chat{number}", agent), "Hello"))
    assert len(blobs(database)) == 3
    assert row_bytes(database) < 6 * 3000
    cold = database.open()
    assert [cold.replay(request.id).body for request in sent] == [request.body for request in sent]


def test_a_response_that_echoes_the_prompt_and_tools_keeps_them_once(database, store):
    chat, responses = store.conversation("chat", profile("openai-responses")), []
    for number in range(4):
        said = {
            "type": "message",
            "role": "assistant",
            "content": [{"type": "output_text", "text": f"Reply {number}. " * 9}],
        }
        tools = [{"type": "function", "name": tool.name, "description": tool.description} for tool in TOOLS]
        responses.append(
            {"object": "response", "status": "completed", "instructions": SYSTEM, "output": [said], "tools": tools}
        )
        with chat.turn("Hello") as turn:
            turn.request()
            turn.record(responses[-1])
    assert (len(blobs(database)), row_bytes(database) < 8000) == (2, True)
    assert [request.response for request in database.open().branch("chat").requests()] == responses


def test_a_recorded_program_whose_settings_always_change_stores_its_prompt_and_tools_once(database, store):
    program, tools = (
        Program(store, "chat"),
        [{"name": t.name, "description": t.description, "input_schema": {}} for t in TOOLS],
    )
    for number in range(6):
        program.post({"system": SYSTEM, "messages": [user("Hello")], "tools": tools, f"setting{number}": number})
    assert len(blobs(database)) == 2
    requests = [request for node in store.tree("chat") for request in database.open().branch(node.id).requests()]
    assert sorted(request.body for request in requests) == sorted(program.sent)


@pytest.mark.parametrize(
    "file", [PDF, Document(words(9, 20_000).replace("7", '"\\\n').encode(), "text/plain")], ids=["pdf", "text"]
)
def test_an_attachment_is_stored_once_for_all_chats_and_wires(database, store, file):
    for number in range(3):
        chat = store.conversation(f"chat{number}", profile())
        for wire in WIRES:
            with chat.turn("Read this.", *[file] * (wire == "anthropic"), profile=profile(wire, wire)) as turn:
                request = exchange(turn)[0]
            assert len(request.body) > len(file.data) and database.open().replay(request.id).body == request.body
    assert sum(blobs(database)) + row_bytes(database) < (1.7 if file is PDF else 2.5) * len(file.data)


def test_tenants_share_nothing(database, store):
    for tenant in (store, store.tenant("other")):
        share(tenant, "chat")
    assert len(blobs(database)) == 2


FORGETTINGS = {
    "erase": lambda store, chat, message: store.erase(owner=chat.owner),
    "delete": lambda store, chat, message: chat.delete(),
    "redact": lambda store, chat, message: chat.redact(message.point),
}


@pytest.mark.parametrize("forget", FORGETTINGS.values(), ids=FORGETTINGS)
def test_a_blob_survives_its_first_owners_erasure_and_goes_with_the_seconds(database, store, forget):
    first, second = share(store, "first", "ana"), share(store, "second", "bo")
    body = second[0].payload().body
    forget(store, *first)
    assert database.open().branch("second").payload().body == body
    forget(store, *second)
    assert (blobs(database), database.sql("SELECT 1 FROM {blob_uses}"), store.verify().ok) == ([], [], True)


def test_a_blob_stays_while_any_event_of_its_conversation_names_it(database, store):
    chat, first = share(store, "chat")
    [second] = chat.append("And again.", PDF)
    chat.redact(first.point)
    assert base64.b64encode(PDF.data) in database.open().branch("chat").payload().body
    chat.redact(second.point)
    assert blobs(database) == []
    chat.append("Once more.", PDF)  # This store once knew the conversation to use that blob.
    assert base64.b64encode(PDF.data) in database.open().branch("chat").payload().body


def test_an_erasure_that_races_with_a_new_use_neither_loses_the_blob_nor_leaves_it(database):
    stores, together = [database.open(cache_bytes=0) for _ in range(3)], Barrier(3)

    def at_once(*works):
        with ThreadPoolExecutor(3) as threads:
            return list(threads.map(lambda work: (together.wait(10), work()), works))

    for round in range(8):
        old, new, other = (f"{name}{round}" for name in ("old", "new", "other"))
        share(stores[0], old)
        chats = [stores[1].conversation(new, profile()), stores[2].conversation(other, profile())]
        at_once(
            lambda id=old: stores[0].erase(id), *(lambda chat=chat: chat.append("Read this.", PDF) for chat in chats)
        )
        assert stores[0].verify().ok and len(blobs(database)) == 1
        at_once(lambda id=new: stores[1].erase(id), lambda id=other: stores[2].erase(id), lambda: None)
        assert blobs(database) == []


def test_a_use_that_meets_a_blob_being_deleted_stores_it_again(new_database):
    database = new_database("postgres")
    store = database.open()
    share(store, "old")
    chat = store.conversation("new", profile())
    with ThreadPoolExecutor(1) as threads:
        with database.open()._context.database.transaction() as erasure:
            erasure.execute("DELETE FROM {blob_uses}")
            erasure.execute("SELECT 1 FROM {blobs} FOR UPDATE")
            appending = threads.submit(chat.append, "Read this.", PDF)
            while not database.sql("SELECT 1 FROM pg_locks WHERE NOT granted") and not appending.done():
                pass
            erasure.execute("DELETE FROM {blobs}")
        appending.result()
    assert base64.b64encode(PDF.data) in database.open().branch("new").payload().body


def test_a_receipt_does_not_tell_whether_another_owner_has_the_blob(store):
    receipts = []
    for id in ("alone", "first", "second"):
        share(store, id)
        if id != "first":
            receipts.append(store.erase(id))
    alone, shared = ((receipt.events, receipt.messages, receipt.requests) for receipt in receipts)
    assert alone == shared


@pytest.mark.parametrize("damage", ["UPDATE {blobs} SET data = substr(data, 2)", "DELETE FROM {blob_uses}"])
def test_damage_to_a_blob_or_to_the_record_of_its_use_is_found(database, store, damage):
    request = talk(store.conversation("chat", profile(system=SYSTEM)), "Hello")
    assert store.verify().ok and store.replay(request.id)
    database.sql(damage)
    assert "blob" in store.verify().problems[0].what
    if "UPDATE" in damage:
        with pytest.raises(CorruptLog, match="blob"):
            store.replay(request.id)


def test_a_bundle_has_each_blob_once_and_restores_them(database, store, new_database):
    bodies = [share(store, f"chat{number}")[0].payload().body for number in range(3)]
    store.export(bundle := io.BytesIO())
    assert bundle.tell() < 2 * len(PDF.data)
    copy = new_database("sqlite")
    copy.options["key"] = database.options["key"]
    bundle.seek(0)
    assert turnstore.Bundle(bundle).verify().ok
    copy.open().restore(bundle)
    assert [copy.open().branch(f"chat{number}").payload().body for number in range(3)] == bodies
    for number in range(3):
        assert len(blobs(copy)) == 1
        copy.open().erase(f"chat{number}")
    assert blobs(copy) == []


pieces = st.sampled_from(
    [b'"', b"\\", b"\n", b"\xff", b'"tools":', b'"content": ', b"[", b"]", b"A" * 4096, b"a b" * 400, b"a b" * 22000]
)


@given(st.lists(pieces, max_size=12).map(b"".join), st.lists(pieces, max_size=12).map(b"".join))
def test_any_bytes_come_back_whatever_was_cut_from_them(first, second):
    stored = {}
    codec = ContentCodec("tenant", stored.get, BlobCache(0))
    place = {"point": 1, "branch": "b", "erased": False, "time": 0}
    reply = ev.MessageAdded(*place.values(), "anthropic", "assistant", "message", 0, 0, 0, 0, None, None, cuts=[])
    for event in (ev.ProfileStored(**place, head=first, tail=second), reply._replace(attachment=first, data=second)):
        topic, state, used = codec.encode(event, bytes(32), bytes(16))
        stored.update(used)
        assert codec.decode(1, "b", topic, state, bytes(32)) == event
