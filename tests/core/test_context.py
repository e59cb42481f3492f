"""A turn's context: its own requests hold it, and nothing else does."""

import io
import json

import pytest

import turnstore
from support.agents import calling, exchange, history, profile, talk, texts
from support.histories import everything
from support.provider import WIRES, Provider, Say
from turnstore import InvalidInput, compare

REMINDER = {"role": "system", "content": "Keep to the plan."}


def passage(number):
    return f"Passage {number}. " + "word " * 1600  # The test provider counts four bytes as a token.


def through(provider):
    return lambda request: provider.respond(request.wire, request.body, model=request.model)


@pytest.mark.parametrize("tools", [False, True], ids=["chat", "tool loops"])
@pytest.mark.parametrize("wire", WIRES)
def test_thirty_turns_each_read_the_history_before_the_last_context_from_the_cache(memory, wire, tools):
    chat, provider = memory.conversation("c", profile(wire) if tools else profile(wire, tools=[])), Provider()
    thinking, reusable = None if wire == "openai-chat" else "Hm.", 0
    for number in range(30):
        provider.script(*[calling(2, thinking=thinking)] * (tools and number % 3), Say(thinking=thinking))
        head = chat.head
        chat.ask(
            through(provider), f"Question {number}? " * 20, context=passage(number), run_tool=lambda call: "Found."
        )
        first, *rest = requests = chat.requests(cursor=head)
        assert first.usage.cache_read >= 0.95 * reusable
        for earlier, later in zip(requests, rest, strict=False):
            assert later.usage.cache_read >= 0.95 * earlier.usage.total_input
        assert all(
            request.body.count(b"Passage") == 1 and passage(number).encode() in request.body for request in requests
        )
        asked = next(message for message in chat.transcript(cursor=head) if message.role == "user")
        before_context = chat.payload(at=asked.point)
        reusable = counted(before_context)
        assert first.usage.total_input - reusable >= 2000
    assert (provider.refusals, chat.ledger().totals.accidental_breaks) == ([], 0)


def counted(payload):
    """Its input tokens, as the test provider counts them."""
    response = Provider().respond(payload.wire, payload.body, model=payload.model)
    usage = response.get("usage") or response["usageMetadata"]
    if payload.wire in ("anthropic", "bedrock-converse"):
        return sum(count for name, count in usage.items() if "input" in name.lower() and isinstance(count, int))
    return usage.get("prompt_tokens") or usage.get("input_tokens") or usage["promptTokenCount"]


def test_it_replays_and_is_in_no_transcript_search_or_later_request(database, store, keying):
    chat = store.conversation("c", profile())
    sent = talk(chat, "One", context=["Zebras have stripes.", "It is noon."])
    assert [item["content"][0]["text"] for item in history(sent)] == ["One", "Zebras have stripes.", "It is noon."]
    assert texts(chat.transcript()) == texts(chat.messages()) == ["One", "About One"]
    assert (store.search("zebras"), store.conversations()[0].messages) == ([], 2)
    assert b"Zebras" not in talk(database.open().branch("c"), "Two").body
    store.export(bundle := io.BytesIO())
    with turnstore.open(":memory:", **keying) as other:
        other.restore(io.BytesIO(bundle.getvalue()))
        assert other.replay(sent.id).body == store.replay(sent.id).body == sent.body
        assert other.branch("c").payload().body == chat.payload().body
    assert store.verify().problems == []


@pytest.mark.parametrize("context", ["Keep to the plan.", REMINDER], ids=["text", "reminder"])
def test_redacting_it_destroys_every_copy(store, context):
    chat, provider = store.conversation("c", profile()), Provider()
    provider.script(calling(thinking="Hm."), calling(), "Done.")
    chat.ask(through(provider), "Go.", context=context, run_tool=lambda call: "Found.")
    copies = [event.point for event in chat.events() if event.data.get("kind") == "context"]
    chat.redact(copies[-1])
    assert b"the plan" not in everything(store) and store.verify().problems == []
    assert all(request.erased for request in chat.requests())
    assert not any("context" in (event.data.get("extra") or ()) for event in chat.events())
    talk(chat, "Again.")


