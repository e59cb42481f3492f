"""Opening PostgreSQL: URLs, schemas, roles, poolers and partitions; and what an append costs there."""

import socket
import traceback
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

import turnstore
from support import postgres
from support.agents import exchange, profile, talk, texts
from turnstore import InvalidInput, NotFound, StoreUnavailable


def works(store, id="chat", turns=6):
    """Enough turns for each statement to be prepared, where it would be."""
    chat = store.conversation(id, profile())
    requests = [talk(chat, f"Question {number}") for number in range(turns)]
    requests.append(talk(chat.fork(boundary="Aside."), "Why?"))
    assert len(chat.transcript()) == 2 * turns
    assert all(store.replay(request.id).body == request.body for request in requests)


def is_managed(store):
    """All else that touches the tables."""
    chat = store.conversation("managed", profile())
    chat.redact(chat.append("Secret", "Findable")[0].point)
    store.rebuild()
    assert len(store.search("findable")) == 1
    assert "managed" in [listing.id for listing in store.conversations()]
    store.erase("managed")
    assert store.verify().ok


@pytest.mark.parametrize(
    "url",
    [
        "postgres://postgres@127.0.0.1:{port}/postgres?sslmode=disable&application_name=shop&connect_timeout=9",
        " PostgreSQL://postgres@127.0.0.1:{port}/postgres\r\n",
        "postgresql:///postgres?host={folder}&port={port}&user=postgres",
        "postgresql://postgres@127.0.0.1:{closed},127.0.0.1:{port}/postgres?target_session_attrs=read-write",
        "postgresql://postgres@127.0.0.1:{port}/postgres?client_encoding=LATIN1",
    ],
)
def test_any_libpq_url_works(cluster, connect, url):
    works(
        connect(url.format(port=cluster.port, folder=quote(str(cluster.folder)), closed=postgres.free_port())), "😀", 1
    )


@pytest.mark.parametrize("name", ['Mixed "Case"; DROP SCHEMA public', "a.b :id {events} $1 %s", "ü" * 31, "dot."])
def test_a_schema_may_have_any_name(connect, admin, name):
    works(store := connect(schema=name), turns=1)
    is_managed(store)
    assert admin("SELECT 1 FROM pg_tables WHERE schemaname = %s AND tablename = 'turnstore_events'", name)


@pytest.mark.parametrize("name", ["", "x" * 64, "ü" * 32, "nul\0", 7])
def test_a_schema_name_that_postgresql_would_change_is_refused(connect, name):
    with pytest.raises(InvalidInput):
        connect(schema=name)


def test_with_no_schema_the_search_path_decides(cluster, connect, admin, schema):
    admin(f"CREATE SCHEMA {schema}")
    connect(f"{cluster.url}?options=-csearch_path%3D{schema}", schema=None).conversation("chat", profile())
    assert connect().branch("chat").id == "chat"
    with pytest.raises(NotFound):
        connect(schema=f"{schema}_other").branch("chat")


def test_a_role_that_cannot_create_tables_works_once_they_exist(cluster, connect, admin, schema):
    admin(f"CREATE ROLE {schema} LOGIN")
    url = cluster.url.replace("postgres@", f"{schema}@")
    with pytest.raises(StoreUnavailable, match="permission denied"):
        connect(url)
    connect()
    admin(f"GRANT USAGE ON SCHEMA {schema} TO {schema}")
    admin(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {schema}")
    works(store := connect(url))
    is_managed(store)


def test_a_role_that_owns_only_its_schema_makes_its_tables(cluster, connect, admin, schema):
    admin(f"CREATE ROLE {schema} LOGIN; CREATE SCHEMA AUTHORIZATION {schema}")
    works(connect(cluster.url.replace("postgres@", f"{schema}@")), turns=1)


def test_pgbouncer_in_transaction_mode_needs_no_option(cluster, connect, needs, admin):
    needs(pooler=True)
    with postgres.pooler(cluster) as url, ThreadPoolExecutor(4) as threads:
        stores = list(threads.map(connect, [url] * 2))
        list(threads.map(works, stores * 2, "abcd"))
        is_managed(stores[0])
        settings = "SELECT current_setting('synchronous_commit'), current_setting('statement_timeout')"
        for _ in range(4):  # nothing is left behind for the pooler's other clients
            assert stores[0]._context.database.query(settings, {}) == [("on", "0")]
            assert stores[0]._context.database.query("SELECT name FROM pg_prepared_statements", {}) == []


def test_a_direct_connection_prepares_its_statements(connect):
    works(store := connect())
    assert store._context.database.query("SELECT 1 FROM pg_prepared_statements WHERE statement LIKE 'WITH guard%'", {})


def test_a_plan_made_for_a_small_table_does_not_outlive_it(connect, admin, schema, monkeypatch):
    monkeypatch.setattr("turnstore.log.postgres.connection._REPLAN_EVERY", 20)
    store = connect()
    chat = store.conversation("chat", profile())
    admin(f"ANALYZE {schema}.turnstore_heads")

    def scans_in_20_reads():
        counter = (
            "SELECT pg_stat_get_xact_numscans(CAST(:table AS regclass))",
            {"table": f"{schema}.turnstore_heads"},
        )
        with store._context.database.transaction() as transaction:
            [(before,)] = transaction.execute(*counter)
            for _ in range(20):
                transaction.execute("SELECT head FROM {branches} WHERE conversation = :conversation", chat._ref.key)
            return transaction.execute(*counter)[0][0] - before

    assert scans_in_20_reads() == 20
    admin(f"""INSERT INTO {schema}.turnstore_heads
        (conversation, stream, tenant, id, forked_at, head, hash, epoch, status)
        SELECT n, 0, 'other', n, 0, 1, '', 0, 'live' FROM generate_series(1, 3000) n""")
    scans_in_20_reads()
    assert scans_in_20_reads() == 0


def test_a_conversation_stays_in_one_partition(connect, admin, schema):
    admin(f"""CREATE SCHEMA {schema}; CREATE TABLE {schema}.turnstore_events (
        conversation BIGINT NOT NULL, stream BIGINT NOT NULL, point BIGINT NOT NULL,
        topic TEXT NOT NULL, state BYTEA NOT NULL,
        PRIMARY KEY (conversation, stream, point)) PARTITION BY HASH (conversation)""")
    for part in range(4):
        admin(f"""CREATE TABLE {schema}.part_{part} PARTITION OF {schema}.turnstore_events
            FOR VALUES WITH (MODULUS 4, REMAINDER {part})""")
    store = connect()
    for number in range(16):
        works(store, f"chat {number}", 1)
    homes = admin(f"SELECT DISTINCT conversation, tableoid FROM {schema}.turnstore_events")
    assert len(homes) == 16
    assert len({partition for _, partition in homes}) > 1
    is_managed(store)
    stale, fresh = store.branch("chat 0"), connect().branch("chat 0")
    fresh.append("First")
    stale.append("Second")
    assert texts(fresh.messages())[-2:] == ["First", "Second"]


def test_a_server_that_defaults_to_serializable_gives_no_false_errors(cluster, connect):
    url = f"{cluster.url}?options=-cdefault_transaction_isolation%3Dserializable"
    chats = [connect(url).conversation("chat", profile()) for _ in range(4)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda chat: [chat.append("Hello") for _ in range(15)], chats))
    assert len(chats[0].messages()) == 60


