"""Each official SDK's own calls against the Server."""

import http.client
import json
import threading

import pytest

from support import corpus
from support.provider import MODELS, WIRES, Say, Server, clients, environment, schema_problems

SAY = Say("Looking it up, café.", calls=[("lookup", {"id": 7}), ("lookup", {})], thinking="Let me see.")
HEARD = ("Looking it up, café.", [{"id": 7}, {}])
SCHEMA = {"type": "object", "properties": {"id": {"type": "integer"}}}
ASK = {"role": "user", "content": "Where is it?"}


@pytest.fixture
def server():
    with Server() as running:
        yield running


# Each of these asks, sends the reply back with the calls' results as a user would, and returns what it heard.


def talk_anthropic(client, stream):
    def ask(*messages):
        tools = [{"name": "lookup", "input_schema": SCHEMA}]
        request = {"model": MODELS["anthropic"], "max_tokens": 99, "tools": tools, "messages": [ASK, *messages]}
        if not stream:
            return client.messages.create(**request).content
        with client.messages.stream(**request) as events:
            return events.get_final_message().content

    thought, text, *calls = ask()
    assert thought.thinking == SAY.thinking
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": "here"} for call in calls]
    ask({"role": "assistant", "content": [thought, text, *calls]}, {"role": "user", "content": results})
    return text.text, [call.input for call in calls]


def talk_chat(client, stream):
    def ask(*messages):
        request = {"model": MODELS["openai-chat"], "messages": [ASK, *messages]}
        if not stream:
            return client.chat.completions.create(**request)
        with client.chat.completions.stream(**request, stream_options={"include_usage": True}) as events:
            return events.get_final_completion()

    completion = ask()
    message = completion.choices[0].message
    assert message.reasoning_content == SAY.thinking
    assert completion.usage.prompt_tokens > 0
    calls = [
        {"id": call.id, "type": "function", "function": {"name": "lookup", "arguments": call.function.arguments}}
        for call in message.tool_calls
    ]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "here"} for call in calls]
    ask({"role": "assistant", "content": message.content, "tool_calls": calls}, *results)
    return message.content, [json.loads(call["function"]["arguments"]) for call in calls]


def talk_responses(client, stream):
    def ask(*items):
        request = {"model": MODELS["openai-responses"], "store": False, "input": [ASK, *items]}
        request["include"] = ["reasoning.encrypted_content"]
        if not stream:
            return client.responses.create(**request).output
        with client.responses.stream(**request) as events:
            return events.get_final_response().output

    thought, text, *calls = ask()
    assert thought.summary[0].text == SAY.thinking
    ask(thought, text, *calls, *({"type": "function_call_output", "call_id": c.call_id, "output": "x"} for c in calls))
    return text.content[0].text, [json.loads(call.arguments) for call in calls]


def talk_converse(client, stream):
    def ask(*messages):
        request = {
            "modelId": MODELS["bedrock-converse"],
            "toolConfig": {"tools": [{"toolSpec": {"name": "lookup", "inputSchema": {"json": SCHEMA}}}]},
            "messages": [{"role": "user", "content": [{"text": "Where is it?"}]}, *messages],
        }
        if stream:
            return fold_converse(client.converse_stream(**request)["stream"])
        return client.converse(**request)["output"]["message"]["content"]

    thought, text, *calls = ask()
    assert thought["reasoningContent"]["reasoningText"]["text"] == SAY.thinking
    results = [{"toolResult": {"toolUseId": c["toolUse"]["toolUseId"], "content": [{"text": "x"}]}} for c in calls]
    ask({"role": "assistant", "content": [thought, text, *calls]}, {"role": "user", "content": results})
    return text["text"], [call["toolUse"]["input"] for call in calls]


def fold_converse(events):
    blocks, start, deltas = [], {}, []
    for event in events:
        if "contentBlockStart" in event:
            start = event["contentBlockStart"]["start"]["toolUse"]
        elif "contentBlockDelta" in event:
            deltas += event["contentBlockDelta"]["delta"].values()
        elif "contentBlockStop" in event:
            if start:
                blocks.append({"toolUse": start | {"input": json.loads("".join(d["input"] for d in deltas) or "{}")}})
            elif isinstance(deltas[0], str):
                blocks.append({"text": "".join(deltas)})
            else:
                thought = {"text": "".join(delta["text"] for delta in deltas[:-1]), **deltas[-1]}
                blocks.append({"reasoningContent": {"reasoningText": thought}})
            start, deltas = {}, []
    return blocks


