"""Streams that end early: cut, abandoned or stopped."""

import gc
import subprocess
import sys
import threading
import time

import pytest

from support.agents import calling, profile, texts
from support.provider import Say, clients
from turnstore import Interrupted, InvalidInput, StreamCut

WORDS = " ".join(f"word{number}" for number in range(30))


def eventually(condition):
    deadline = time.monotonic() + 5
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def assert_partial(chat, text):
    assert text and WORDS.startswith(text) and text != WORDS
    said = next(message for message in chat.messages() if message.role == "assistant")
    assert (said.text, said.partial, chat.requests()[0].outcome) == (text, True, "cut")


def test_events_arrive_before_the_stream_has_ended(memory, provider, sdk):
    provider.script(Say(WORDS, stall_after=8))
    with memory.conversation("c", profile(sdk.wire)).turn("Hi") as turn, turn.stream(sdk.client()) as stream:
        first = next(stream.text)
        assert provider.stalled.wait(5)
        with pytest.raises(InvalidInput, match="no reply yet"):
            _ = stream.reply
        provider.release()
        assert first + "".join(stream.text) == stream.reply.text == WORDS
        assert turn.done


@pytest.mark.parametrize("fault", ["cut_after", "end_after"])
def test_a_stream_that_ends_early_raises_and_keeps_its_text(memory, provider, sdk, fault):
    client, chat, seen = sdk.client(), memory.conversation("c", profile(sdk.wire)), []
    provider.script(Say(WORDS, thinking="Hm.", calls=calling().calls, **{fault: 20}), Say("The rest."))
    with chat.turn("Hi") as turn:
        stream = turn.stream(client)
        with pytest.raises(Exception, match=r"(?i)connection|before the reply|prematurely") as raised:
            for text in stream.text:
                seen.append(text)
        assert isinstance(raised.value, StreamCut) == (fault == "end_after")
        assert stream.reply.partial and not stream.reply.tool_calls and not turn.done
        assert turn.send(client).text == "The rest."
    assert_partial(chat, "".join(seen))


def test_a_stream_with_no_event_is_a_failure(memory, provider, sdk):
    chat = memory.conversation("c", profile(sdk.wire))
    provider.script(Say(end_after=0))
    with pytest.raises(StreamCut), chat.turn("Hi") as turn:
        list(turn.stream(sdk.client()))
    assert (chat.requests()[0].outcome, texts(chat.messages())) == ("failed", ["Hi"])


ERRORS = {
    "anthropic": 'event: error\ndata: {"type":"error","error":{"type":"overloaded_error","message":"%s"}}\n\n',
    "openai-chat": 'data: {"error":{"message":"%s"}}\n\n',
    "openai-responses": 'event: error\ndata: {"type":"error","code":"server_error","message":"%s"}\n\n',
    "bedrock-converse": 'event: throttlingException\ndata: {"message":"%s"}\n\n',
    "gemini": 'data: {"error":{"code":503,"message":"%s"}}\n\n',
}


def test_an_error_inside_a_stream_is_raised_and_logged_without_the_key(memory, provider, sdk):
    chat = memory.conversation("c", profile(sdk.wire))
    provider.script(Say(sse=ERRORS[sdk.wire] % f"Overloaded for {clients.key()}"))
    with pytest.raises(Exception, match="Overloaded"), chat.turn("Hi") as turn:
        list(turn.stream(sdk.client()))
    stored = repr([event.data for event in chat.events()])
    assert "Overloaded" in stored and clients.key() not in stored


def test_leaving_the_block_keeps_what_was_read_and_hangs_up(memory, provider, sdk):
    chat, client = memory.conversation("c", profile(sdk.wire)), sdk.client()
    provider.script(Say(WORDS, stall_after=12))
    with chat.turn("Hi") as turn:
        with turn.stream(client) as stream:
            seen = next(stream.text)
            assert provider.stalled.wait(5)
        assert (stream.reply.text, list(stream)) == (seen, [])
        eventually(lambda: not provider.stalled.is_set())
        assert turn.send(client).text == "Reply 2."
    assert_partial(chat, seen)


