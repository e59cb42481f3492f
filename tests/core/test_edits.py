"""Compaction, rewind and exclusion."""

import json

import pytest

import turnstore
from support.agents import calling, exchange, history, profile, talk, texts
from support.provider import WIRES, Say
from turnstore import Image, compare

every_wire = pytest.mark.parametrize("wire", WIRES)


def chat_of(store, *questions, wire="anthropic"):
    chat = store.conversation(None, profile(wire))
    for question in questions:
        talk(chat, question)
    return chat


def use_tools(chat, count=2, **say):
    with chat.turn("Look them up") as turn:
        _, call = exchange(turn, calling(count, **say))
        results = [turn.tool_result(c.id, f"Result {n}") for n, c in enumerate(call.tool_calls)]
        exchange(turn, Say("Found them"))
    return call, results


def test_turns_that_arrive_while_a_summary_is_written_survive(store):
    chat = chat_of(store, "One", "Two")
    helper = chat.fork(boundary="Summarise the conversation.")
    talk(chat, "Three")
    summary = chat.compact("One and two", through=helper.forked_at)
    assert (summary.kind, summary.through) == ("summary", helper.forked_at)
    assert texts(chat.messages()) == ["One and two", "Three", "About Three"]
    assert texts(chat.transcript())[::2] == ["One", "Two", "Three", "One and two"]
    assert len(chat.messages(at=summary.point - 1)) == 6


def test_a_compaction_cannot_move_an_earlier_one_backwards(memory):
    chat = chat_of(memory, "One", "Two")
    early = chat.messages()[1].point
    chat.compact("Everything")
    with pytest.raises(turnstore.Conflict, match="already compacted"):
        chat.compact("Only the first", through=early)


@pytest.mark.parametrize("edit", ["rewind", "exclude", "redact"])
def test_a_summary_of_what_has_since_changed_is_a_conflict(memory, edit):
    chat = chat_of(memory, "One", "Two")
    through = chat.head
    getattr(chat, edit)(chat.messages()[1].point)
    with pytest.raises(turnstore.Conflict, match="Write the summary again"):
        chat.compact("Stale", through=through)
    assert chat.compact("Fresh", through=through, as_of=chat.head).text == "Fresh"


@every_wire
def test_a_compaction_never_parts_a_call_from_its_results(memory, wire):
    chat = chat_of(memory, "One", wire=wire)
    call, results = use_tools(chat)
    assert chat.compact("Summary", through=results[0].point).through == call.point - 1
    assert [message.point for message in chat.messages()[1:4]] == [call.point, results[0].point, results[1].point]
    talk(chat, "Next")


def test_a_compaction_keeps_opening_system_messages(memory):
    chat = memory.conversation(None, profile("openai-chat", system=None))
    chat.append({"role": "system", "content": "The rules."}, "One", {"role": "assistant", "content": "Two"})
    chat.compact("Summary")
    assert texts(chat.messages()) == ["The rules.", "Summary"]


def test_bound_reasoning_is_left_out_after_its_prefix_changes_and_replayed_from_then_on(memory):
    chat = chat_of(memory, "One")
    through = chat.head
    talk(chat, "Two", Say("Old answer", thinking="Old thought"))
    chat.compact("Summary", through=through)
    first = talk(chat, "Three", Say("New answer", thinking="New thought"))
    second = talk(chat, "Four")
    assert b"Old thought" not in second.body and b"Old answer" in second.body and b"New thought" in second.body
    assert compare(first, second).extends


def test_a_reply_that_crosses_a_compaction_loses_its_bound_reasoning(memory):
    from support.provider import Provider

    chat = chat_of(memory, "One")
    through = chat.head
    with chat.turn("Two") as turn:
        request = turn.request()
        chat.compact("Summary", through=through)
        turn.record(Provider().respond("anthropic", request.body, say=Say("Answer", thinking="Thought")))
    assert b"Thought" not in talk(chat, "Three").body


def test_inside_a_signed_tool_loop_a_compaction_runs_through_the_latest_result(memory):
    chat = chat_of(memory, "One")
    through = chat.head
    with chat.turn("Two") as turn:
        _, reply = exchange(turn, calling(thinking="Thought"))
        turn.tool_result(reply.tool_calls[0].id, "Result")
        with pytest.raises(turnstore.Conflict, match="latest result"):
            turn.compact("Summary", through=through)
        turn.compact("Summary")
        assert len(history(exchange(turn)[0])) == 1


