"""The proof script's own verdict, against the test provider's cache."""

import runpy
from pathlib import Path

import pytest

from support.provider import Provider, Server

SCRIPT = Path(__file__).parents[2] / "scripts" / "cache_proof.py"


@pytest.mark.parametrize(("cache_minimum", "failures"), [(0, 0), (10**6, 9)])
def test_the_proof_passes_only_where_the_server_caches(monkeypatch, capsys, cache_minimum, failures):
    with Server(Provider(cache_minimum=cache_minimum)) as server, pytest.raises(SystemExit) as ended:
        monkeypatch.setattr("sys.argv", ["cache-proof", f"{server.url}/v1/", "--exchanges", "150"])
        runpy.run_path(str(SCRIPT), run_name="__main__")
    table = capsys.readouterr().out
    assert (ended.value.code, table.count("FAILED"), table.count("| ok |")) == (bool(failures), failures, 15 - failures)