def test_breaking_out_of_the_loop_records_at_once(memory, server, provider):
    chat = memory.conversation("c", profile())
    provider.script(Say(WORDS))
    with chat.turn("Hi") as turn:
        for _ in turn.stream(clients.anthropic(server)).text:
            break
        assert_partial(chat, "word0")


def test_a_stream_collected_inside_a_store_call_does_not_deadlock(memory, server, provider):
    chat = memory.conversation("c", profile())
    provider.script(Say(WORDS))
    with chat.turn("Hi") as turn:
        cycle = [turn.stream(clients.anthropic(server))]
        cycle.append(cycle)
        next(cycle[0].text)
        holder = [cycle]
        del cycle
        chat._read(lambda _: (holder.clear(), gc.collect()))
        eventually(lambda: turn.reply)
    assert_partial(chat, "word0")


@pytest.mark.parametrize("step", ["send", "close"])
def test_a_stream_left_open_is_recorded_before_the_turns_next_step(memory, server, provider, step):
    chat, client = memory.conversation("c", profile()), clients.anthropic(server)
    provider.script(Say(WORDS))
    with chat.turn("Hi") as turn:
        stream = turn.stream(client)
        next(stream.text)
        if step == "send":
            turn.send(client)
    assert_partial(chat, "word0")
    with pytest.raises(StreamCut, match="went on"):
        next(stream)


def test_changing_an_event_does_not_change_the_record(memory, server, provider):
    provider.script(Say(WORDS))
    with memory.conversation("c", profile()).turn("Hi") as turn:
        for event in turn.stream(clients.anthropic(server)):
            event.get("delta", {}).clear()
        assert turn.reply.text == WORDS


def test_a_stop_ends_a_stalled_stream_and_hangs_up(memory, provider, sdk):
    chat, seen = memory.conversation("c", profile(sdk.wire)), []
    provider.script(Say(WORDS, stall_after=12))
    with pytest.raises(Interrupted), chat.turn("Hi") as turn:
        for text in turn.stream(sdk.client()).text:
            seen.append(text)
            if provider.stalled.wait(5):
                chat.interrupt()
    assert_partial(chat, "".join(seen))
    eventually(lambda: not provider.stalled.is_set())


def test_a_stop_ends_a_stream_whose_response_has_not_begun(memory, server, provider):
    chat, released = memory.conversation("c", profile()), threading.Event()
    provider.brain = lambda _: chat.interrupt() and released.wait(10) and None
    with pytest.raises(Interrupted), chat.turn("Hi") as turn:
        next(turn.stream(clients.anthropic(server)))
    released.set()
    assert (chat.requests()[0].outcome, texts(chat.messages())) == ("cut", ["Hi"])


def test_another_process_can_stop_a_stalled_stream(database, server, provider):
    chat, seen = database.open().conversation("c", profile()), []
    provider.script(Say(WORDS, stall_after=12))
    stop = f"import turnstore; turnstore.open({database.url!r}, **{database.options!r}).branch('c').interrupt()"
    with chat.turn("Hi") as turn:
        stream = turn.stream(clients.anthropic(server))
        with subprocess.Popen([sys.executable, "-c", stop]), pytest.raises(Interrupted):
            for text in stream.text:
                seen.append(text)
    assert_partial(chat, "".join(seen))


def test_text_stays_out_of_the_history_once_a_later_turn_has_begun(memory, server, provider):
    chat = memory.conversation("c", profile())
    provider.script(Say(WORDS, stall_after=12))
    with pytest.raises(Interrupted), chat.turn("Hi") as turn:
        stream = turn.stream(clients.anthropic(server))
        next(stream.text)
        chat.turn("Never mind.", interrupt=True).close()
        list(stream)
    assert texts(chat.messages()) == ["Hi", "Never mind."]
    assert "word0" in str(chat.requests()[0].response)
