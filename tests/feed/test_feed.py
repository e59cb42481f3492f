"""The feed gives every event of a tenant once, each branch's in order, whatever else happens to the store."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby, product

import pytest

import turnstore
from support import released
from support.agents import profile, talk
from support.databases import Database
from turnstore import Conflict, CorruptLog, InvalidInput, StoreUnavailable
from turnstore.feed import entries, numbering, paging
from turnstore.importers import import_file
from turnstore.log import feed

TABLES = ("feeds", "feed_runs", "feed_due", "feed_reach")


def read(store, after=None, **options):
    """Every entry after a cursor, and the cursor to go on from."""
    found = []
    while (page := store.changes(after=after, **options)).more:
        found, after = found + page, page.cursor
    return found + page, page.cursor


def pointers(found):
    return [(entry.branch, entry.point, entry.topic) for entry in found]


def logged(store, *ids):
    return [(id, event.point, event.topic) for id in ids for event in store.branch(id).events()]


def chatting(store, id="chat", **options):
    chat = store.conversation(id, profile(), **options)
    talk(chat, f"Hello from {id}.")
    return chat


def rows(database):
    return {table: database.sql(f"SELECT count(*) FROM {{{table}}}")[0][0] for table in TABLES}


@pytest.mark.parametrize("limit", [1, 4, 1000])
def test_each_event_comes_once_with_no_gap_and_a_fork_after_its_parent(store, limit):
    chat = chatting(store)
    early, cursor = read(store, limit=limit)
    talk(chat, "More.")
    talk(chat.fork(id="b").fork(id="a"), "Aside.")
    chatting(store, "other")
    found = early + read(store, cursor, limit=limit)[0]
    assert [entry.position for entry in found] == list(range(1, len(found) + 1))
    assert pointers(entry for entry in found if entry.conversation == "chat") == logged(store, "chat", "b", "a")
    assert pointers(entry for entry in found if entry.conversation == "other") == logged(store, "other")
    assert len({(entry.conversation, entry.key) for entry in found}) == len({entry.key for entry in found}) == 2
    assert read(store)[0] == found


def test_each_entrys_cursor_goes_on_from_it(store):
    chatting(store)
    found, end = read(store)
    assert [store.changes(after=entry.cursor) for entry in found] == [found[n + 1 :] for n in range(len(found))]
    assert store.changes(after=f" {end}\r\n").cursor == end == found[-1].cursor


def test_now_skips_what_is_already_there(store):
    assert read(store, store.changes(after="now").cursor)[0] == []
    chat = chatting(store)
    now = store.changes(after="now")
    [added] = chat.append("Later.")
    assert (now, pointers(store.changes(after=now.cursor))) == ([], [("chat", added.point, "message")])


def test_a_list_that_takes_in_a_branch_first_hides_nothing_from_the_feed(store):
    chat = chatting(store)
    store.conversations()
    early, cursor = read(store)
    talk(chat, "More.")
    store.search("more")
    assert pointers(early + read(store, cursor)[0]) == logged(store, "chat")


def test_a_tenant_that_never_reads_the_feed_has_no_row_of_it(database):
    store = database.open()
    chatting(store).redact(4)
    chatting(store, "gone")
    store.erase("gone")
    assert store.conversations() and set(rows(database).values()) == {0}
    read(store.tenant("other"))
    talk(store.branch("chat"), "More.")
    assert store.conversations() and rows(database) == dict.fromkeys(TABLES, 0) | {"feeds": 1}


def test_a_write_touches_nothing_of_the_feed(database):
    store = database.open()
    chat = chatting(store)
    read(store)
    for table in TABLES:
        database.sql(f"DROP TABLE {{{table}}}")
    talk(chat.fork(), "More.")
    chatting(store, "other")


def test_content_is_read_from_the_log_on_request(store):
    chat = chatting(store, owner="ann")
    side = chat.fork(id="side")
    talk(side, "Aside.")
    assert {(entry.owner, entry.event, entry.message) for entry in read(store)[0]} == {(None, None, None)}
    found, _ = read(store, content=True, limit=3)
    assert [entry.event for entry in found] == [*chat.events(), *side.events()]
    assert [entry.message for entry in found if entry.message] == side.transcript()
    assert {entry.owner for entry in found} == {"ann"}


def test_a_page_of_large_messages_ends_early(memory, monkeypatch):
    monkeypatch.setattr(entries, "_WINDOW_BYTES", 100)
    added = memory.conversation("chat", profile()).append(*(f"{n}" * 10_000 for n in range(7)))
    options = {"topics": ["message"], "content": True, "max_bytes": 25_000}
    assert len(memory.changes(**options)) == 3
    assert [entry.message for entry in read(memory, **options)[0]] == added


def test_topics_choose_entries_and_the_cursor_passes_the_rest(store, monkeypatch):
    monkeypatch.setattr(paging, "_MOST_AT_ONCE", 2)
    chatting(store)
    everything, end = read(store)
    assert read(store, topics="message", limit=1) == ([entry for entry in everything if entry.topic == "message"], end)
    assert (page := store.changes(topics=["rewind"])) == [] and page.cursor == end


def test_a_large_store_is_numbered_only_as_far_as_it_is_read(database, monkeypatch):
    monkeypatch.setattr(numbering, "CONVERSATIONS", 2)
    monkeypatch.setattr(numbering, "_MADE_DUE_AT_ONCE", 2)
    store, ids = database.open(), [f"chat-{n}" for n in range(7)]
    for id in ids:
        store.conversation(id, profile())
    assert len(store.changes(limit=3)) == 3 and rows(database)["feed_runs"] == 2
    assert sorted(pointers(store.changes())) == logged(store, *ids)


def test_a_first_read_that_was_cut_short_loses_nothing(store, monkeypatch):
    chatting(store)
    store.conversations()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(feed, "make_due", lambda *_: 1 / 0)
        store.changes()
    assert pointers(read(store)[0]) == logged(store, "chat")


def test_followers_that_race_each_other_and_the_writers_see_one_order(database):
    def write(number):
        chat = database.open().conversation(f"chat-{number}", profile())
        for line in range(15):
            chat.append(f"Line {line}.")

    def follow(_):
        store, found, cursor = database.open(), [], None
        while True:
            last = all(writer.done() for writer in writers)
            more, cursor = read(store, cursor, limit=7)
            found += more
            if last:
                return found

    store = database.open()
    with ThreadPoolExecutor(6) as pool:
        writers = [pool.submit(write, number) for number in range(3)]
        first, *others = pool.map(follow, range(3))
    assert others == [first, first] and [entry.position for entry in first] == list(range(1, 3 * 17 + 1))
    assert sorted(pointers(first), key=lambda pointer: pointer[0]) == logged(store, "chat-0", "chat-1", "chat-2")


def test_a_redaction_names_the_points_to_drop_on_each_branch(store):
    chat = chatting(store)
    side = chat.fork(id="side")
    talk(side, "Aside.")
    _, cursor = read(store)
    chat.redact(4)
    found, _ = read(store, cursor)
    assert {entry.topic for entry in found} == {"erasure"}
    dropped = {(e.branch, point) for e in found for first, last in e.destroyed for point in range(first, last + 1)}
    assert ("chat", 4) in dropped
    assert dropped == {(event.branch, event.point) for each in (chat, side) for event in each.events() if event.erased}
    assert [entry.message.erased for entry in read(store, content=True)[0] if entry.point == 4] == [True]


def test_a_deleted_branch_still_gives_what_its_forks_inherit(store):
    chat = chatting(store, owner="ann")
    side = chat.fork(id="side")
    [own] = chat.append("Only here.")
    chat.delete()
    found, _ = read(store, content=True)
    assert [entry.destroyed for entry in found if entry.topic == "erasure"] == [[[own.point, own.point]]]
    assert [entry.message for entry in found if entry.message and not entry.message.erased] == side.transcript()
    assert {entry.owner for entry in found} == {"ann"}


def test_a_redaction_that_overtakes_a_page_doubles_nothing(database, monkeypatch):
    store, other = database.open(), database.open()
    for id in ("a", "b"):
        chatting(store, id)
    before, _ = read(store)
    second = before[-1].branch
    outline, pending = feed.outline, [lambda: other.branch(second).redact(4)]

    def overtaken(*arguments):
        found = outline(*arguments)
        if found.ref.id == second and pending:
            pending.pop()()
        return found

    monkeypatch.setattr(feed, "outline", overtaken)
    page = store.changes(content=True)
    assert pointers(page) == [*pointers(before), (second, before[-1].point + 1, "erasure")]


def test_an_erasure_leaves_one_tombstone_with_the_key_and_frees_the_rest(database):
    store = database.open()
    talk(chatting(store, "+1-555-0100").fork(), "Aside.")
    found, cursor = read(store)
    store.branch("+1-555-0100").append("Never numbered.")
    store.conversations()
    store.erase("+1-555-0100")
    [tombstone] = store.changes(after=cursor, content=True)
    assert tombstone == turnstore.FeedEntry(len(found) + 1, tombstone.cursor, found[0].key, "tombstone")
    assert [store.changes(after=after) for after in (None, found[2].cursor)] == [[tombstone]] * 2
    assert rows(database) == {"feeds": 1, "feed_runs": 1, "feed_due": 0, "feed_reach": 0}
    assert store.notification_log.entry(1) is None


def test_an_id_that_is_used_again_has_a_new_key_and_comes_after_its_tombstone(store, monkeypatch):
    monkeypatch.setattr(numbering, "CONVERSATIONS", 2)
    ids = [chatting(store, f"chat-{number}", owner="ann").id for number in range(5)]
    old, cursor = read(store)
    store.erase(owner="ann")
    for id in ids:
        chatting(store, id, owner="bob")
    store.conversations()
    found, _ = read(store, cursor, content=True)
    assert {(entry.key, entry.topic) for entry in found[:5]} == {(entry.key, "tombstone") for entry in old}
    assert {entry.owner for entry in found[5:]} == {"bob"} and not {e.key for e in old} & {e.key for e in found[5:]}


def test_every_way_to_end_a_conversation_gives_one_tombstone(store, memory, tmp_path):
    chatting(store, "before the feed")
    store.erase("before the feed")
    for id in ("restored", "never here"):
        chatting(memory, id)
    memory.export(tmp_path / "early", ids=["restored"])
    store.restore(tmp_path / "early")
    deleted = chatting(store, "deleted")
    found, cursor = read(store)
    assert [entry.topic for entry in found].count("tombstone") == 1
    deleted.delete()
    for id in ("restored", "never here"):
        memory.erase(id)
    memory.export(tmp_path / "late")
    for bundle in ("late", "late", "early"):
        store.restore(tmp_path / bundle)
    ends, _ = read(store, cursor)
    assert [entry.topic for entry in ends] == ["tombstone"] * 3
    assert {entry.key for entry in found if entry.branch} < {entry.key for entry in ends}


def test_a_reader_that_begins_the_feed_late_repeats_no_tombstone(database, monkeypatch):
    store, known = database.open(), feed.known_conversations
    chatting(store)
    store.erase("chat")

    def overtaken(*arguments):
        monkeypatch.undo()
        read(database.open())
        return known(*arguments)

    monkeypatch.setattr(feed, "known_conversations", overtaken)
    assert [entry.topic for entry in read(store)[0]] == ["tombstone"]


@pytest.mark.parametrize("moment", ["runs", "outline"])
def test_an_erasure_that_overtakes_a_page_shows_nothing_of_the_ids_next_use(database, monkeypatch, moment):
    store, other, look = database.open(), database.open(), getattr(feed, moment)
    chatting(store, owner="ann")
    old = read(store)[0][0].key

    def overtaken(*arguments):
        monkeypatch.undo()
        found = look(*arguments)
        other.erase("chat")
        chatting(other, owner="bob")
        return found

    monkeypatch.setattr(feed, moment, overtaken)
    tombstone, *new = store.changes(content=True)
    assert (tombstone.key, tombstone.topic) == (old, "tombstone") and pointers(new) == logged(store, "chat")
    assert old not in {entry.key for entry in new}


def test_a_store_of_the_first_release_has_a_feed_that_names_nothing_erased(database):
    database.options.pop("key", None)
    noted, store = released.load(database), database.open()
    found, cursor = read(store, content=True, limit=7)
    assert {entry.conversation for entry in found} == {*noted["listed"], "dropped", None}  # One was deleted.
    assert "damage" not in {entry.topic for entry in found} and store.status("gone") == "erased"
    ended = [entry.key for entry in found if entry.topic == "tombstone"]
    assert ended and not {entry.key for entry in found if entry.branch} & set(ended)
    chatting(store, "gone")
    tombstone, *new = read(store, cursor)[0]
    assert tombstone.key in ended and pointers(new) == logged(store, "gone")


def test_imported_conversations_join_the_feed_once(store, tmp_path):
    _, cursor = read(store)
    (tmp_path / "chat.json").write_text(
        '[{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]'
    )
    for _ in range(2):
        import_file(store, tmp_path / "chat.json")
    assert [entry.message.text for entry in read(store, cursor, topics="message", content=True)[0]] == ["Hi", "Hello"]


def test_rebuilding_keeps_every_cursor(store):
    chat = chatting(store)
    found, cursor = read(store)
    [added] = chat.append("More.")
    store.rebuild()
    assert pointers(read(store, cursor)[0]) == [("chat", added.point, "message")]
    assert read(store)[0][:-1] == found


def test_what_a_restore_adds_or_redacts_is_in_the_feed(store, memory, tmp_path):
    chat, (_, cursor) = chatting(memory), read(store)
    memory.export(tmp_path / "early")
    store.restore(tmp_path / "early")
    early, cursor = read(store, cursor)
    talk(chat.fork(id="side"), "Aside.")
    chat.redact(4)
    memory.export(tmp_path / "late")
    for _ in range(2):
        store.restore(tmp_path / "late")
    assert pointers(early + read(store, cursor)[0]) == logged(memory, "chat", "side")


def test_each_tenant_has_a_feed_of_its_own(database):
    store = database.open()
    other = store.tenant("other")
    chatting(store, "ours")
    chatting(other, "theirs")
    (ours, cursor), (theirs, _) = read(store), read(other)
    assert (pointers(ours), pointers(theirs)) == (logged(store, "ours"), logged(other, "theirs"))
    assert ours[0].position == theirs[0].position == 1
    for stranger in (other, store.tenant("third")):
        with pytest.raises(Conflict, match="another feed"):
            stranger.changes(after=cursor)
    database.sql("UPDATE {feed_runs} SET conversation = :key WHERE tenant = 'default'", key=int(theirs[0].key, 16))
    assert read(store, content=True)[0] == []


@pytest.mark.parametrize(
    "options",
    [
        *({"after": bad} for bad in ("", "7", 7, "latest", "1-zz", "9" * 30 + "-" + "0" * 16, b"now")),
        *({"limit": bad} for bad in (0, None, "5")),
        {"max_bytes": 0},
        *({"topics": bad} for bad in ([], ["messages"], [None], 5)),
    ],
    ids=str,
)
def test_bad_arguments_are_refused_before_anything_is_written(memory, options):
    with pytest.raises(InvalidInput):
        memory.changes(**options)
    assert feed.find(memory._context.database.query, "default") is None


def test_a_cursor_from_after_a_backup_is_refused_however_the_feed_grows(tmp_path):
    with turnstore.open(tmp_path / "live.db") as store:
        chatting(store)
        _, shared = read(store)
    shutil.copy(tmp_path / "live.db", tmp_path / "backup.db")
    with turnstore.open(tmp_path / "live.db") as store:
        store.branch("chat").append("Lost.")
        _, ahead = read(store)
    with turnstore.open(tmp_path / "backup.db") as store:
        for _ in range(2):
            with pytest.raises(Conflict, match="backup"):
                store.changes(after=ahead)
            store.branch("chat").append("Other.", "Lines.")
            assert store.changes(after=shared)


def test_a_read_only_database_is_an_error_and_never_a_feed_that_stands_still(tmp_path):
    with turnstore.open(tmp_path / "chats.db") as store:
        chat = chatting(store)
        found, cursor = read(store)
        chat.append("More.")
        store._context.database._writer.execute("PRAGMA query_only = ON")
        assert store.changes(limit=len(found)) == found
        with pytest.raises(StoreUnavailable):
            store.changes(after=cursor)


def test_damage_is_an_entry_and_stops_no_follower(database):
    store = database.open()
    chatting(store)
    expected = pointers(read(store)[0])
    database.sql("UPDATE {events} SET state = substr(state, 1, 60) WHERE point = 4")
    found, _ = read(store, content=True)
    assert [(entry.point, entry.topic) for entry in found if entry.damage] == [(4, "damage")]
    assert len(found) == len(expected) and found[5].message.role == "assistant"
    database.sql("DELETE FROM {events} WHERE point = 4")
    assert [(entry.point, "missing" in entry.damage) for entry in read(store, topics=["rewind"])[0]] == [(4, True)]


def test_a_reset_leaves_other_tenants_feeds_alone(store):
    for each in (store, other := store.tenant("other")):
        chatting(each)
    (found, cursor), theirs = read(store), read(other)
    store.rebuild(feed=True)
    assert pointers(read(store)[0]) == pointers(found) and read(other) == theirs
    with pytest.raises(Conflict, match="reset"):
        store.changes(after=cursor)


def test_a_damaged_feed_is_reset_and_its_cursors_are_then_refused(new_database):
    store = (database := new_database("sqlite")).open()
    chatting(store)
    _, cursor = read(store)
    database.sql("UPDATE {feed_runs} SET first_point = 'one'")
    with pytest.raises(CorruptLog, match="rebuild --feed"):
        store.changes()
    database.sql("UPDATE {feeds} SET position = position - 1")
    store.branch("chat").append("More.")
    with pytest.raises(CorruptLog, match="rebuild --feed"):
        store.changes(after="now")
    database.sql("UPDATE {feeds} SET position = 'none'")
    assert store.erase(chatting(store, "gone").id).conversations and store.conversations()
    store.rebuild(feed=True)
    assert set(rows(database).values()) == {0}
    assert pointers(read(store)[0])[1:] == logged(store, "chat")
    with pytest.raises(Conflict, match="reset"):
        store.changes(after=cursor)


def test_no_edit_of_the_feeds_tables_invents_an_event_or_reaches_another_reader(tmp_path):
    with turnstore.open(tmp_path / "whole.db") as store:
        chat = chatting(store)
        read(store)
        chat.append("Due.")
        listed, real = store.conversations(), {(event.point, event.topic) for event in chat.events()}
        names = "SELECT name FROM pragma_table_info('turnstore_%s')"
        columns = [(table, *row) for table in TABLES for row in store._context.database.query(names % table, {})]
    assert len(columns) == 17
    for number, ((table, column), value) in enumerate(product(columns, ("%s + 1", "%s - 9", "%s || 'x'", "x'00'"))):
        edited = Database("sqlite", str(shutil.copy(tmp_path / "whole.db", tmp_path / f"{number}.db")))
        edited.sql(f"UPDATE {{{table}}} SET {column} = {value.replace('%s', column)}")
        with edited.open() as store:
            with suppress(CorruptLog):
                found = [entry for entry in read(store, content=True)[0] if entry.branch and not entry.damage]
                assert {(entry.point, entry.topic) for entry in found} <= real, (table, column, value)
            assert store.conversations() == listed
            store.rebuild(feed=True)
            assert pointers(read(store)[0]) == logged(store, "chat"), (table, column, value)


def test_the_table_has_a_row_for_a_stretch_of_events_and_a_look_adds_none(database):
    store = database.open()
    chat = chatting(store)
    for _ in range(3):
        talk(chat, "More.")
        found, _ = read(store)
        read(store)
    assert len(found) > 20 and rows(database) == {"feeds": 1, "feed_runs": 3, "feed_due": 0, "feed_reach": 1}
    assert len(list(groupby(entry.cursor[-8:] for entry in found))) == 3


async def test_the_async_store_has_the_same_feed(database):
    chatting(store := database.open())
    async with turnstore.open_async(database.url, **database.options) as twin:
        page = await twin.changes(content=True)
        assert (page, page.cursor) == read(store, content=True)
        assert len(twin.notification_log.select(1, 100)) == len(page)
