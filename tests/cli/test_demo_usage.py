"""The demo calls no model, so its token counts are estimates."""

import pytest

import turnstore
from support.agents import profile, talk
from support.cli import run


@pytest.mark.parametrize("wire", turnstore.WIRES)
def test_each_request_of_the_demo_has_an_estimate_that_reads_what_it_extends(memory, tmp_path, wire):
    (file := tmp_path / "body.json").write_bytes(talk(memory.conversation("chat", profile(wire)), "Hello?").body)
    assert run("demo", file, "--keep", tmp_path / "demo.db").status == 0
    with turnstore.open(tmp_path / "demo.db") as store:
        first, review, back, *_ = entries = store.branch("body").ledger(forks=True)
    assert all(entry.estimated and entry.usage.total_input and entry.usage.output for entry in entries)
    assert (first.usage.cache_read, review.usage.cache_read, back.usage.cache_read) == (0, 0, first.usage.total_input)
