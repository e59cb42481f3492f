from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from support.agents import calling, exchange, profile, talk
from turnstore import Annotated, InvalidInput, Usage
from turnstore.catalogue import catching_up

DAY = datetime(2026, 3, 1, tzinfo=UTC)


def ids(page):
    return [listing.id for listing in page]


def said_on(store, id, day, **fields):
    chat = store.conversation(id, fields.pop("profile", profile()), **fields)
    chat.append(Annotated(f"About {id}", time=DAY + timedelta(days=day)))
    return chat


def test_a_listing_sums_up_every_branch_and_counts_an_inherited_message_once(store):
    chat = store.conversation("ticket", profile(), owner="ada", metadata={"plan": "pro"})
    talk(chat, "  Where is\nmy order?")
    side = chat.fork(id="side", profile=profile("openai-chat", "billing"))
    with side.turn("Why?") as turn:
        exchange(turn, calling())
        turn.tool_result(turn.open_calls[0].id, "late")
    [listing] = store.conversations()
    usages = [request.usage for branch in (chat, side) for request in branch.requests()]
    assert (listing.id, listing.owner, listing.metadata) == ("ticket", "ada", {"plan": "pro"})
    assert listing.title == listing.preview == "Where is my order?"
    assert (listing.branches, listing.messages, listing.requests) == (2, 5, 2)
    assert listing.agents == ("billing", "support")
    assert set(listing.models) == {profile().model, profile("openai-chat").model}
    assert listing.usage == Usage(*map(sum, zip(*usages, strict=True)))
    assert (listing.created, listing.updated) == (chat.events()[0].time, side.events()[-1].time)
    assert (listing.latest_branch, listing.damage) == ("side", None)


def test_the_list_is_latest_first_and_sees_what_was_just_written(store):
    chats = [said_on(store, id, day) for day, id in enumerate("abc")]
    assert ids(store.conversations()) == ["c", "b", "a"]
    talk(chats[0].fork(), "again")
    assert ids(store.conversations()) == ["a", "c", "b"]
    store.conversation("empty", profile())
    assert ids(store.conversations(limit=1)) == ["empty"]


def test_filters_hold_together(store):
    said_on(store, "a", 0, owner="ada", metadata={"plan": "pro", "n": 1, "deep": {"x": 1, "y": [None]}})
    said_on(store, "b", 1, owner="ada", metadata={"plan": "free", "n": True}, profile=profile("gemini", "sales"))
    said_on(store, "c", 2, owner="bob", metadata={"plan": "pro", "n": "1"})
    for filters, expected in [
        ({"owner": "ada"}, "ba"),
        ({"owner": "Ada"}, ""),
        ({"metadata": {"plan": "pro"}}, "ca"),
        ({"metadata": {"plan": "pro"}, "owner": "ada", "agent": "support"}, "a"),
        ({"metadata": {"plan": "pro"}, "agent": "sales"}, ""),
        ({"metadata": {"n": 1}}, "a"),
        ({"metadata": {"deep": {"y": [None], "x": 1}}}, "a"),
        ({"model": profile("gemini").model}, "b"),
        ({"since": DAY + timedelta(days=1)}, "cb"),
        ({"until": DAY + timedelta(days=1)}, "a"),
        ({"since": datetime.min, "until": datetime.max}, "cba"),
    ]:
        assert ids(store.conversations(**filters)) == list(expected), filters


def test_pages_cover_equal_times_once_in_the_same_order_on_both_databases(new_database):
    orders = []
    for kind in ("sqlite", "postgres"):
        store = new_database(kind).open()
        for id in "aBcDéf7":
            said_on(store, id, 0)
        seen = page = store.conversations(limit=2)
        while page.cursor:
            seen = [*seen, *(page := store.conversations(limit=2, cursor=page.cursor))]
        assert ids(seen) == ids(store.conversations())
        assert store.conversations(limit=7).cursor is None
        orders.append(ids(seen))
    assert orders[0] == orders[1]
    assert sorted(orders[0]) == sorted("aBcDéf7")


def test_awkward_metadata_round_trips_and_filters(store):
    metadata = {"z\0": "a\0b", "big": 2**80, "title": "<b>\0</b>"}
    store.conversation("odd", profile(), metadata=metadata).append("nul \0 here")
    [listing] = store.conversations(metadata={"z\0": "a\0b", "big": 2**80})
    assert list(listing.metadata.items()) == list(metadata.items())
    assert (listing.title, listing.preview) == ("<b>\0</b>", "nul \0 here")
    assert store.conversations(metadata={"big": 2**80 + 1}) == []


@pytest.mark.parametrize(
    "bad", [{"limit": 0}, {"cursor": "x"}, {"cursor": 3}, {"owner": "\0"}, {"since": "today"}, {"metadata": [1]}]
)
def test_a_bad_filter_is_refused(memory, bad):
    with pytest.raises(InvalidInput):
        memory.conversations(**bad)


def test_a_tenant_lists_only_its_own(store):
    said_on(store, "same", 0, owner="ada")
    said_on(store.tenant("other"), "theirs", 0, owner="ada")
    assert ids(store.conversations(owner="ada")) == ids(store.conversations()) == ["same"]
    assert ids(store.tenant("other").conversations()) == ["theirs"]


