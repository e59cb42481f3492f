import asyncio
import io
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import turnstore
from support import histories
from support.agents import profile, talk, texts
from turnstore import BranchBusy, Conflict, CorruptLog, Erased, InvalidInput, NotFound
from turnstore.audit.bundle import Bundle
from turnstore.log import rewriting
from turnstore.log.conversations import StoredConversation


def exported(store, **options):
    store.export(file := io.BytesIO(), **options)
    return file.getvalue()


def restore(store, data, **options):
    return store.restore(io.BytesIO(data), **options)


@pytest.fixture
def pair(store, memory):
    """Two stores with the same conversation."""
    talk(memory.conversation("chat", profile()), "My pin is zq7731.")
    restore(store, exported(memory))
    return store, memory


@pytest.mark.plain
def test_every_request_replays_to_the_same_bytes_in_the_other_database(database, new_database, tmp_path):
    source, target = database.open(), new_database({"sqlite": "postgres", "postgres": "sqlite"}[database.kind]).open()
    histories.build(source)
    source.export(path := tmp_path / "all.jsonl")
    assert (target.restore(path).added, target.restore(path).added) == (2, 0)
    bodies = histories.bodies(source)
    assert histories.bodies(target) == bodies == {id: Bundle(path).replay(id).body for id in bodies}
    assert target.verify(seal=source.seal()).ok
    assert exported(target) == path.read_bytes()
    assert talk(target.branch("side"), "Next.").body == talk(source.branch("side"), "Next.").body


@pytest.mark.plain
def test_a_restore_extends_what_is_a_prefix_and_leaves_what_is_ahead(pair):
    store, other = pair
    old, chat = exported(other), store.branch("chat")
    chat.messages()
    talk(other.branch("chat"), "More.")
    talk(other.branch("chat").fork(id="side"), "Aside.")
    assert (restore(store, exported(other)).extended, restore(store, old).unchanged) == (1, 1)
    assert texts(chat.messages()) == texts(other.branch("chat").messages())
    assert exported(store) == exported(other)


@pytest.mark.plain
def test_a_restore_that_diverges_or_is_damaged_writes_nothing(pair):
    store, other = pair
    talk(store.branch("chat"), "Left.")
    talk(other.branch("chat"), "Right.")
    other.conversation("a-new-one", profile())
    before = exported(store)
    with pytest.raises(Conflict):
        restore(store, exported(other))
    with pytest.raises(CorruptLog):
        restore(store, exported(other, ids=["a-new-one"]).replace(b"support", b"suppart"))
    assert exported(store) == before


@pytest.mark.parametrize("action", ["redact", "delete", "erase"])
@pytest.mark.plain
def test_a_restore_applies_erasures_and_never_undoes_one(pair, action):
    store, other = pair
    old, chat = exported(other), other.branch("chat")
    {"redact": lambda: chat.redact(4), "delete": chat.delete, "erase": lambda: other.erase("chat")}[action]()
    restore(store, exported(other))
    restore(store, old)
    assert exported(store) == exported(other)
    assert b'"text":"My pin' not in histories.everything(store)
    with pytest.raises(Erased):
        store.replay("chat@5")


def test_a_fork_that_an_erasure_never_saw_is_not_restored(pair):
    store, other = pair
    talk(other.branch("chat").fork(profile=profile("gemini")), "Again?")
    store.branch("chat").redact(4)
    for target, source in (pair, pair[::-1]):
        with pytest.raises(Conflict, match="erasure"):
            restore(target, exported(source))


def test_conversations_keep_their_tenant(store, memory):
    for name in ("acme", "default"):
        talk(memory.tenant(name).conversation("chat", profile()), f"For {name}.")
    assert b"acme" not in exported(memory)
    whole = exported(memory, all_tenants=True)
    for refused in (lambda: restore(store, whole), lambda: Bundle(io.BytesIO(whole)).replay("chat@5")):
        with pytest.raises(InvalidInput):
            refused()
    with pytest.raises(NotFound):
        exported(memory.tenant("third"), ids=["chat"])
    assert restore(store, whole, all_tenants=True).added == store.verify(all_tenants=True).conversations == 2
    assert b"For acme" in store.tenant("acme").replay("chat@5").body


def test_an_export_that_an_erasure_overtakes_is_still_whole(pair, monkeypatch):
    store, _ = pair
    rows = StoredConversation.rows

    def overtaken(conversation, branch):
        monkeypatch.undo()
        store.branch("chat").redact(4)
        return rows(conversation, branch)

    monkeypatch.setattr(StoredConversation, "rows", overtaken)
    report = Bundle(io.BytesIO(exported(store))).verify()
    assert report.ok and len(report.erasures) == 1


