"""Whatever is wrong with a response, the request that it answered keeps it."""

import base64
import json

import pytest

from support.agents import exchange, profile, talk
from support.provider import WIRES, Say, clients
from support.ways import WAYS, ask
from turnstore import InvalidInput

UNSTREAMED = [way for way in WAYS if "stream" not in way]
PAID_FOR = "An answer at https://example.com/" + "x" * 5000
MISSHAPEN = {
    "anthropic": {"content": [{"text": PAID_FOR}]},
    "openai-chat": {"choices": [{"text": PAID_FOR}]},
    "openai-responses": {"output": [{"type": "message", "role": "critic", "content": PAID_FOR}]},
    "bedrock-converse": {"output": {"message": {"content": [{"type": "text", "text": PAID_FOR}]}}},
    "gemini": {"candidates": [{"content": {"parts": [PAID_FOR]}}]},
}


@pytest.mark.parametrize("way", UNSTREAMED)
@pytest.mark.parametrize("wire", WIRES)
def test_a_response_that_gives_no_reply_is_kept_whole(memory, server, way, wire):
    chat = ask(way, memory, server, profile(wire), Say(response=MISSHAPEN[wire]))
    [request] = chat.requests()
    assert (request.outcome, request.response) == ("failed", MISSHAPEN[wire])
    assert "form of the" in request.error
    talk(chat, "Try again.")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("wire", [wire for wire in WIRES if wire != "bedrock-converse"])
@pytest.mark.parametrize("sent", ["<html>Sign in to the network.</html>\n\n", "data: Sign in to the network.\n\n"])
def test_a_body_that_cannot_be_read_is_kept(memory, server, way, wire, sent):
    [request] = ask(way, memory, server, profile(wire), Say(sse=sent)).requests()
    assert (request.outcome, request.response) == ("failed", sent)


@pytest.mark.parametrize("way", UNSTREAMED)
@pytest.mark.parametrize("status", [200, 400])
def test_an_error_is_kept_without_the_credentials_that_it_quotes(memory, server, way, status):
    secrets = ["sk-abcdef123456", "https://user:pass@example.com/v1"] + [clients.key()] * (
        way not in ("record", "http")
    )
    error = {"error": {"message": f"Bad request from {' and '.join(secrets)} today", "code": "bad_thing"}}
    chat = ask(way, memory, server, profile("openai-chat"), Say(response=error, status=status))
    [request] = chat.requests()
    assert (request.outcome, request.response["error"]["code"]) == ("failed", "bad_thing")
    assert [secret for secret in secrets if secret in str(list(chat.events()))] == []


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        (b'{"content": [{"type": "te', '{"content": [{"type": "te'),
        (b'{"content": [], "usage": {"cost": NaN}}', '{"content": [], "usage": {"cost": NaN}}'),
        (b"\x1f\x8b\x08 zipped", {"base64": base64.b64encode(b"\x1f\x8b\x08 zipped").decode()}),
        ([b"Bad ", b"gateway"], "Bad gateway"),
        ({"content": [], "cost": float("inf")}, '{"content": [], "cost": Infinity}'),
        ([{"kind": "unheard of"}], [{"kind": "unheard of"}]),
    ],
)
@pytest.mark.parametrize("reported", [False, True])
def test_what_is_not_json_is_kept_as_text_or_in_base64(memory, given, kept, reported):
    chat = memory.conversation("chat", profile())
    with chat.turn("Go.") as turn:
        turn.request()
        with pytest.raises(InvalidInput):
            turn.record(given)
        if reported:
            turn.fail("The caller's own report.")
        exchange(turn)
    assert [request.outcome for request in chat.requests()] == ["failed", "answered"]
    assert chat.requests()[0].response == kept


@pytest.mark.parametrize("early", [{"status": "queued", "output": []}, 42])
def test_what_is_no_response_yet_leaves_the_request_waiting(memory, early):
    with memory.conversation("chat", profile("openai-responses")).turn("Go.") as turn:
        turn.request()
        with pytest.raises(InvalidInput):
            turn.record(early)
        assert turn.record({"status": "completed", "output": [{"role": "assistant", "content": "Hi."}]}).text == "Hi."


def test_a_kept_response_goes_with_the_message_that_it_answered(memory, server):
    chat = ask("send", memory, server, profile(), Say(response=MISSHAPEN["anthropic"]))
    chat.redact(chat.messages()[0].point)
    assert "An answer" not in json.dumps([event.data for event in chat.events()]) and memory.verify().ok


@pytest.mark.parametrize("way", ["stream", "record a stream", "recording client"])
def test_a_stream_that_goes_wrong_midway_is_kept_without_credentials(memory, server, way):
    opening = 'data: {"choices": [{"delta": {"content": "Half of it"}}]}\n\n'
    for number, ending in enumerate(['{"error": {"message": "Quota of sk-abcdef123456"}}', "Quota of sk-abcdef123456"]):
        say = Say(sse=f"{opening}data: {ending}\n\ndata: [DONE]\n\n")
        chat = ask(way, memory.tenant(f"tenant {number}"), server, profile("openai-chat"), say)
        stored = str(list(chat.events()))
        assert ("Half of it" in stored, "Quota of" in stored, "sk-abcdef" in stored) == (True, True, False)