@pytest.mark.parametrize("wire", ["anthropic", "openai-responses"])
def test_a_providers_compaction_stands_for_the_originals_where_it_is_readable(memory, wire):
    chat = chat_of(memory, "The first question", wire=wire)
    talk(chat, "Two", Say("Answer", compaction="The provider's summary"))
    assert texts(chat.messages()) == ["Answer"]
    assert b"first question" not in talk(chat.fork(), "Three").body
    for other in (profile("gemini"), profile(wire, account="other")):
        body = talk(chat.fork(profile=other), "Three", account=other.account).body
        assert b"first question" in body and b"compaction" not in body


def test_a_rewind_undoes_later_turns_and_compactions_and_can_itself_be_undone(store):
    chat = chat_of(store, "One")
    to, body = chat.head, chat.payload().body
    request = talk(chat, "Two")
    chat.compact("Summary")
    compacted = chat.head
    chat.rewind(to)
    assert chat.payload().body == body and texts(chat.transcript()) == ["One", "About One"]
    assert store.replay(request.id).body == request.body
    chat.rewind(compacted)
    assert texts(chat.messages()) == ["Summary"] and len(chat.transcript()) == 5


@every_wire
def test_a_rewind_into_a_tool_call_closes_it(memory, wire):
    chat = chat_of(memory, wire=wire)
    _, results = use_tools(chat)
    chat.rewind(results[0].point)
    body = talk(chat, "Next").body
    assert b"Result 0" in body and b"Result 1" not in body and b"outcome is unknown" in body


@every_wire
@pytest.mark.parametrize("target", ["call", "result"])
def test_an_exclusion_keeps_calls_and_results_paired(memory, wire, target):
    chat = chat_of(memory, wire=wire)
    call, results = use_tools(chat, thinking="Thought")
    chat.exclude(call.point if target == "call" else results[0].point)
    body = talk(chat, "Next").body
    assert b"Result 0" not in body and (b"Result 1" in body) == (target == "result") and b"Found them" in body
    assert "Result 0" in texts(chat.transcript()) and "Result 0" not in texts(chat.messages())


def test_an_image_that_the_provider_refuses_can_be_excluded_and_is_stored_once(memory):
    image = Image(b"\x89PNG\r\n\x1a\n" + b"pixels" * 5000)
    chat = chat_of(memory, "One")
    through = chat.head
    with chat.turn("Look", image) as turn:
        exchange(turn)
    for n in range(5):
        chat.compact(f"Summary {n}", through=through)
        talk(chat.fork(), "On a fork")
        talk(chat, "Later")
    stored = "SELECT (SELECT count(*) FROM {events} WHERE length(state) > 9000), (SELECT count(*) FROM {blobs})"
    assert memory._context.database.query(stored, {}) == [(0, 1)]
    chat.exclude(chat.messages()[1].point)
    assert "image" not in json.dumps(history(talk(chat, "Last"))) and texts(chat.messages()).count("Later") == 5
    with pytest.raises(turnstore.NotFound):
        chat.exclude(through)


def test_two_summaries_that_end_inside_one_tool_call_replace_the_same_messages(memory):
    chat = chat_of(memory, "One")
    call, results = use_tools(chat)
    later = chat.compact("To the first result", through=results[0].point)
    earlier = chat.compact("To the call", through=call.point)
    assert later.through == earlier.through == call.point - 1
    assert texts(chat.messages()) == ["To the call", "", "Result 0", "Result 1", "Found them"]


@pytest.mark.parametrize("wire", ["anthropic", "openai-responses"])
@pytest.mark.parametrize("silent", [False, True])
def test_a_redaction_behind_a_providers_compaction_leaves_every_branch_sendable(store, wire, silent):
    chat = store.conversation("chat", profile(wire))
    talk(chat, "My card is 4111", Say("Noted." if not silent else "", compaction="The card is 4111.", thinking="Hm."))
    talk(chat, "Two", Say("Yes.", thinking="Hm."))
    talk(chat, "Three", Say("Yes.", compaction="As before, the card is 4111.", thinking="Hm."))
    assert b"Two" not in talk(chat, "Four", Say("Yes.", thinking="Hm.")).body
    older, point = chat.fork(), chat.head
    chat.redact(chat.transcript()[0].point)
    for branch in (chat, older, chat.fork(at=point)):
        body = talk(branch, "Five", Say("Yes.", thinking="Made since.")).body
        assert [words in body for words in (b"Two", b"4111", b'"compaction"')] == [True, False, False]
        assert b"Made since." in talk(branch, "Six").body
