"""What only a Citus cluster shows. `pytest --citus` runs the other PostgreSQL tests on one."""

import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from threading import Event
from urllib.parse import urlsplit

import pytest

from support import citus, cli
from support.agents import calling, exchange, profile, talk, texts
from turnstore import BranchBusy, InvalidInput, StoreUnavailable
from turnstore.log.migrations import PLACEMENTS


@pytest.fixture(scope="module")
def cluster():
    """Its workers are set not to flush."""
    if reason := citus.missing(own=True):
        pytest.skip(reason)
    with citus.cluster(relayed=True, fsync="off", synchronous_commit="off", autovacuum="off", **citus.QUIET) as own:
        yield own


@pytest.fixture
def overheard(cluster):
    """Calls a function with a worker's number and each thing that is sent to it."""

    @contextmanager
    def listening(hear):
        for number, relay in enumerate(cluster.relays):
            relay.loses_reply = lambda sent, number=number: hear(number, sent)
        try:
            yield
        finally:
            for relay in cluster.relays:
                relay.loses_reply = lambda sent: False

    return listening


@pytest.fixture
def worker_of(cluster, admin, schema):
    """The number of the worker that holds a table's rows for a value."""

    def find(table, value):
        sql = (
            "SELECT nodeport FROM pg_dist_shard_placement WHERE shardid = get_shard_id_for_distribution_column(%s, %s)"
        )
        [(port,)] = admin(sql, f"{schema}.turnstore_{table}", value)
        return [urlsplit(relay.url).port for relay in cluster.relays].index(port)

    return find


@pytest.fixture
def pair(connect, worker_of):
    """A store, and a conversation of it on each worker."""

    def make(**options):
        store, chats = connect(**options), {}
        while len(chats) < 2:
            chat = store.conversation(None, profile())
            chats[worker_of("heads", store._context.log.find("default", chat.id)[0].conversation)] = chat
        return store, [chats[0], chats[1]]

    return make


def test_a_new_store_places_each_table_as_its_migration_says(connect, admin, schema):
    spell = connect()._context.database.dialect.spell
    tables = admin("SELECT table_name::text, distribution_column, colocation_id FROM citus_tables")
    own = {name.removeprefix(f"{schema}."): rest for name, *rest in tables if name.startswith(schema)}
    assert {name: column for name, (column, _) in own.items()} == {
        spell(f"{{{table}}}"): column for table, column in PLACEMENTS.items() if column
    }
    assert len({group for _, group in own.values()}) == len({column for column, _ in own.values()})


def test_a_turn_goes_to_one_worker_and_commits_in_one_phase(pair, connect, overheard):
    for number, chat in enumerate(pair()[1]):
        talk(chat, "Hello")
        fork = connect().branch(chat.fork().id)
        talk(fork, "This reads the prompt, which is shared.")
        sent = []
        with overheard(lambda *heard, sent=sent: sent.append(heard)):
            for branch in (chat, fork):
                with branch.turn("Look it up") as turn:
                    for call in exchange(turn, calling(2))[1].tool_calls:
                        turn.tool_result(call.id, "Found")
                    turn.renew()
                    assert branch.status == "running"
                    exchange(turn)
        assert {worker for worker, _ in sent} == {number}
        traffic = b"".join(data for _, data in sent)
        assert b"turnstore_append" in traffic and b"BEGIN" not in traffic
        assert b"_timestamp" not in traffic  # Leases run on the coordinator's clock alone.


def test_an_id_is_taken_once_however_many_race_for_it(connect):
    store = connect()
    with ThreadPoolExecutor(8) as threads:
        for id in "abcd":
            list(threads.map(lambda n, id=id: store.conversation(id, profile()).append(f"From {n}"), range(8)))
            assert len(store.branch(id).transcript()) == 8
    assert store.verify().conversations == 4


def test_a_workers_crash_loses_nothing_acknowledged_though_it_is_set_not_to_flush(pair, connect, cluster):
    _, chats = pair()
    for worker, chat in zip(cluster.workers, chats, strict=True):
        crash = worker.forget_until_restart()
        chat.append("Kept")
        crash()
        assert texts(connect().branch(chat.id).transcript()) == ["Kept"]


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_an_append_that_a_worker_does_not_confirm_is_stored_once(pair, connect, cluster, overheard, lost):
    chat, harmed = pair()[1][0], []

    def harm(worker, sent):
        if b"turnstore_append" in sent and not harmed:
            harmed.append(worker)
            if lost == "request":
                cluster.relays[worker].cut()
            return True
        return False

    with overheard(harm):
        chat.append("Once")
    assert harmed and texts(connect().branch(chat.id).transcript()) == ["Once"]


@contextmanager
def second_phase_delayed(overheard, slow_worker):
    """Gives an event that is set once the other worker has had time to commit."""
    half_done = Event()

    def delay(worker, sent):
        if b"COMMIT PREPARED" in sent and worker == slow_worker and not half_done.is_set():
            time.sleep(0.2)
            half_done.set()
            time.sleep(0.5)

    with overheard(delay):
        yield half_done


def test_a_reader_between_the_two_commits_of_a_new_blob_waits_for_it(
    pair, connect, admin, schema, overheard, worker_of
):
    store, chats = pair()
    other, reader = profile(name="other", system="A long prompt. " * 500, tools=[]), connect()
    known = admin(f"SELECT name FROM {schema}.turnstore_blobs")
    probe = store.conversation("probe", other)
    talk(probe, "Hello")
    [(name,)] = set(admin(f"SELECT name FROM {schema}.turnstore_blobs")) - set(known)
    store.erase("probe")
    slow = worker_of("blobs", name)
    chat = chats[1 - slow]
    with second_phase_delayed(overheard, slow) as half_done, ThreadPoolExecutor() as threads:
        writing = threads.submit(talk, store.branch(chat.id, other), "Hello")
        assert half_done.wait(30)
        assert b"A long prompt." in reader.branch(chat.id).payload().body
        writing.result()