def test_each_write_of_a_warm_turn_is_one_round_trip(connect, relay):
    chat = connect(relay.url).conversation("chat", profile())
    for _ in range(5):
        talk(chat, "Warm up")
    before = relay.round_trips
    talk(chat, "Enter, request, record, leave")
    assert relay.round_trips - before == 4


def test_bytes_travel_in_binary_both_ways(connect, relay):
    chat, cold = connect(relay.url).conversation("chat", profile()), connect(relay.url).branch("chat")
    texts = ["x " * 20_000] * 5  # A longer text would be compressed, as a blob.
    for use in (lambda: chat.append(*texts), cold.messages):
        before = relay.bytes
        use()
        assert 200_000 < relay.bytes - before < 210_000


def test_a_writer_in_mid_transaction_holds_up_no_other_conversation(connect):
    store = connect(timeout=5)
    held = store.conversation("held", profile())
    with connect()._context.database.transaction() as transaction:
        transaction.execute("UPDATE {branches} SET head = head WHERE conversation = :conversation", held._ref.key)
        transaction.execute("INSERT INTO {events} VALUES (1, 1, 1, 'topic', '')")
        works(store, turns=1)


def test_no_connection_is_held_across_a_model_call(connect, admin):
    store = connect()
    turns = [store.conversation(None, profile()).turn("Hello") for _ in range(25)]
    for turn in turns:
        turn.request()
    assert admin("SELECT 1 FROM pg_stat_activity WHERE application_name = 'turnstore' AND state <> 'idle'") == []
    assert all(exchange(turn)[1].text for turn in turns)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://postgres:hunter2@127.0.0.1:{closed}/postgres", "refused"),
        ("postgresql://postgres:hunter2@127.0.0.1:{port}/absent", 'database "absent" does not exist'),
        ("postgresql://absent@127.0.0.1:{port}/postgres?password=hunter2", 'role "absent" does not exist'),
        ("postgresql://postgres:hunter2@127.0.0.1:{port}/postgres?nonsense=1", "nonsense"),
        ("postgresql://postgres:hunter2@127.0.0.1:{port}/postgres?connect_timeout=soon", "soon"),
        ("postgresql://postgres:hunter2@[::1/postgres", "IPv6"),
        ("postgresql://postgres:hunter2%zz@127.0.0.1:{port}/postgres", "percent-encoded"),
        ("postgresql://postgres:hunter2%ff@127.0.0.1:{port}/postgres", "utf-8"),
        ("postgresql://127.0.0.1:hunter2/more@127.0.0.1:{port}/postgres", "port"),
    ],
)
def test_a_wrong_url_gives_its_cause_and_never_its_password(cluster, url, cause, caplog):
    url = url.format(port=cluster.port, closed=postgres.free_port())
    with pytest.raises(StoreUnavailable, match=cause) as raised:
        turnstore.open(url)
    assert raised.value.__context__ is None
    assert "hunter2" not in "".join(traceback.format_exception(raised.value)) + caplog.text


def test_a_server_that_never_greets_times_out(needs):
    needs()
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(StoreUnavailable, match="timeout"):
        turnstore.open(f"postgresql://127.0.0.1:{mute.getsockname()[1]}/postgres", timeout=1)