def test_a_system_message_is_a_reminder_that_keeps_the_cache_and_bound_reasoning(memory):
    chat, provider = memory.conversation("c", profile()), Provider()
    provider.script(calling(thinking="First."), Say("Done.", thinking="Second."), "Again.")
    chat.ask(through(provider), "Go.", context=REMINDER, run_tool=lambda call: "Found.")
    chat.ask(through(provider), "More.")
    first, second, later = chat.requests()
    assert [history(request)[-1].get("clear_at") for request in (first, second)] == ["next_user_message"] * 2
    assert compare(first, second).extends and compare(second, later).extends
    assert b"First." in later.body and b"Second." in later.body and "clear-at" in later.headers["anthropic-beta"]
    assert b"the plan" not in chat.payload(profile=profile("openai-chat")).body
    assert "the plan" not in str(texts(chat.transcript() + chat.messages()))


@pytest.mark.parametrize("wire", WIRES)
def test_where_there_are_no_reminders_a_system_message_is_plain_context(memory, wire):
    chat = memory.conversation("c", profile(wire, model="claude-sonnet-4-5") if wire == "anthropic" else profile(wire))
    assert b"the plan" in talk(chat, "One", context=REMINDER).body
    assert b"the plan" not in talk(chat, "Two").body


def test_reasoning_that_is_bound_to_it_leaves_with_it(memory):
    chat = memory.conversation("c", profile())
    talk(chat, "One", Say("Fine.", thinking="Free."))
    talk(chat, "Two", Say("Fine.", thinking="Bound."), context="It is noon.")
    later = talk(chat, "Three").body
    assert b"Free." in later and b"Bound." not in later


def test_it_lasts_through_a_suspension_and_a_compaction(database, store):
    chat = store.conversation("c", profile())
    with chat.turn("Go.", context="It is noon.") as turn:
        exchange(turn, calling())
        turn.suspend()
    with database.open().branch("c").resume() as turn:
        turn.tool_result(turn.open_calls[0].id, "Found.")
        turn.compact("So far.")
        assert b"noon" in exchange(turn, Say("Done."))[0].body
    assert texts(chat.messages())[1:] == ["Done."]


def test_it_leaves_with_the_final_reply_and_comes_back_if_the_turn_goes_on(memory):
    chat = memory.conversation("c", profile())
    with chat.turn("One", context="It is noon.") as turn:
        exchange(turn)
        assert b"noon" not in chat.payload().body and compare(chat.payload(), chat.fork().payload()).extends
        turn.append("Try harder.")
        assert history(exchange(turn)[0])[-1]["content"][0]["text"] == "It is noon."
    assert b"noon" not in talk(chat, "Two").body


@pytest.mark.parametrize("context", ["It is nine.", REMINDER], ids=["text", "reminder"])
@pytest.mark.parametrize("wire", WIRES)
def test_a_turn_with_context_alone_leaves_a_history_that_can_be_sent(memory, wire, context):
    chat, provider = memory.conversation("c", profile(wire)), Provider()
    for _ in range(2):
        provider.script(calling())
        chat.ask(through(provider), context=context, run_tool=lambda call: "Found.")
    assert b"nine" not in talk(chat, "One").body


def test_a_retry_takes_the_context_that_it_is_given(memory):
    chat = memory.conversation("c", profile())
    with chat.turn("One", context="It is noon.", key="k") as turn:
        turn.request()
    body = talk(chat, "One", context="It is late.", key="k").body
    assert b"late" in body and b"noon" not in body


def test_a_fork_inside_the_turn_extends_its_request_and_a_rewind_drops_it(memory):
    chat = memory.conversation("c", profile())
    sent = talk(chat, "One", context="It is noon.")
    fork = chat.fork(at=sent.point)
    assert compare(sent, talk(fork, "Two")).extends and b"noon" not in talk(fork, "Three").body
    chat.rewind(sent.point)
    assert texts(chat.messages()) == ["One"]


@pytest.mark.parametrize("context", [{"role": "user", "content": " "}, {"role": "assistant", "content": "Yes."}, 7])
def test_context_that_cannot_stand_after_the_input_is_refused(memory, context):
    chat = memory.conversation("c", profile())
    with pytest.raises(InvalidInput):
        chat.turn("One", context=context)
    assert (chat.messages(), chat.status) == ([], "idle")


def test_with_no_tools_it_is_not_written_to_the_cache(memory):
    sent = talk(memory.conversation("c", profile(tools=[])), "One", context="It is noon.")
    assert "cache_control" not in json.loads(sent.body)
    assert ["cache_control" in item["content"][0] for item in history(sent)] == [True, False]


@pytest.mark.parametrize(("context", "sent"), [(["", "Policy", " \n"], ["One", "Policy"]), (" ", ["One"])])
def test_a_blank_passage_is_left_out(memory, context, sent):
    chat = memory.conversation("c", profile())
    with chat.turn("One", context=context):
        assert texts(chat.messages()) == sent
