from contextlib import closing

import pytest

import turnstore
from support.agents import profile, talk


@pytest.fixture
def chats(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with turnstore.open("chats.db") as store:
        for id, owner in [("a", "ann"), ("b", "ann"), ("c", "bob")]:
            talk(store.conversation(id, profile(), owner=owner), "Hello.")
        yield store


def counts(tables):
    return dict(tables.execute("SELECT owner, replies FROM replies_per_owner"))


def test_each_run_goes_on_from_the_last_and_drops_what_was_destroyed(chats, example, capsys):
    def run():
        example("replies_per_owner").main(["chats.db", "replies.db"])
        return [line.split(",")[0] for line in capsys.readouterr().out.splitlines()]

    assert run() == run() == ["'ann': 2 replies", "'bob': 1 replies"]
    talk(side := chats.branch("c").fork(), "Aside.")
    assert run() == ["'ann': 2 replies", "'bob': 2 replies"]
    side.delete()
    chats.branch("a").redact(chats.branch("a").transcript()[-1].point)
    assert run() == ["'ann': 1 replies", "'bob': 1 replies"]
    chats.erase(owner="ann")
    assert run() == ["'bob': 1 replies"]


def test_a_page_that_fails_halfway_is_applied_once_by_the_next_run(chats, example):
    program = example("replies_per_owner")
    with closing(program.connect("replies.db")) as tables:
        full = "WHEN (SELECT count(*) FROM replies) = 2 BEGIN SELECT RAISE(FAIL, 'The disk is full.'); END"
        tables.execute(f"CREATE TEMP TRIGGER failing BEFORE INSERT ON replies {full}")
        with pytest.raises(Exception, match="disk is full"):
            program.take_a_page(chats, tables)
    with closing(program.connect("replies.db")) as tables:
        assert not program.take_a_page(chats, tables) and counts(tables) == {"ann": 2, "bob": 1}


def test_two_copies_that_read_one_page_apply_it_once(chats, example):
    program = example("replies_per_owner")

    class Overtaken:
        def changes(self, **options):
            program.take_a_page(chats, rival)
            return chats.changes(**options)

    with closing(program.connect("replies.db")) as tables, closing(program.connect("replies.db")) as rival:
        program.take_a_page(Overtaken(), tables)
        assert counts(tables) == {"ann": 2, "bob": 1}
