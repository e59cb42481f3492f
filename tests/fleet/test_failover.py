"""The primary turns read-only, and another server takes its place."""

import shutil

import pytest

import turnstore
from support import postgres
from support.agents import profile, texts
from turnstore import StoreUnavailable


def set_read_only(server, setting):
    import psycopg

    with psycopg.connect(server.url, autocommit=True) as connection:
        connection.execute(f"ALTER SYSTEM SET default_transaction_read_only = {setting}")
        connection.execute("SELECT pg_reload_conf()")
        while connection.execute("SHOW transaction_read_only").fetchone() != (setting,):
            pass


@pytest.fixture(scope="module")
def servers(needs):
    """Two servers with the same data, of which only the first takes writes."""
    needs(own=True)
    with postgres.cluster(fsync="off") as old, postgres.cluster(fsync="off") as new:
        with turnstore.open(old.url) as store:
            for id in ("append", "transaction", "alone"):
                store.conversation(id, profile()).append("one")
        old.stop("fast")
        new.stop()
        settings, owner = (new.data / "postgresql.conf").read_text(), new.data.stat()
        shutil.rmtree(new.data)
        shutil.copytree(old.data, new.data)
        (new.data / "postgresql.conf").write_text(settings)
        for file in (new.data, *new.data.rglob("*")):
            shutil.chown(file, owner.st_uid, owner.st_gid)
        old.start()
        new.start()
        yield old, new


@pytest.mark.parametrize("first_write", ["append", "transaction"])
def test_writes_and_reads_move_to_the_new_primary(servers, first_write):
    old, new = servers
    set_read_only(old, "off")
    with turnstore.open(f"postgresql://postgres@127.0.0.1:{old.port},127.0.0.1:{new.port}/postgres") as store:
        chat, database = store.branch(first_write), store._context.database
        with database.transaction(), database.transaction(), database.transaction():
            pass  # The pool now has three connections to the old primary.
        set_read_only(old, "on")
        if first_write == "transaction":
            chat.redact(chat.messages()[0].point)
        chat.append("two")
        assert {database.query("SELECT inet_server_port()", {})[0][0] for _ in range(6)} == {new.port}
    with turnstore.open(new.url) as store:
        assert texts(store.branch(first_write).messages())[1:] == ["two"]


def test_with_no_primary_a_write_is_refused_and_reads_go_on(servers):
    old, _ = servers
    set_read_only(old, "on")
    with turnstore.open(old.url) as store:
        chat = store.branch("alone")
        for write in (lambda: chat.append("two"), chat.delete):
            with pytest.raises(StoreUnavailable, match="primary"):
                write()
        assert texts(chat.messages()) == ["one"]
        set_read_only(old, "off")
        chat.append("two")
