import re

import pytest

from support import histories
from support.cli import naming, run

pytestmark = pytest.mark.plain


@pytest.fixture
def full(new_database):
    database = new_database("sqlite")
    histories.build(database.open())
    return database


def test_verify_exits_with_one_on_damage_and_names_its_place(full, tmp_path):
    db, seal = naming(full), tmp_path / "seal.json"
    assert run("seal", seal, *db).status == 0
    passed = run("verify", "--seal", seal, *db, terminal=True)
    assert passed.status == 0 and "card number" in passed.out and "Verifying" in passed.err
    full.sql("DELETE FROM {events} WHERE point = 40")
    failed = run("verify", "--json", *db)
    assert failed.status == 1 and [(p["branch"], p["point"]) for p in failed.json["problems"]] == [("ticket", 40)]
    assert "missing" in run("verify", *db).out
    assert [run("export", tmp_path / "b", *db, *more).status for more in ([], ["--skip-damaged"])] == [2, 1]


def test_a_bundle_is_piped_verified_replayed_and_restored(full, tmp_path):
    (bundle := tmp_path / "all.jsonl").write_bytes(run("export", "-", "--all-tenants", *naming(full)).bytes)
    assert run("verify", "--bundle", bundle, "--db", tmp_path / "none.db").status == 0
    assert run("replay", "ticket@5", "--bundle", bundle).bytes == full.open().replay("ticket@5").body
    assert run("restore", "-", "--json", "--db", tmp_path / "new.db", stdin=bundle.read_bytes()).json["added"] == 2


@pytest.mark.parametrize("words", ["erase ticket", "erase --owner ana", "redact side 4", "delete deep"])
def test_nothing_is_destroyed_without_agreement(full, words):
    store, arguments = full.open(), [*words.split(), *naming(full)]
    before = store.seal().heads
    assert run(*arguments).status == 2
    assert "Would destroy" in run(*arguments, "--dry-run").out
    declined = run(*arguments, stdin=b"n\n", terminal=True)
    assert declined.status == 1 and "Would destroy" in declined.err and store.seal().heads == before
    assert "Destroyed" in run(*arguments, stdin=b"y\n", terminal=True).out and store.seal().heads != before


def test_an_age_needs_its_unit(full, monkeypatch):
    db = naming(full)
    assert [run("erase", "--older-than", age, "--yes", *db).status for age in ("30", "6m", "0d", "-1d")] == [2] * 4
    with monkeypatch.context() as earlier:
        earlier.setattr("turnstore.engine.journal.now", lambda: 1_000_000)
        full.open().conversation("old", histories.profile())
    assert run("erase", "--older-than", "30 Days", "--yes", "--json", *db).json["conversations"] == ["old"]


def test_an_export_takes_ids_or_an_owner_and_no_empty_value(full):
    def exported(*selection):
        done = run("export", "-", *selection, *naming(full))
        return None if done.status else re.findall(r'{"conversation":"(\w+)"', done.bytes.decode())

    assert exported("--owner", "ana") == exported("--conversation", "ticket") == ["ticket"]
    assert (exported("--owner", "nobody"), len(exported())) == ([], 2)
    assert [exported(*words) for words in (["--owner", ""], ["--conversation", ""], ["ticket"])] == [None] * 3


@pytest.mark.parametrize(
    "words", ["ls --owner", "search order --owner", "search order --conversation", "erase -y --owner"]
)
def test_an_empty_value_never_means_everyone(full, words):
    refused = run(*words.split(), "", *naming(full))
    assert refused.status == 2 and "not empty" in refused.err