def test_a_failed_export_leaves_the_old_file_and_none_replaces_a_database(new_database, tmp_path):
    database = new_database("sqlite")
    store, path = database.open(), tmp_path / "out" / "all.jsonl"
    path.parent.mkdir()
    histories.build(store)
    store.export(path)
    before = path.read_bytes()
    with pytest.raises(InvalidInput, match="database"):
        store.export(database.url)
    database.sql("DELETE FROM {events} WHERE point = 40")
    with pytest.raises(CorruptLog, match="ticket"):
        store.export(path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [before]
    assert store.export(path, skip_damaged=True).problems and Bundle(path).verify().conversations == 1


def test_an_export_holds_what_was_selected_and_never_more(store):
    for id, owner in {"a": "ana", "b": "ana", "c": "anabel", "d": None}.items():
        store.conversation(id, profile(), owner=owner).fork(id=f"{id}-fork")

    def ids(**selection):
        bundle = exported(store, **selection)
        assert Bundle(io.BytesIO(bundle)).verify().ok
        return "".join(re.findall(r'{"conversation":"(\w)"', bundle.decode()))

    assert (ids(), ids(owner="ana"), ids(ids=["d", "b", "d"]), ids(ids=["a"], owner="ana")) == ("abcd", "ab", "db", "a")
    assert ids(ids=[]) == ids(ids=iter(())) == ids(owner="nobody") == ids(ids=[], owner="ana") == ""
    for wrong in ({"ids": None}, {"owner": None}, {"owner": ""}, {"ids": "ab"}, {"ids": [""]}):
        with pytest.raises(InvalidInput):
            ids(**wrong)
    for selection in ({"ids": []}, {"owner": "ana"}):
        with pytest.raises(InvalidInput):
            ids(all_tenants=True, **selection)
    with pytest.raises(NotFound):
        ids(ids=["c"], owner="ana")
    with pytest.raises(TypeError):
        store.export(io.BytesIO(), "a")


def test_an_async_export_selects_alike():
    async def counts():
        async with turnstore.open_async(":memory:") as store:
            for owner in ("ana", "bo"):
                await store.conversation(owner, profile(), owner=owner)
            selections = ({}, {"owner": "ana"}, {"ids": []})
            return [(await store.export(io.BytesIO(), **selection)).conversations for selection in selections]

    assert asyncio.run(counts()) == [2, 1, 0]


def test_a_restore_locks_only_what_it_changes(database, memory, monkeypatch):
    store, locked, lock = database.open(timeout=5), [], rewriting.lock
    for id in ("same", "ahead", "erased", "behind"):
        talk(memory.conversation(id, profile()), "Hello.")
    restore(store, old := exported(memory))
    talk(store.branch("ahead"), "More.")
    store.erase("erased")
    with database.open()._context.database.transaction() as transaction:
        transaction.execute("UPDATE {branches} SET head = head")
        assert restore(store, old).unchanged == 3
    talk(memory.branch("behind"), "More.")
    monkeypatch.setattr(rewriting, "lock", lambda *arguments: locked.append(found := lock(*arguments)) or found)
    done = restore(store, exported(memory))
    assert ([each.id for each in locked], done.unchanged, done.erased, done.extended) == (["behind"], 2, 1, 1)


def test_a_restore_that_outlasts_the_lease_costs_no_live_turn_its_branch(database, memory):
    memory.conversation("large", profile()).append(*["x" * 5000] * 200)
    holder, rival = database.open(lease=0.6), database.open(wait=0)
    turn, attempts = holder.conversation("chat", profile()).turn("Working."), []

    def slowly(done, total):
        if done > 0.6 * total and not attempts:  # The second pass has begun, and holds its locks.
            time.sleep(0.8)
            attempts.append(threads.submit(rival.branch("chat").turn, "Mine."))
            time.sleep(0.2)

    with ThreadPoolExecutor(1) as threads:
        assert restore(database.open(), exported(memory), progress=slowly).added == 1
    assert isinstance(attempts[0].exception(), BranchBusy) and not turn.interrupted


def test_the_largest_message_is_exported_and_restored_in_a_gigabyte(tmp_path):
    program = """
import resource, sys, turnstore
with turnstore.open(":memory:") as source, turnstore.open(":memory:") as target:
    source.conversation("chat", turnstore.Profile(wire="anthropic", model="m")).append("x" * 60_000_000)
    source._context.journal.cache.clear()
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    source.export(sys.argv[1])
    source.close()
    print(target.restore(sys.argv[1]).added)
"""
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path / "large.jsonl"]) == b"1\n"


def test_an_export_of_messages_is_not_called_a_damaged_bundle(memory):
    memory.conversation("c", profile()).append("Hi")
    with pytest.raises(InvalidInput, match="turnstore import"):
        restore(memory, exported(memory, format="messages"))
