"""A client's middleware and hooks see the real request. One that changes it stops the call: none is passed by."""

import json

import anthropic
import pytest

from support.agents import calling, profile
from support.provider import MODELS, Say, clients
from turnstore import InvalidInput, open_async

CARD = "My card is 4111."
PLATFORMS = [clients.anthropic, clients.anthropic_bedrock, clients.anthropic_vertex]
needs_middleware = pytest.mark.skipif(not hasattr(anthropic, "Middleware"), reason="this SDK has no middleware")


def masked(value):
    return json.loads(json.dumps(value).replace("4111", "XXXX"))


def redact_a_copy(request, call_next):
    if request.url == "/v1/messages" and isinstance(request.json, dict):
        request = request.copy(body=masked(request.json))
    return call_next(request)


def redact_in_place(request, call_next):
    request.json["messages"][:] = masked(request.json["messages"])
    return call_next(request)


def reply_of(turn, client, streamed):
    if not streamed:
        return turn.send(client)
    stream = turn.stream(client)
    list(stream)
    return stream.reply


@needs_middleware
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("make", PLATFORMS)
def test_middleware_sees_the_request_and_may_add_headers(memory, server, provider, make, streamed):
    seen = []

    def watch(request, call_next):
        seen.append((request.url, request.json["model"], request.json.get("stream", False), request.json["messages"]))
        return call_next(request.copy(headers={**request.headers, "x-team": "billing"}))

    client, chat = make(server, middleware=[watch]), memory.conversation("c", profile())
    provider.script(calling(1, thinking="Hm."))
    with chat.turn(CARD) as turn:
        turn.tool_result(reply_of(turn, client, streamed).tool_calls[0].id, "Late.")
        assert reply_of(turn, client, streamed).usage.cache_read
    assert seen == [("/v1/messages", MODELS["anthropic"], streamed, r.json["messages"]) for r in provider.received]
    assert [(r.body, r.headers["x-team"]) for r in provider.received] == [(r.body, "billing") for r in chat.requests()]
    assert client.middleware == (watch,)


@needs_middleware
@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("redact", [redact_a_copy, redact_in_place])
@pytest.mark.parametrize("make", PLATFORMS)
def test_text_that_middleware_would_redact_never_goes_out(memory, server, provider, make, redact, streamed):
    client, chat = make(server, middleware=[redact]), memory.conversation("c", profile())
    with chat.turn("Nothing to hide.") as turn:
        reply_of(turn, client, streamed)
    with pytest.raises(InvalidInput, match="middleware changes"), chat.turn(CARD) as turn:
        reply_of(turn, client, streamed)
    assert (len(provider.received), [r.outcome for r in chat.requests()]) == (1, ["answered", "failed"])


@needs_middleware
async def test_async_middleware_is_run_and_checked_too(server, provider):
    async def redact(request, call_next):
        return await redact_a_copy(request, call_next)

    client = clients.anthropic(server, asynchronous=True, middleware=[redact])
    async with open_async(":memory:") as store:
        chat = await store.conversation("c", profile())
        async with chat.turn("Hi") as turn:
            assert (await turn.send(client)).text == "Reply 1."
        async with chat.turn("Again") as turn:
            assert "".join([text async for text in turn.stream(client).text]) == "Reply 2."
        with pytest.raises(InvalidInput, match="middleware changes"):
            async with chat.turn(CARD) as turn:
                await turn.send(client)
    assert len(provider.received) == 2


@needs_middleware
def test_the_reply_recorded_is_the_one_that_middleware_hands_back(memory, server, provider):
    def mask_reply(request, call_next):
        response = call_next(request)
        response.parse().content[0].text = masked(response.parse().content[0].text)
        return response

    provider.script(Say(CARD))
    with memory.conversation("c", profile()).turn("Hi") as turn:
        assert turn.send(clients.anthropic(server, middleware=[mask_reply])).text == masked(CARD)


@pytest.mark.current_sdks
def test_middleware_that_sends_requests_of_its_own_is_refused_first(memory, server):
    client = clients.anthropic(server, middleware=[anthropic.BetaAutoResumeMiddleware(max_resumes=1)])
    chat = memory.conversation("c", profile())
    with pytest.raises(InvalidInput, match="requests of its own"), chat.turn("Hi") as turn:
        turn.send(client)
    assert not chat.requests()


def mask_parameters(params, **_):
    params.update(masked(params))


def mask_serialised(params, **_):
    params["body"] = params["body"].replace(b"4111", b"XXXX")


def mask_body(request, **_):
    request.data = request.data.replace(b"4111", b"XXXX")


BOTO_REDACTORS = {
    "provide-client-params": lambda params, **_: masked(params),
    "provide-client-params.bedrock-runtime.*": mask_parameters,
    "before-parameter-build": mask_parameters,
    "before-call.*.*": mask_serialised,
    "before-call.bedrock-runtime": mask_serialised,
    "before-sign.bedrock-runtime": mask_body,
    "request-created": mask_body,
}


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("event", BOTO_REDACTORS)
def test_text_that_a_boto3_hook_would_redact_never_goes_out(memory, server, provider, event, streamed):
    client, chat = clients.bedrock(server), memory.conversation("c", profile("bedrock-converse"))
    with chat.turn("Before the hook.") as turn:
        reply_of(turn, client, streamed)
    client.meta.events.register(event, BOTO_REDACTORS[event])
    with chat.turn("Nothing to hide.") as turn:
        reply_of(turn, client, streamed)
    with pytest.raises(InvalidInput, match="hook"), chat.turn(CARD) as turn:
        reply_of(turn, client, streamed)
    assert [received.body for received in provider.received] == [request.body for request in chat.requests()[:2]]


def test_a_boto3_hook_may_make_a_call_of_its_own(memory, server, provider):
    client, model = clients.bedrock(server), MODELS["bedrock-converse"]
    question = [{"role": "user", "content": [{"text": "Is this safe?"}]}]

    def moderate(params, **_):
        if params["messages"] != question:
            client.converse(modelId=model, messages=question)

    client.meta.events.register("provide-client-params.bedrock-runtime.Converse", moderate)
    chat = memory.conversation("c", profile("bedrock-converse"))
    with chat.turn("Hi") as turn:
        assert turn.send(client).text == "Reply 2."
    assert (provider.received[0].json["messages"], provider.received[1].body) == (question, chat.requests()[0].body)