def test_a_creation_whose_second_phase_is_lost_is_not_acknowledged_until_it_shows(connect, cluster, admin, overheard):
    store, harmed = connect(), Event()

    def harm(worker, sent):
        if b"COMMIT PREPARED" in sent and not harmed.is_set():
            harmed.set()
            cluster.relays[worker].cut()

    with overheard(harm), ThreadPoolExecutor() as threads:
        creating = threads.submit(store.conversation, "chat", profile())
        assert harmed.wait(30)
        time.sleep(0.5)
        acknowledged_early = creating.done()
        admin("SELECT recover_prepared_transactions()")
        creating.result().append("Hello")
    assert not acknowledged_early
    assert (report := store.verify()).ok and report.conversations == 1


def test_an_erasure_waits_for_an_intake_of_its_tenant(connect):
    store = connect()
    point = store.conversation("chat", profile()).append("Secret")[0].point
    with ThreadPoolExecutor() as threads:
        with store._context.database.transaction() as intake:
            intake.dialect.lock_derived(intake, "'default'", {}, shared=False)
            redacting = threads.submit(store.branch("chat").redact, point)
            assert not wait([redacting], timeout=1.5).done
        redacting.result()


def test_a_worker_that_is_down_costs_the_others_turns_nothing(pair, connect, cluster):
    _, (lost, spared) = pair(lease=1.5)
    rival = connect(wait=0).branch(spared.id)
    with ExitStack() as stack:
        stack.enter_context(lost.turn("Hello"))
        turn = stack.enter_context(spared.turn("Hello"))
        cluster.workers[0].stop()
        stack.callback(cluster.workers[0].start)
        with pytest.raises(StoreUnavailable, match="remote node"):
            lost.transcript()
        time.sleep(2)
        with pytest.raises(BranchBusy):
            rival.turn("Mine")
        exchange(turn)
    talk(lost, "Back")


def test_migrate_distributes_a_store_while_it_is_open_and_leaves_no_copy(connect, cluster, admin, schema, monkeypatch):
    with monkeypatch.context() as patched:  # It is then made as it would be before the extension was there.
        patched.setattr("turnstore.log.postgres.citus_dialect.INSTALLED", "FALSE")
        store = connect()
    chat = store.conversation("chat", profile(system="A long prompt. " * 500))
    request, fork = talk(chat, "Hello"), chat.fork(id="fork")
    seal, events = store.seal(), f"'{schema}.turnstore_events'"
    assert store.search("Hello") and admin(f"SELECT pg_relation_size({events}) > 0") == [(True,)]

    command = ("migrate", "--db", cluster.url, "--schema", schema)
    assert "up to date" in cli.run(*command).out and not connect()._context.database.dialect.distributed
    assert "distribute" in cli.run(*command, "--distribute").out
    assert "up to date" in cli.run(*command, "--distribute").out

    local = "SELECT sum(pg_relation_size(table_name)) FROM citus_tables WHERE starts_with(table_name::text, %s)"
    assert admin(local, schema) == [(0,)]
    chat.append("Written as if to one server")
    assert texts(connect().branch(chat.fork().id).transcript())[-1] == "Written as if to one server"
    talk(fork, "Again")
    assert store._context.database.dialect.distributed
    assert connect().replay(request.id).body == request.body and store.verify(seal=seal).ok


def test_an_owner_that_is_no_superuser_makes_a_store_for_a_role_with_only_grants(connect, cluster, admin, schema):
    urls = {role: cluster.url.replace("//postgres@", f"//{role}@") for role in ("owner", "app")}
    admin(f"CREATE ROLE owner LOGIN; CREATE ROLE app LOGIN; CREATE SCHEMA {schema} AUTHORIZATION owner")
    connect(urls["owner"])
    admin(f"GRANT USAGE ON SCHEMA {schema} TO app")
    admin(f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO app")
    store = connect(urls["app"])
    for id in "ab":
        talk(store.conversation(id, profile()).fork(), "Hello")
    assert len(store.search("Hello")) == 4
    assert store.erase("a").conversations == ["a"] and store.verify().ok


def test_the_workers_planners_keep_no_samples_of_content(connect, cluster, admin, schema):
    connect()
    unsampled = """SELECT DISTINCT regexp_replace(relname, '_[0-9]+$', ''), attname FROM pg_attribute
        JOIN pg_class c ON c.oid = attrelid WHERE relnamespace = %s::regnamespace AND attstattarget = 0 AND attnum > 0
        AND relname ~ %s"""
    with_shards = f"SELECT * FROM ({unsampled}) u WHERE u.regexp_replace NOT LIKE 'turnstore_key%%'"
    shards = citus.run(f"{cluster.workers[0].url}?{citus.SHOW_SHARDS}", unsampled, schema, "_[0-9]+$")
    assert shards and set(shards) == set(admin(with_shards, schema, ""))


def test_a_store_that_is_not_on_citus_cannot_be_distributed(store):
    if store._context.database.dialect.distributed:
        assert store.migrate(distribute=True) == []
    else:
        with pytest.raises(InvalidInput, match="Citus"):
            store.migrate(distribute=True)
