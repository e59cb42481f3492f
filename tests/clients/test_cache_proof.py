"""The proof script's own verdict, against the test provider's cache. Hosted providers are played on loopback."""

import re
import runpy
from pathlib import Path

import pytest

from support.provider import MODELS, Provider, Say, Server, clients, environment

SCRIPT = Path(__file__).parents[2] / "scripts" / "cache_proof.py"
QUICK = ("--exchanges", "150", "--pause", "0")


@pytest.fixture
def prove(monkeypatch, capsys, server):
    for name, value in environment(server).items():
        monkeypatch.setenv(name, value)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["cache-proof", *arguments, *QUICK])
        with pytest.raises(SystemExit) as ended:
            runpy.run_path(str(SCRIPT), run_name="__main__")
        return ended.value.code, capsys.readouterr().out

    return run


def hosted(*wires):
    return [argument for wire in wires for argument in ("--hosted", f"{wire}:{MODELS[wire]}")]


def tracking_model(received):
    """Calls the tool when asked to, with signed reasoning where the wire has any, and then quotes its result."""
    since_asked = received.body.decode().partition("Use the track tool")[2]
    if found := re.search(r"depot\W+([0-9a-f]{6})\b", since_asked):
        return Say(f"It is at {found[1].upper()}.")
    thinking = None if received.wire == "openai-chat" else "Hm."
    return Say(calls=[("track", {"order": 7})], thinking=thinking) if since_asked else Say()


@pytest.mark.parametrize(("cache_minimum", "failures"), [(0, 0), (10**6, 9)])
def test_the_proof_passes_only_where_the_server_caches(prove, cache_minimum, failures):
    with Server(Provider(cache_minimum=cache_minimum)) as server:
        status, table = prove(f"{server.url}/v1/")
    assert (status, table.count("FAILED"), table.count("| ok |")) == (bool(failures), failures, 15 - failures)
    assert clients.key() not in str([received.headers for received in server.provider.received])


@pytest.mark.parametrize(("cache_minimum", "failures"), [(0, 0), (10**6, 9)])
def test_turns_with_context_pass_only_where_the_server_caches(prove, cache_minimum, failures):
    with Server(Provider(cache_minimum=cache_minimum)) as server:
        status, table = prove(server.url, "--context", "3")
    assert (status, table.count("FAILED"), table.count("| ok |")) == (bool(failures), failures, 12 - failures), table


def test_hosted_providers_run_a_tool_loop_and_switch_to_the_next_and_back(prove, provider):
    provider.brain = tracking_model
    status, table = prove(*hosted(*MODELS))
    assert (status, provider.refusals, table.count("| ok |")) == (False, [], 5 * 11), table
    assert [received.wire for received in provider.received[6:10]] == ["anthropic", *["openai-chat"] * 2, "anthropic"]
    assert {received.account for received in provider.received} == {"default"}


def test_a_model_that_never_calls_the_tool_fails_the_proof(prove):
    status, table = prove(*hosted("anthropic"))
    assert status and re.findall(r"\| ([^|]+) \|[ |]*FAILED", table) == ["tool loop: the answer quotes the result"]
    assert "No switch was checked" in table


def test_a_refusal_ends_the_proof_without_showing_the_key(prove, provider):
    provider.script(Say(f"No such model for {clients.key()}", status=404))
    status, _ = prove(*hosted("anthropic"))
    assert "first request' failed" in status and "No such model for [hidden]" in status


def test_a_missing_key_is_named_before_anything_is_sent(prove, provider, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    status, _ = prove(*hosted("anthropic", "openai-responses"))
    assert "Set OPENAI_API_KEY" in status and not provider.received
