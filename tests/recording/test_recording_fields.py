"""Fields that no provider caches on change from one request to the next, and make no new profile."""

import json
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies as st

import turnstore
from support.provider import Provider
from support.recorded import Program, assistant, copies, replayed, user

sys.path.append(str(Path(__file__).parents[2] / "scripts"))
import check_bundle


def profiles(store):
    return store._context.database.query("SELECT count(*) FROM {events} WHERE topic = 'profile'", {})[0][0]


@pytest.mark.parametrize("place", ["before the history", "after it"])
def test_client_metadata_is_no_break_and_no_new_profile_even_after_a_restart(database, place, tmp_path):
    provider, history, sent, counts = Provider(), [], [], []
    for number in range(4):
        program = Program(store := database.open(), "chat", wire="openai-responses", strict=True)
        history.append(user(f"Question {number}"))
        changing = {"client_metadata": {f"turn-{number}": "é" * number}} if number != 2 else {}
        fixed = {"model": "gpt-5.6", "input": history, "instructions": "Be brief."}
        body = changing | fixed if place == "before the history" else fixed | changing
        history += program.post(body, provider.respond("openai-responses", body)).json()["output"]
        sent += program.sent
        counts.append(profiles(store))
    chat = store.conversation("chat")
    assert counts == counts[:1] * 4
    assert (replayed(store, chat), chat.ledger().breaks) == (sent, [])
    assert [entry.status for entry in chat.ledger()[1:]] == ["hit"] * 3
    assert store.verify().ok
    if not store._context.keyring.encrypted:
        store.export(tmp_path / "bundle")
        assert [body for _, body in check_bundle.requests(tmp_path / "bundle")] == sent


def test_a_field_that_sets_the_caches_life_or_the_price_does_make_a_profile(memory):
    program, counts = Program(memory, "chat"), []
    for fields in ({}, {"max_tokens": 7}, {"service_tier": "standard_only"}):
        program.ask([user("Hello")], **fields)
        counts.append(profiles(memory))
    assert counts == [counts[0], counts[0], counts[0] + 1]


def test_such_a_field_goes_when_its_request_is_redacted(memory):
    program = Program(memory, "chat")
    history = [user("one"), program.ask([user("one")]), user("two")]
    program.ask(history, metadata={"user_id": "ann@example.com"})
    chat = memory.conversation("chat")
    chat.redact(chat.transcript()[2].point)
    assert copies(memory, "ann@example.com") == 0


FIELDS = st.dictionaries(
    st.sampled_from(["metadata", "user", "temperature", "stream", "tool_choice", "unheard_of"]),
    st.sampled_from([1, "é]}", {"messages": []}, None]),
    max_size=3,
)


@settings(max_examples=60)
@given(st.lists(st.tuples(FIELDS, FIELDS, st.booleans(), st.sampled_from([None, 1])), min_size=2, max_size=6))
def test_any_fields_in_any_place_replay(steps):
    with turnstore.open(":memory:") as store:
        program = Program(store, "chat", wire="openai-chat")
        for before, after, with_system, indent in steps:
            messages = [{"role": "system", "content": "Be brief."}] * with_system + [user("Hello")]
            body = json.dumps(
                {**before, "messages": messages, "model": "m", **after}, indent=indent, ensure_ascii=False
            )
            program.post(body.encode(), {"choices": [{"message": assistant("Hi."), "finish_reason": "stop"}]})
        assert replayed(store, store.conversation("chat")) == program.sent
