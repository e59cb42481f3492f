"""A repeated key gives what its first use did, and only to the very same call on the same branch."""

import pytest

from support.agents import calling, exchange, profile, talk
from turnstore import Annotated, Conflict

FIRST = {"state": {"plan": "A", "step": 1}, "rewind": 3}


@pytest.fixture
def chat(store):
    chat = store.conversation("chat", profile())
    chat.append("One", "Two")
    return chat


@pytest.mark.parametrize("messages", [["Hello"], []])
@pytest.mark.parametrize(
    "change",
    [
        {"state": {"plan": "B", "step": 1}},
        {"state": {"plan": "A"}},
        {"state": {"plan": "A", "step": 1, "more": 2}},
        {"state": {"plan": "A", "step": None}},
        {"state": None},
        {"rewind": 4},
        {"rewind": None},
    ],
)
def test_a_key_with_other_state_or_another_rewind_is_a_conflict(chat, messages, change):
    stored = chat.append(*messages, key="k", **FIRST)
    chat.append(state={"later": True})
    head = chat.head
    with pytest.raises(Conflict, match="key was used"):
        chat.append(*messages, key="k", **FIRST | change)
    assert chat.append(*messages, key="k", state={"step": 1, "plan": "A"}, rewind=3) == stored
    assert (chat.head, chat.state("plan")) == (head, "A")


@pytest.mark.parametrize("other", [Annotated("Hello", extra={"a": 2}), Annotated("Hello", extra={"a": 1}, aside=True)])
def test_a_key_with_another_annotation_is_a_conflict(chat, other):
    first = Annotated("Hello", extra={"a": 1})
    assert chat.append(first, key="k") == chat.append(first, key="k")
    with pytest.raises(Conflict):
        chat.append(other, key="k")


def test_a_repeat_is_recognised_past_closed_calls_and_a_redaction(store, chat):
    with chat.turn("Look it up") as turn:
        calls = exchange(turn, calling(2))[1]
    billing, call = (
        store.branch("chat", profile(name="billing")),
        {"key": "k", "rewind": calls.point, "state": {"quoting:a": 1}},
    )
    [stored] = billing.append("Hello", **call)
    chat.redact(stored.point)
    assert [message.point for message in billing.append("Hello", **call)] == [stored.point]


@pytest.mark.parametrize("redacts", [False, True])
def test_a_fork_rewound_to_its_fork_point_does_not_get_its_parents_keys(database, chat, redacts):
    talk(chat, "Hello", key="turn")
    chat.append("A note", key="note")
    fork = chat.fork(id="fork")
    fork.append("Its own")
    if redacts:  # The record of an erasure outlives the rewind, and is then the fork's first event.
        fork.redact(chat.messages()[0].point)
    fork.rewind(fork.forked_at)
    assert fork.append("Another note", key="note")[0].branch == "fork"
    with database.open().branch("fork").turn("Hello", key="turn") as turn:
        assert not turn.done
