import io
import os
import random

import pytest

import turnstore
from support import histories
from support.agents import profile, talk
from turnstore import CorruptLog, InvalidInput
from turnstore.audit.bundle import Bundle
from turnstore.audit.seals import Seal
from turnstore_projections.audit import digests
from turnstore_projections.format import codec
from turnstore_projections.history import snapshots

ROW = "conversation = :c AND stream = :s AND point = :p"


def sql(store, statement, **params):
    with store._context.database.transaction(durable=False) as transaction:
        return transaction.execute(statement, params)


def rows(store):
    """Each row's key, branch, topic and state."""
    query = """SELECT e.conversation, e.stream, point, id, topic, state FROM {events} e
        JOIN {branches} b ON b.conversation = e.conversation AND b.stream = e.stream ORDER BY id, point"""
    return [({"c": c, "s": s, "p": p}, *rest) for c, s, p, *rest in sql(store, query)]


def put(store, key, topic, state):
    sql(store, f"DELETE FROM {{events}} WHERE {ROW}", **key)
    sql(store, "INSERT INTO {events} VALUES (:c, :s, :p, :topic, :state)", **key, topic=topic, state=state)


def places(report):
    assert not report.ok
    return {(problem.branch, problem.point) for problem in report.problems}


def flipped(data, rng):
    at = rng.randrange(len(data))
    return data[:at] + bytes([data[at] ^ rng.randrange(1, 256)]) + data[at + 1 :]


def forge(store, id, point, change):
    """Rewrites an event of a branch with no forks, and every hash after it."""
    link = codec.GENESIS
    forged = link
    for key, branch, topic, state in rows(store):
        if branch == id:
            event = codec.decode(key["p"], id, topic, state, link)
            link = state[:32]
            if key["p"] >= point:
                topic, state = codec.encode(change(event) if key["p"] == point else event, forged, os.urandom(16))
                put(store, key, topic, state)
            forged = state[:32]
    sql(store, "UPDATE {branches} SET hash = :hash WHERE id = :id", hash=forged, id=id)


@pytest.fixture
def full(store):
    histories.build(store)
    return store


def test_a_sound_store_passes_and_reports_its_erasures(full):
    told = []
    report = full.verify(progress=lambda *pair: told.append(pair))
    assert report.ok and report.problems == []
    assert (report.conversations, report.branches, report.events) == (2, 5, len(rows(full)))
    assert report.requests == len(histories.bodies(full))
    assert {(e.branch, e.action) for e in report.erasures} == {
        ("card", "redact"),
        ("draft", "delete"),
        (None, "erase"),
    }
    assert told[-1] == (report.events, report.events)
    assert full.tenant("other").verify().events == 0


def test_any_changed_dropped_swapped_or_blanked_row_is_reported_where_it_is(full, database):
    rng, stored = random.Random(1), rows(full)
    for key, branch, topic, state in rng.sample(stored, 60 if database.kind == "sqlite" else 6):
        here = (branch, key["p"])
        for damaged in {flipped(state, rng), state[:-1], codec.destroy(state)} - {state}:
            put(full, key, topic, damaged)
            assert here in places(full.verify())
        other_key, _, other_topic, other_state = rng.choice([row for row in stored if row[0] != key])
        put(full, key, other_topic, other_state)
        put(full, other_key, topic, state)
        assert {here, (branch, key["p"] + 1)} & places(full.verify())
        put(full, other_key, other_topic, other_state)
        sql(full, f"DELETE FROM {{events}} WHERE {ROW}", **key)
        assert here in places(full.verify())
        put(full, key, topic, state)
    assert full.verify().ok


def test_any_change_to_a_branchs_record_is_reported(full):
    changes = ["id = id || 'x'", "tenant = 'other'", "parent = 7", "forked_at = forked_at + 1", "head = head - 1"]
    changes += ["head = head + 1", "hash = substr(hash, 2)", "status = 'erased'", "stream = 9"]
    if not full._context.database.dialect.distributed:  # Citus itself refuses to move a row to another shard.
        changes.append("conversation = 9")
    for id in ("ticket", "deep", "draft"):
        sql(full, "CREATE TABLE {kept} AS SELECT * FROM {branches}")
        for statement in (*(f"UPDATE {{branches}} SET {change}" for change in changes), "DELETE FROM {branches}"):
            sql(full, f"{statement} WHERE id = :id", id=id)
            assert not full.verify().ok, (id, statement)
            sql(full, "DELETE FROM {branches}")
            sql(full, "INSERT INTO {branches} SELECT * FROM {kept}")
        sql(full, "DROP TABLE {kept}")
    assert full.verify().ok


@pytest.mark.plain
def test_any_changed_byte_or_dropped_swapped_or_blanked_line_of_a_bundle_is_reported(memory):
    histories.build(memory)
    memory.export(file := io.BytesIO(), ids=["card"])
    data, rng = file.getvalue(), random.Random(2)
    lines = data.splitlines(keepends=True)
    damaged = [flipped(data, rng) for _ in range(400)]
    for index in range(len(lines)):
        before, after = lines[:index], lines[index + 1 :]
        damaged += [b"".join(before + after), b"".join([*before, b"\n", *after]), b"".join(before)]
        damaged += [b"".join([*before, after[0], lines[index], *after[1:]])] if after else []
    assert [bundle for bundle in damaged if Bundle(io.BytesIO(bundle)).verify().ok] == []
    resaved = b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n")
    assert Bundle(io.BytesIO(resaved)).verify() == memory.verify("card")