def talk_gemini(client, stream):
    def ask(*contents):
        request = {"model": MODELS["gemini"], "contents": [{"role": "user", "parts": [{"text": "Where?"}]}, *contents]}
        models = client.models
        chunks = models.generate_content_stream(**request) if stream else [models.generate_content(**request)]
        return [part for chunk in chunks for part in chunk.parts]

    parts = ask()
    assert "".join(part.text for part in parts if part.thought) == SAY.thinking
    calls = [part.function_call for part in parts if part.function_call]
    results = [{"function_response": {"id": call.id, "name": call.name, "response": {"at": "x"}}} for call in calls]
    ask({"role": "model", "parts": parts}, {"role": "user", "parts": results})
    return "".join(part.text for part in parts if part.text and not part.thought), [call.args for call in calls]


ROUTES = [
    (clients.anthropic, talk_anthropic, "anthropic", "direct"),
    (clients.anthropic_bedrock, talk_anthropic, "anthropic", "bedrock"),
    (clients.anthropic_vertex, talk_anthropic, "anthropic", "vertex"),
    (clients.openai, talk_chat, "openai-chat", "direct"),
    (clients.azure_openai, talk_chat, "openai-chat", "azure"),
    (clients.openai, talk_responses, "openai-responses", "direct"),
    (clients.azure_openai, talk_responses, "openai-responses", "azure"),
    (clients.bedrock, talk_converse, "bedrock-converse", "direct"),
    (clients.gemini, talk_gemini, "gemini", "direct"),
    (clients.gemini_vertex, talk_gemini, "gemini", "vertex"),
]
TALK = {wire: talk for _, talk, wire, _ in ROUTES}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("make", "talk", "wire", "platform"), ROUTES)
def test_each_sdk_runs_a_tool_loop_with_signed_thinking(server, make, talk, wire, platform, stream):
    server.provider.script(SAY)
    assert talk(make(server, account="acme"), stream) == HEARD
    seen = [(r.wire, r.platform, r.model, r.account, r.stream) for r in server.provider.received]
    assert seen == [(wire, platform, MODELS[wire], "acme", stream)] * 2
    if platform == "direct":
        assert schema_problems(wire, server.provider.received[1].body) == []


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("wire", WIRES)
def test_a_lax_server_answers_without_parsing(wire, stream):
    with Server(strict=False) as lax:
        lax.provider.script(SAY)
        assert TALK[wire](clients.for_wire(wire, lax), stream) == HEARD
        assert "json" not in vars(lax.provider.received[-1])


async def test_async_clients_are_answered(server):
    request = {"model": MODELS["anthropic"], "max_tokens": 9, "messages": [ASK]}
    for make in (clients.anthropic, clients.anthropic_bedrock, clients.anthropic_vertex):
        async with make(server, asynchronous=True) as client:
            assert (await client.messages.create(**request)).content[0].text.startswith("Reply")
    for make in (clients.openai, clients.azure_openai):
        async with make(server, asynchronous=True) as client:
            assert (await client.responses.create(model="gpt-5.6", input="Hi")).output_text.startswith("Reply")
    async with clients.gemini(server).aio as client:
        chunks = await client.models.generate_content_stream(model=MODELS["gemini"], contents="Hi")
        assert [chunk.text async for chunk in chunks] == ["Reply", " 6."]


def test_the_environment_points_plain_clients_at_the_server(server, monkeypatch):
    import anthropic
    import boto3
    import openai
    from google import genai

    for name, value in environment(server.url).items():
        monkeypatch.setenv(name, value)
    claude, gpt, google = anthropic.Anthropic(), openai.OpenAI(), genai.Client()
    aws = boto3.Session().client("bedrock-runtime")
    urls = [claude.base_url, gpt.base_url, aws.meta.endpoint_url, google._api_client._http_options.base_url]
    assert all(str(url).startswith(server.url) for url in urls)
    for client, talk in [(claude, talk_anthropic), (gpt, talk_chat), (aws, talk_converse), (google, talk_gemini)]:
        server.provider.script(SAY)
        assert talk(client, False) == HEARD
    assert {request.account for request in server.provider.received} == {"default"}


