"""One conversation, whatever agent runs a turn."""

import multiprocessing
from dataclasses import replace
from itertools import pairwise

import pytest

import turnstore
from support.agents import calling, exchange, profile, talk, texts
from support.provider import WIRES, Say
from turnstore import compare


def act(chat, action, text):
    if action == "compact":
        return chat.compact(text).text
    return talk(chat, text, Say(f"About {text}", thinking=f"Thinking of {text}")).body


def serve(url, options, wire, pipe):
    with turnstore.open(url, **options) as store:
        chat = store.conversation("shared", profile(wire, "billing"))
        while command := pipe.recv():
            pipe.send(act(chat, *command))


def check_alternation(a, b):
    bodies = [agent("turn", f"Question {n}") for n, agent in enumerate([a, b, a, b])]
    for n, body in enumerate(bodies):
        assert all(f"About Question {earlier}".encode() in body for earlier in range(n))
        assert (b"support agent" in body, b"billing agent" in body) == (n % 2 == 0, n % 2 == 1)
    assert compare(bodies[0], bodies[2]).extends and compare(bodies[1], bodies[3]).extends

    b("compact", "All four, in short")
    after = [agent("turn", f"Later {n}") for n, agent in enumerate([a, b, a])]
    assert all(b"All four, in short" in body and b"Question" not in body for body in after)
    assert compare(after[0], after[2]).extends


@pytest.mark.parametrize("wire", WIRES)
@pytest.mark.parametrize("shared_cache", [True, False])
def test_two_handles_in_one_process(new_database, wire, shared_cache):
    database = new_database("sqlite")
    store = database.open()
    a = store.conversation("shared", profile(wire))
    b = (store if shared_cache else database.open()).conversation("shared", profile(wire, "billing"))
    bystander = store.conversation("other", profile(wire))
    check_alternation(lambda *command: act(a, *command), lambda *command: act(b, *command))
    assert bystander.messages() == []


def test_two_handles_in_two_processes(database, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"))
    ours, theirs = multiprocessing.Pipe()
    chat = database.open().conversation("shared", profile())
    other = multiprocessing.get_context("fork").Process(
        target=serve, args=(database.url, database.options, "anthropic", theirs)
    )
    other.start()

    def remote(*command):
        ours.send(command)
        assert ours.poll(30)
        return ours.recv()

    try:
        check_alternation(lambda *command: act(chat, *command), remote)
    finally:
        ours.send(None)
        other.join()


def test_a_turns_profile_holds_for_that_turn_only(memory):
    chat = memory.conversation("ticket", profile())
    with chat.turn("One", profile=profile(name="billing")) as turn:
        assert chat.profile.name == chat.fork().profile.name == "billing"
        exchange(turn)
    assert chat.profile.name == "support"
    assert talk(memory.branch("ticket"), "Two").agent == "support"
    assert [message.agent for message in chat.messages()] == ["billing", "billing", "support", "support"]


def test_a_handles_profile_becomes_the_standing_one_when_it_writes(memory):
    chat = memory.conversation("ticket", profile())
    head = chat.head
    newer = memory.conversation("ticket", profile(system="A new prompt."))
    assert chat.head == head and b"new prompt" not in newer.payload().body
    talk(newer, "One")
    assert b"new prompt" in talk(memory.branch("ticket"), "Two").body
    assert b"new prompt" not in chat.payload(at=head).body


def test_a_profile_is_stored_once(memory):
    chat = memory.conversation("ticket", profile())
    for n in range(6):
        talk(chat, f"Question {n}", profile=profile(name=f"agent {n % 2}"))
    assert [event.topic for event in chat.events()].count("profile") == 3


@pytest.mark.parametrize("wire", WIRES)
def test_a_stored_profile_reads_back_to_the_same_bytes(memory, wire):
    chat = memory.conversation("ticket", profile(wire))
    chat.append("Hello")
    assert chat.payload(profile=chat.profile).body == chat.payload().body


def test_storage_stays_linear_when_the_system_prompt_changes_every_turn(memory):
    chat, sizes = memory.conversation("ticket", profile()), []
    for n in range(60):
        talk(chat, "Hello", Say("Hi", thinking="Hm."), profile=replace(profile(), system=f"It is minute {n:02}."))
        sizes.append(memory._context.database.query("SELECT sum(length(state)) FROM {events}", {})[0][0])
    growth = [after - before for before, after in pairwise(sizes)]
    assert growth[-1] < 1.05 * growth[5]


def test_an_owner_opens_only_their_own_conversation(store):
    chat = store.conversation("ticket", profile(), owner="user-7")
    side = chat.fork()
    assert store.conversation("ticket", owner="user-7").owner == store.branch(side.id, owner="user-7").owner == "user-7"
    with pytest.raises(turnstore.NotFound):
        store.conversation("ticket", profile(), owner="user-8")
    with pytest.raises(turnstore.NotFound):
        store.branch(side.id, owner="user-8")
    assert texts(chat.messages()) == []


def test_a_retried_key_leaves_a_turn_that_waits_for_approval_alone(memory):
    chat = memory.conversation("ticket", profile())
    with chat.turn("Refund it", key="k") as turn:
        call = exchange(turn, calling())[1].tool_calls[0]
        turn.suspend()
    with pytest.raises(turnstore.BranchBusy, match="suspended"):
        chat.turn("Refund it", key="k")
    assert chat.resume().open_calls == [call]
