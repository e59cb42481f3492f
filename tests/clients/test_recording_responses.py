"""`turn.record` takes a response in whatever form its caller holds it."""

import json

import httpx2
import pytest
from pydantic import BaseModel

from support.agents import profile
from support.provider import MODELS, WIRES, Say, clients
from turnstore import InvalidInput
from turnstore.clients.decoding import events_in

SAY = Say("Grüße,\u2028 世界 🙂 and more", thinking="Hm.", calls=[("lookup", {"zebra": "é", "parsed": 1}, "call_1")])
HI = [{"role": "user", "content": "Hi"}]


def claude(method, client):
    return getattr(client.messages, method)(model=MODELS["anthropic"], max_tokens=9, messages=HI)


def converse(method, client):
    return getattr(client, method)(
        modelId=MODELS["bedrock-converse"], messages=[{"role": "user", "content": [{"text": "Hi"}]}]
    )


def invoke(method, client):
    body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 9, "messages": HI}
    return getattr(client, method)(modelId=MODELS["bedrock-converse"], body=json.dumps(body))


def helped(manager, final=None):
    with manager as stream:
        return getattr(stream, final)() if final else list(stream)


CHAT = {"model": MODELS["openai-chat"], "messages": HI}
RESPONSES = {"model": MODELS["openai-responses"], "input": HI}
GEMINI = {"model": MODELS["gemini"], "contents": "Hi"}
TYPED = {
    "anthropic": {
        "object": lambda c: claude("create", c),
        "raw events": lambda c: c.messages.create(model=MODELS["anthropic"], max_tokens=9, messages=HI, stream=True),
        "helper's events": lambda c: helped(claude("stream", c)),
        "helper's result": lambda c: helped(claude("stream", c), "get_final_message"),
        "boto3's InvokeModel": lambda c: invoke("invoke_model", clients.bedrock(str(c.base_url))),
        "boto3's stream": lambda c: invoke("invoke_model_with_response_stream", clients.bedrock(str(c.base_url))),
    },
    "openai-chat": {
        "object": lambda c: c.chat.completions.create(**CHAT),
        "raw events": lambda c: c.chat.completions.create(**CHAT, stream=True),
        "helper's events": lambda c: helped(c.chat.completions.stream(**CHAT)),
        "helper's result": lambda c: helped(c.chat.completions.stream(**CHAT), "get_final_completion"),
    },
    "openai-responses": {
        "object": lambda c: c.responses.create(**RESPONSES),
        "raw events": lambda c: c.responses.create(**RESPONSES, stream=True),
        "helper's events": lambda c: helped(c.responses.stream(**RESPONSES)),
        "helper's result": lambda c: helped(c.responses.stream(**RESPONSES), "get_final_response"),
    },
    "bedrock-converse": {
        "dict": lambda c: converse("converse", c),
        "dict with a stream": lambda c: converse("converse_stream", c),
        "events": lambda c: list(converse("converse_stream", c)["stream"]),
    },
    "gemini": {
        "object": lambda c: c.models.generate_content(**GEMINI),
        "its JSON dict": lambda c: c.models.generate_content(**GEMINI).to_json_dict(),
        "events": lambda c: c.models.generate_content_stream(**GEMINI),
    },
}


def record(store, wire, response):
    chat = store.conversation(None, profile(wire))
    with chat.turn("Hi") as turn:
        turn.request()
        return turn.record(response), chat


def assert_whole(reply):
    assert (reply.text, reply.partial) == (SAY.text, False)
    assert [(call.id, call.name, call.arguments) for call in reply.tool_calls] == [("call_1", *SAY.calls[0][:2])]


def raw_stream(store, server, wire):
    server.provider.script(SAY)
    with store.conversation(None, profile(wire)).turn("Hi") as turn:
        request = turn.request(stream=True)
    headers = {"authorization": clients.key()}
    return httpx2.post(server.url + request.path, content=request.body, headers=headers, verify=False).content


@pytest.mark.parametrize(("wire", "form"), [(wire, form) for wire in TYPED for form in TYPED[wire]])
def test_what_a_typed_call_returns_is_stored_without_the_sdks_additions(memory, server, provider, wire, form):
    provider.script(SAY)
    client = clients.for_wire(wire, server)
    reply, chat = record(memory, wire, TYPED[wire][form](client))
    assert_whole(reply)
    stored = json.dumps(chat.requests()[0].response).lower()
    for added in ("content-type", "responsemetadata", '"parsed": null', "parsed_", "snapshot", "automatic"):
        assert added not in stored


def test_a_parsed_reply_keeps_its_text_and_drops_the_parsed_object(memory, server, provider):
    class Order(BaseModel):
        number: int

    provider.script('{"number": 7}')
    parsed = clients.openai(server).chat.completions.parse(**CHAT, response_format=Order)
    reply, chat = record(memory, "openai-chat", parsed)
    assert reply.text == '{"number": 7}' and "parsed" not in str(chat.requests()[0].response)


@pytest.mark.parametrize("wire", WIRES)
def test_a_streams_bytes_are_taken_whole_or_in_chunks(memory, server, wire):
    raw = raw_stream(memory, server, wire)
    forms = [raw, bytearray(raw), (raw[start : start + 7] for start in range(0, len(raw), 7)), events_in(raw)]
    if wire != "bedrock-converse":
        text = raw.decode().replace("\r\n", "\n")
        forms += [text, "\ufeff" + text.replace("\n", "\r\n"), f": ping\n\n\n{text.rstrip()}"]
    if wire == "gemini":
        forms.append(json.dumps(events_in(raw), indent=2))
    for form in forms:
        assert_whole(record(memory, wire, form)[0])


@pytest.mark.parametrize("wire", WIRES)
def test_a_stream_cut_at_any_byte_gives_the_events_before_the_cut(memory, server, wire):
    raw = raw_stream(memory, server, wire)
    events = events_in(raw)
    for body in (raw, json.dumps(events, ensure_ascii=False).encode()):
        for size in range(0, len(body), 3):
            found = events_in(body[:size])
            assert found == events[: len(found)]
    reply, chat = record(memory, wire, raw[: raw.index(b" and") + 2])
    assert (reply.text, reply.partial, chat.requests()[0].outcome) == ("Grüße,\u2028 世界 🙂", True, "cut")


@pytest.mark.parametrize(
    "junk",
    [b"", "<html>Bad gateway</html>", b'{"content": [', b"\x1f\x8b\x08", b"\0" * 40, [], [1], None, "data: {]\n\nx"],
)
def test_what_is_no_response_is_refused_and_the_request_still_waits(memory, provider, junk):
    with memory.conversation("c", profile()).turn("Hi") as turn:
        request = turn.request()
        with pytest.raises(InvalidInput):
            turn.record(junk)
        assert turn.record(provider.respond("anthropic", request.body)).text == "Reply 1."