@pytest.mark.plain
def test_a_seal_catches_a_cut_tail_a_missing_fork_and_a_forged_chain(store, tmp_path):
    for id in ("cut", "forked", "forged", "lost", "grown"):
        talk(store.conversation(id, profile()), "Hello.")
    store.branch("forked").fork(id="fork")
    store.seal().save(seal := tmp_path / "seal.json")
    talk(store.branch("grown"), "More.")
    store.erase("grown")
    assert store.verify(seal=seal).ok

    key, _, _, state = [row for row in rows(store) if row[1] == "cut"][-2]
    sql(store, "DELETE FROM {events} WHERE conversation = :c AND point > :p", c=key["c"], p=key["p"])
    sql(store, "UPDATE {branches} SET head = head - 1, hash = :hash WHERE id = 'cut'", hash=state[:32])
    for key in [key for key, branch, *_ in rows(store) if branch in ("fork", "lost")]:
        sql(store, f"DELETE FROM {{events}} WHERE {ROW}", **key)
    sql(store, "DELETE FROM {branches} WHERE id IN ('fork', 'lost')")
    forge(store, "forged", 6, lambda message: message._replace(data=message.data.replace(b"About", b"Never")))

    assert store.verify().ok
    store.export(bundle := tmp_path / "bundle.jsonl")
    for report in (store.verify(seal=seal), Bundle(bundle).verify(seal=Seal.load(b"\xef\xbb\xbf" + seal.read_bytes()))):
        assert {branch for branch, _ in places(report)} == {"cut", "fork", "forged", "lost"}
    assert places(store.verify("lost", seal=seal)) == {("lost", 7)}
    for wrong in (lambda: store.tenant("other").verify(seal=seal), lambda: store.verify(seal=bundle)):
        with pytest.raises(InvalidInput):
            wrong()


@pytest.mark.plain
def test_a_request_that_its_messages_no_longer_give_is_reported(memory):
    talk(memory.conversation("chat", profile()), "Pay 10.")
    forge(memory, "chat", 4, lambda message: message._replace(data=message.data.replace(b"10", b"99")))
    assert places(memory.verify()) == {("chat", 5)}


@pytest.mark.plain
def test_replay_refuses_a_request_whose_bytes_have_changed_under_a_whole_chain(store):
    request = talk(store.conversation("chat", profile()), "Pay 10.")
    forge(store, "chat", 4, lambda message: message._replace(data=message.data.replace(b"10", b"99")))
    assert store.branch("chat").transcript()[0].text == "Pay 99."
    for rebuild in (lambda: store.replay(request.id), lambda: store.branch("chat").requests()[0].body):
        with pytest.raises(CorruptLog, match="does not rebuild"):
            rebuild()


def test_each_byte_is_hashed_once_however_deep_and_wide_the_forks(memory, monkeypatch):
    chat = tip = memory.conversation("chat", profile("openai-chat"))
    for number in range(40):
        talk(chat, f"Question {number}.")
        talk(chat.fork(), "Sibling.")
        talk(tip := tip.fork(), "Deeper.")
    for _ in range(1000):
        tip = tip.fork()
    read, original = [], digests.Digests._data_at
    monkeypatch.setattr(digests.Digests, "_data_at", lambda self, item: read.append(item) or original(self, item))
    assert memory.verify().requests == 120
    assert len(read) <= 2 * 120


@pytest.mark.plain
def test_messages_that_do_not_fit_in_memory_are_read_again(memory, monkeypatch):
    histories.build(memory)
    expected = memory.verify()
    monkeypatch.setattr(digests, "BYTES_KEPT", 0)
    monkeypatch.setattr("turnstore.audit.bundle._BYTES_KEPT", 0)
    memory.export(file := io.BytesIO())
    assert memory.verify() == Bundle(io.BytesIO(file.getvalue())).verify() == expected


@pytest.mark.plain
def test_a_snapshot_that_is_not_what_the_log_gives_is_reported(database):
    with turnstore.open(database.url, **database.options) as writer:
        chat = writer.conversation("chat", profile("openai-chat"))
        chat.append(*(f"Line {number}." for number in range(1200)), "x" * 40_000)
        chat.rewind(900)
        talk(chat, "Pay 10.")
        chat.fork().append(*(f"Aside {number}." for number in range(600)))
    store = database.open()
    (blob,), (of_fork,) = sql(store, "SELECT data FROM {snapshots} ORDER BY stream")
    assert store.verify().ok

    def with_view(history, views):
        views[0].buffer[:] = views[0].buffer.replace(b"Line 7.", b"Line 8.")
        views[0].digests, views[0].hashed, views[0].hasher = {}, 0, digests.sha256()

    forged = [blob[:-1] + b"!", of_fork]
    for change in (with_view, lambda history, _: setattr(history, "owner", "eve")):
        history, views, link = snapshots.unpack(blob)
        change(history, views)
        forged.append(snapshots.pack(history, views, link))
        assert snapshots.unpack(forged[-1])
    for data in forged:
        sql(store, "UPDATE {snapshots} SET data = :data WHERE stream = 0", data=data)
        assert "snapshot" in store.verify().problems[0].what
    sql(store, "UPDATE {snapshots} SET data = :data", data=blob)
    assert [problem.branch != "chat" for problem in store.verify().problems] == [True]
    store.rebuild()
    assert store.verify().ok
