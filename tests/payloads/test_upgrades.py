"""Carrying on from conversations that turnstore 0.1.0 stored: warm ones stay warm, and blocked ones get through."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import pytest

import turnstore
from support import refused
from support.agents import calling, exchange, talk
from support.provider import Provider, Say
from support.upgrades import BLOCKED, WARM
from turnstore import compare

BUNDLE = Path(__file__).parents[1] / "fixtures" / "requests-0.1.0" / "bundle.jsonl.gz"
given_or_standing = pytest.mark.parametrize("given", [True, False], ids=["an equal profile", "the stored profile"])


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """There is a copy for each way of giving the profile, and one for tests that need a conversation untouched."""
    bundle = tmp_path_factory.mktemp("upgrade") / "bundle.jsonl"
    bundle.write_bytes(gzip.decompress(BUNDLE.read_bytes()))
    opened = {key: turnstore.open(":memory:") for key in (True, False, "spare")}
    for store in opened.values():
        store.restore(bundle)
    yield opened
    for store in opened.values():
        assert store.verify().problems == []
        store.close()


def answered(branch, last, say=None):
    """The next request, and its usage at a provider whose cache holds only the last one."""
    provider, account = Provider(), branch.profile.account
    provider.respond(last.wire, last.body, model=last.model, account=account)
    with branch.turn("And now?") as turn:
        request, reply = exchange(turn, say, provider, account)
    return request, reply.usage


@given_or_standing
@pytest.mark.parametrize("id", WARM)
def test_the_first_request_extends_the_last_and_reads_its_cache(stores, id, given):
    store, agent = stores[given], WARM[id] if given else None
    chat = store.conversation(id, agent)
    last = chat.requests()[-1]
    for branch in (store.branch(f"fork of {id}", agent), store.branch(chat.fork().id, agent), chat):
        first, usage = answered(branch, last)
        assert compare(last, first).extends, compare(last, first)
        assert json.loads(first.body).get("prompt_cache_key") == json.loads(last.body).get("prompt_cache_key")
        assert first.omitted == last.omitted  # so the last reply's signed reasoning is there too
        assert usage.cache_read >= last.usage.total_input or id == "openrouter"  # 0.1.0 gave that one no marker
        second, _ = answered(branch, first)
        assert compare(first, second).extends
        assert store.replay(second.id).body == second.body
    assert [row.request for row in chat.ledger() if row.broke and not row.broke.deliberate] == []


@pytest.mark.parametrize("id", ["2 markers on anthropic", "5 markers on anthropic", "5 markers on bedrock-converse"])
def test_the_last_request_is_found_again_beyond_the_lookback(stores, id):
    chat = stores["spare"].conversation(id, WARM[id])
    last = chat.requests()[-1]
    chat.append(*(f"Line {number}." for number in range(25)))
    assert answered(chat, last)[1].cache_read >= last.usage.total_input


def test_what_a_lenient_server_accepted_is_mended_for_another_model_alone(stores):
    chat = stores["spare"].conversation("lenient", WARM["lenient"])
    last = chat.requests()[-1]
    strict = talk(chat, "A second opinion?", profile=replace(WARM["lenient"], model="gpt-5.5", account="default"))
    assert any("arguments" in omission.what for omission in strict.omitted)
    assert compare(last, talk(chat, "And you?", account="lenient")).extends


@given_or_standing
@pytest.mark.parametrize("id", BLOCKED)
def test_a_blocked_conversation_and_its_forks_get_through(stores, id, given):
    store, agent = stores[given], BLOCKED[id] if given else None
    chat = store.conversation(id, agent)
    blocked = chat.requests()[-1]
    for branch in (store.branch(chat.fork().id, agent), chat):
        with branch.turn() as turn:
            first, reply = exchange(turn, calling(thinking="Hm."))
            turn.tool_result(reply.tool_calls[0].id, "Found.")
            assert compare(first, exchange(turn, Say("Done."))[0]).extends
    assert store.replay(blocked.id).body == blocked.body
    if case := refused.CASES.get(id):
        assert any(case.omitted in omission.what for omission in first.omitted)


def test_mending_a_blocked_message_keeps_the_cache_of_those_before_it(stores):
    chat = stores["spare"].conversation("after an answer", BLOCKED["after an answer"])
    accepted = chat.requests()[0]
    assert compare(accepted, talk(chat, "Try again.")).extends