@pytest.mark.parametrize(
    ("wire", "errors"),
    [
        ("anthropic", ["BadRequestError", "RateLimitError", "InternalServerError"]),
        ("openai-chat", ["BadRequestError", "RateLimitError", "InternalServerError"]),
        ("bedrock-converse", ["ValidationException", "ThrottlingException", "InternalServerException"]),
        ("gemini", ["ClientError", "ClientError", "ServerError"]),
    ],
)
def test_a_fault_is_the_sdks_own_error_and_is_not_retried(server, wire, errors):
    client = clients.for_wire(wire, server)
    for status, name in zip((400, 429, 500), errors, strict=True):
        server.provider.script(Say("No luck.", status=status))
        with pytest.raises(Exception, match="No luck") as raised:
            TALK[wire](client, False)
        assert type(raised.value).__name__ == name
    assert len(server.provider.received) == 3


def post(server, body, path="/v1/messages", key="key"):
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=10)
    connection.request("POST", path, json.dumps(body), {"x-api-key": key})
    return connection


STREAMED = {"model": MODELS["anthropic"], "max_tokens": 9, "messages": [ASK], "stream": True}


@pytest.mark.parametrize(
    ("change", "status", "reason"),
    [
        ({"body": STREAMED | {"messages": []}}, 400, "at least one message"),
        ({"path": "/model/claude/invoke"}, 400, "anthropic_version"),
        ({"path": "/model/claude/invoke", "body": STREAMED | {"anthropic_version": "1"}}, 400, "model: extra"),
        ({"path": "/v1/other"}, 404, "no such route"),
        ({"key": ""}, 401, "no credential"),
    ],
)
def test_a_bad_request_is_refused_over_http(server, change, status, reason):
    response = post(server, **{"body": STREAMED} | change).getresponse()
    assert response.status == status
    assert reason in response.read().decode()


def test_a_cut_stream_fails_and_an_ended_one_does_not(server):
    server.provider.script(Say(cut_after=3), Say(end_after=3), Say(cut_after=0))
    with pytest.raises(http.client.IncompleteRead) as raised:
        post(server, STREAMED).getresponse().read()
    assert raised.value.partial.count(b"event: ") == 3
    assert post(server, STREAMED).getresponse().read().count(b"event: ") == 3
    with pytest.raises(ConnectionError):
        post(server, STREAMED | {"stream": False}).getresponse()


def test_a_stalled_stream_goes_on_when_released(server):
    server.provider.script(Say(stall_after=1))
    response = post(server, STREAMED).getresponse()
    assert server.provider.stalled.wait(10)
    assert response.read1().count(b"event: ") == 1
    server.provider.release()
    assert b"message_stop" in response.read()


def test_a_stall_ends_when_the_client_goes(server):
    before = set(threading.enumerate())
    server.provider.script(Say(stall_after=0))
    connection = post(server, STREAMED | {"stream": False})
    assert server.provider.stalled.wait(10)
    [handler] = set(threading.enumerate()) - before
    connection.close()
    handler.join(10)
    assert not handler.is_alive()


def test_canned_responses_go_out_as_given(server):
    sse = 'event: ping\ndata: {"type": "ping"}  \n\n' * 2
    server.provider.script(Say(sse=sse), Say(response={"odd": 1}))
    assert post(server, STREAMED).getresponse().read().decode() == sse
    assert json.load(post(server, STREAMED | {"stream": False}).getresponse()) == {"odd": 1}


def test_a_recorded_converse_stream_is_framed_for_boto3(server):
    sse = next(exchange["stream"] for _, exchange in corpus.accepted("bedrock-converse") if exchange["stream"])
    server.provider.script(Say(sse=sse))
    messages = [{"role": "user", "content": [{"text": "Hi"}]}]
    events = list(clients.bedrock(server).converse_stream(modelId="m", messages=messages)["stream"])
    assert len(events) == sse.count("event: ")
    assert events[0] == {"messageStart": {"role": "assistant"}}