def test_writes_and_lists_leave_the_search_index_alone(database, store):
    talk(store.conversation("a", profile()), "hello")
    assert database.sql("SELECT count(*) FROM {intake}") == [(0,)]
    store.conversations()
    assert database.sql("SELECT count(*) FROM {documents}") == [(0,)]
    assert database.sql("SELECT count(*) FROM {branches} WHERE stale") == [(0,)]


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM {events} WHERE point = 3 AND conversation = :key",
        "UPDATE {events} SET topic = 'nonsense' WHERE point = 1 AND conversation = :key",
        "UPDATE {branches} SET head = 1000000000000 WHERE conversation = :key",
    ],
)
def test_a_damaged_conversation_is_listed_as_damaged_beside_the_rest(database, store, damage, caplog):
    talk(store.conversation("whole", profile()), "needle")
    talk(broken := store.conversation("broken", profile()), "hay")
    talk(broken, "needle")
    database.sql(damage, key=broken._ref.conversation)
    found = {listing.id: listing.damage for listing in store.conversations()}
    assert found["whole"] is None
    assert "'broken'" in found["broken"]
    assert "'broken'" in caplog.text
    assert {hit.conversation for hit in store.search("needle")} == {"whole", "broken"}


def test_small_batches_and_a_rebuild_change_no_result(store, monkeypatch):
    for id in "abc":
        chat = store.conversation(id, profile(), owner="ada")
        for branch in (chat, chat, chat.fork(), chat):
            talk(branch, f"needle in {id}")
            store.search("needle")
    before, told = (store.conversations(), store.search("needle", limit=50)), []
    for name, value in {"BATCH": 1, "WINDOW": 3, "CONVERSATIONS": 2}.items():
        monkeypatch.setattr(catching_up, name, value)
    store.rebuild(progress=lambda *pair: told.append(pair))
    assert (store.conversations(), store.search("needle", limit=50)) == before
    assert len(before[1]) == 24
    assert told == sorted(told)
    assert told[-1] == (12, 12)


def test_a_rebuild_mends_a_damaged_catalogue(database, store):
    said_on(store, "a", 0)
    before = store.conversations()
    database.sql("DELETE FROM {labels}")
    store.rebuild()
    assert store.conversations() == before


def test_stores_that_write_and_query_at_once_each_see_their_own_writes_once(database):
    def work(number):
        store = database.open()
        branch = store.branch("shared").fork()
        for count in range(1, 9):
            branch.append(f"common worker{number}")
            assert len(store.search(f"worker{number}")) == count

    database.open().conversation("shared", profile())
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    [listing] = database.open().conversations()
    assert (listing.branches, listing.messages) == (5, 32)
    assert database.sql("SELECT count(*) FROM {documents}") == [(32,)]


def test_a_conversation_is_found_by_a_day_on_which_it_was_active_though_it_went_on_later(store):
    for id, days in {"went-on": (0, 2, 5), "idle-then": (1, 4), "that-day": (2,), "later": (3,)}.items():
        for day in days:
            said_on(store, id, day)
            store.conversations()  # Each day is taken in on its own, so the days must add up.

    def active(first, stop):
        span = {"active_since": DAY + timedelta(days=first), "active_until": DAY + timedelta(days=stop)}
        pages = [store.conversations(**span, limit=1)]
        while pages[-1].cursor:
            pages.append(store.conversations(**span, limit=1, cursor=pages[-1].cursor))
        return [id for page in pages for id in ids(page)]

    assert active(2, 3) == ["went-on", "that-day"]
    assert active(0.5, 1) == active(2.5, 2) == []
    assert active(0.5, 1.5) == ["idle-then"]
    assert ids(store.conversations(active_until=DAY + timedelta(days=1))) == ["went-on"]
    assert ids(store.conversations(active_since=DAY + timedelta(days=4))) == ["went-on", "idle-then"]


def test_a_conversation_is_found_by_part_of_its_id_or_title_or_by_a_forks_id(store):
    said_on(store, "Ticket-1042", 0, metadata={"title": "Crème brûlée torch"}).fork(id="aside")
    said_on(store, "ticket-7", 1)
    said_on(store, "??", 2, metadata={"title": "Untold"})
    for named, expected in {
        "TICKET": ["ticket-7", "Ticket-1042"],
        " ticket-104 ": ["Ticket-1042"],
        "torch creme": ["Ticket-1042"],
        "about ticket": ["ticket-7"],
        "aside": ["Ticket-1042"],
        "??": ["??"],
        "no\0such\ud800": [],
    }.items():
        assert ids(store.conversations(named=named)) == expected, named
    with pytest.raises(InvalidInput, match="`named` is of type int"):
        store.conversations(named=7)


@pytest.mark.parametrize("branch", ["harmed", "its-fork"])
@pytest.mark.parametrize("damage", ["head = 'x'", "stream = 'x'", "head = -5", "forked_at = 'x'", "id = x'00ff'"])
def test_a_branch_row_of_the_wrong_type_marks_its_conversation_and_spares_the_rest(new_database, branch, damage):
    database = new_database("sqlite")
    with database.open() as store:
        said_on(store, "whole", 1)
        said_on(store, "harmed", 0).fork(id="its-fork")
    database.sql(f"UPDATE {{branches}} SET {damage} WHERE id = :id", id=branch)
    store = database.open()
    whole, harmed = store.conversations()
    assert (whole.id, whole.damage) == ("whole", None) and harmed.damage
    assert store.conversations() == [whole, harmed]
    assert [hit.branch for hit in store.search("whole")] == ["whole"]
