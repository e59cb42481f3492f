"""`turn.send` through the official SDKs, against a server on the loopback interface."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import anthropic
import openai
import pytest

from support.agents import calling, profile
from support.provider import MODELS, WIRES, Say, clients, schema_problems
from turnstore import Document, Image, Interrupted, InvalidInput, StreamCut, open_async

TEXT = "Grüße, 世界 🙂 \u2028 \0"
PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


def call(turn, client, streamed, **options):
    if not streamed:
        return turn.send(client, **options)
    stream = turn.stream(client, **options)
    assert "".join(stream.text) == stream.reply.text
    return stream.reply


def everything_stored(chat):
    return repr([event.data for event in chat.events()])


@pytest.mark.parametrize("streamed", [False, True])
def test_the_bytes_received_are_those_recorded_and_replayed(memory, provider, platform, streamed):
    client, chat = platform.client(), memory.conversation("c", profile(platform.wire))
    provider.script(calling(2, thinking="Hm."), Say(TEXT))
    with chat.turn(TEXT) as turn:
        for asked in call(turn, client, streamed).tool_calls:
            turn.tool_result(asked.id, {"zebra": 10**30, "a": asked.arguments})
        reply = call(turn, client, streamed)
    assert (reply.text, reply.partial) == (TEXT, False)
    assert reply.usage.output and reply.usage.cache_read
    assert len(provider.received) == 2
    for received, request in zip(provider.received, chat.requests(), strict=True):
        assert received.body == request.body == memory.replay(request.id).body
        assert unquote(request.path) == unquote(received.path).partition("?api-version")[0]
        assert (received.stream, received.account, request.outcome) == (streamed, "default", "answered")
    assert clients.key() not in everything_stored(chat)


def test_a_fork_sent_through_any_platform_reads_its_parents_cache(memory, provider, platform):
    client, chat = platform.client(), memory.conversation("c", profile(platform.wire))
    with chat.turn("A long question. " * 300) as turn:
        turn.send(client)
    with chat.fork(boundary="For reference only.").turn("Why?") as turn:
        usage = turn.send(client).usage
    assert usage.cache_read > 10 * (usage.input + usage.cache_write)


@pytest.mark.current_sdks
@pytest.mark.parametrize("streamed", [False, True])
def test_bodies_fit_the_sdks_own_types_across_all_five_providers(memory, server, provider, streamed):
    chat = memory.conversation("c", profile())
    for wire in WIRES * 2:
        client = clients.for_wire(wire, server)
        provider.script(calling(2, thinking=None if wire == "openai-chat" else "Hm."))  # OpenAI's own gives none
        files = Image(PNG, "image/png"), Document(b"%PDF-1.4 x", "application/pdf", name="a.pdf")
        with chat.turn(["Look.", *files], profile=profile(wire, wire)) as turn:
            first, second = call(turn, client, streamed).tool_calls
            turn.tool_result(second.id, "No such order.", is_error=True)
            turn.tool_result(first.id, {"status": "late"})
            call(turn, client, streamed)
    assert len(provider.received) == 20
    for received in provider.received:
        assert schema_problems(received.wire, received.body, received.model) == []


def test_a_streamed_reply_is_stored_as_the_unstreamed_one_is(memory, provider, sdk):
    say = Say("Two words.", calls=[("lookup", {"zebra": "é", "a": 1}, "call_1")])
    replies = []
    for streamed in (False, True):
        provider.script(say)
        provider.cache.clear()
        with memory.conversation(None, profile(sdk.wire)).turn("Hi") as turn:
            replies.append(call(turn, sdk.client(), streamed))
    plain, folded = ((r.parts, r.usage, r.stop_reason) for r in replies)
    assert plain == folded


@pytest.mark.parametrize("streamed", [False, True])
def test_a_failed_call_raises_the_sdks_error_and_can_be_sent_again(memory, provider, sdk, streamed):
    client, chat = sdk.client(), memory.conversation("c", profile(sdk.wire))
    provider.script(Say("Slow down.", status=429), Say("Fine."))
    with chat.turn("Hi") as turn:
        with pytest.raises(Exception, match="Slow down") as raised:
            call(turn, client, streamed)
        assert type(raised.value).__module__.split(".")[0] in ("anthropic", "openai", "botocore", "google")
        assert call(turn, client, streamed).text == "Fine."
    failed, answered = chat.requests()
    assert (failed.outcome, answered.outcome, failed.body) == ("failed", "answered", answered.body)
    assert "(429)" in failed.error and "Slow down." in failed.error


def test_the_sdks_own_retry_sends_the_same_bytes_as_one_request(memory, provider, sdk, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda _: None)
    retries = {"retry_options": {"attempts": 2, "initial_delay": 0.001, "max_delay": 0.001}}
    client = sdk.client(**(retries if sdk.wire == "gemini" else {"max_retries": 1}))
    chat = memory.conversation("c", profile(sdk.wire))
    provider.script(Say(status=500), Say("Fine."))
    with chat.turn("Hi") as turn:
        assert turn.send(client).text == "Fine."
    (request,) = chat.requests()
    assert [received.body for received in provider.received] == [request.body] * 2


@pytest.mark.parametrize("status", [400, 401])
def test_an_error_that_quotes_the_credential_is_stored_without_it(memory, provider, platform, status):
    chat = memory.conversation("c", profile(platform.wire))
    quoting = f"Bad key {clients.key('hunter2')} (sk-ab***yz) at https://gate.example/v1?token=swordfish, sorry"
    provider.script(Say(quoting, status=status))
    with pytest.raises(Exception, match="hunter2"), chat.turn("Hi") as turn:
        turn.send(platform.client(account="hunter2"))
    stored = everything_stored(chat)
    assert not [secret for secret in ("hunter2", "swordfish", "sk-ab") if secret in stored]
    assert f"({status})" in stored and ("Bad key" in stored) == (status == 400)


def test_an_error_sent_with_status_200_is_a_failure(memory, server, provider):
    chat = memory.conversation("c", profile("openai-chat"))
    provider.script(Say(response={"error": {"message": f"No credit on {clients.key()}"}}))
    with pytest.raises(InvalidInput, match="No credit"), chat.turn("Hi") as turn:
        turn.send(clients.openai(server))
    (request,) = chat.requests()
    assert request.outcome == "failed" and "No credit on [hidden]" in request.error


def test_a_dropped_connection_is_a_failure(memory, provider, sdk):
    chat = memory.conversation("c", profile(sdk.wire))
    provider.script(Say(cut_after=0))
    with pytest.raises(Exception, match=r"(?i)connect") as raised, chat.turn("Hi") as turn:
        turn.send(sdk.client())
    assert [(r.outcome, r.error) for r in chat.requests()] == [("failed", type(raised.value).__name__)]


def test_a_reply_that_comes_after_a_stop_is_logged_as_late(memory, server, provider):
    chat = memory.conversation("c", profile())
    provider.brain = lambda _: chat.interrupt() and Say("Too late.")
    with pytest.raises(Interrupted), chat.turn("Hi") as turn:
        turn.send(clients.anthropic(server))
    assert chat.requests()[0].outcome == "late"


def test_a_finished_turn_gives_its_reply_without_a_call(memory, provider, sdk):
    client, chat = sdk.client(), memory.conversation("c", profile(sdk.wire))
    with chat.turn("Hi", key="k") as turn:
        reply = turn.send(client)
    with chat.turn("Hi", key="k") as turn:
        stream = turn.stream(client)
        assert (turn.send(client), list(stream), list(stream.text), stream.reply) == (reply, [], [reply.text], reply)
    assert len(provider.received) == 1


def test_one_client_serves_many_threads_and_its_own_typed_calls(memory, provider, sdk):
    client, model = sdk.client(), MODELS[sdk.wire]
    provider.brain = lambda received: Say(received.body.split(b"#")[1].decode())

    def typed(text):
        messages = [{"role": "user", "content": text}]
        return {
            "anthropic": lambda: client.messages.create(model=model, max_tokens=9, messages=messages),
            "openai-chat": lambda: client.chat.completions.create(model=model, messages=messages),
            "openai-responses": lambda: client.responses.create(model=model, input=messages),
            "bedrock-converse": lambda: client.converse(
                modelId=model, messages=[{"role": "user", "content": [{"text": text}]}]
            ),
            "gemini": lambda: client.models.generate_content(model=model, contents=text),
        }[sdk.wire]()

    def ask(number):
        if number % 3 == 0:
            return f"mark{number}." in str(typed(f"#mark{number}.#"))
        with memory.conversation(None, profile(sdk.wire)).turn(f"#mark{number}.#") as turn:
            return call(turn, client, streamed=number % 3 == 1).text == f"mark{number}."

    assert ask(0)  # the SDKs build their types on first use, and not safely across threads
    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(ask, range(18)))


def test_options_reach_the_body_and_betas_the_header(memory, server, provider):
    chat = memory.conversation("c", profile(params={"betas": ["one-2026"], "stream": True, "temperature": 1}))
    with chat.turn("Hi") as turn:
        turn.send(clients.anthropic(server), max_tokens=7, temperature=None)
    (received,) = provider.received
    assert received.json["max_tokens"] == 7 and not received.json.keys() & {"temperature", "stream", "betas"}
    assert received.headers["anthropic-beta"] == "one-2026"


@pytest.mark.current_sdks
def test_bedrock_gets_in_the_body_what_its_sdk_would_move_there(memory, server, provider):
    headers = {"anthropic-beta": "two-2026", "anthropic-user-profile-id": "u1"}
    client = clients.anthropic_bedrock(server, default_headers=headers)
    with memory.conversation("c", profile(params={"betas": ["one-2026"]})).turn("Hi") as turn:
        turn.send(client)
    messages = [{"role": "user", "content": "Hi"}]
    client.beta.messages.create(model=MODELS["anthropic"], max_tokens=9, messages=messages, betas=["one-2026"])
    ours, typed = provider.received
    for field in ("anthropic_beta", "user_profile_id"):
        assert ours.json[field] == typed.json[field]
    assert "anthropic-beta" not in ours.headers


KEYED = {"api_key": clients.key(), "max_retries": 0}
OTHERS = {
    "mantle": ("anthropic", lambda url: anthropic.AnthropicBedrockMantle(base_url=url, aws_region="r", **KEYED)),
    "foundry": ("anthropic", lambda url: anthropic.AnthropicFoundry(base_url=url, **KEYED)),
    "bedrock openai": ("openai-responses", lambda url: openai.BedrockOpenAI(base_url=f"{url}/v1", **KEYED)),
}


@pytest.mark.current_sdks
@pytest.mark.parametrize("name", OTHERS)
def test_the_sdks_other_clients_send_the_recorded_bytes_too(memory, server, provider, name):
    wire, make = OTHERS[name]
    chat, client = memory.conversation("c", profile(wire)), make(server.url)
    for streamed in (False, True):
        with chat.turn("Hi") as turn:
            assert call(turn, client, streamed).text.startswith("Reply")
    assert [received.body for received in provider.received] == [request.body for request in chat.requests()]


def test_an_azure_clients_own_deployment_is_kept(memory, server, provider):
    chat = memory.conversation("c", profile("openai-chat"))
    with chat.turn("Hi") as turn:
        turn.send(clients.azure_openai(server, azure_deployment="mine"))
    assert provider.received[0].path.split("?")[0] == chat.requests()[0].path
    assert "/deployments/mine/" in chat.requests()[0].path


REFUSED = {
    "another wire's": (profile(), clients.openai, {}, "wire is anthropic"),
    "no client": (profile(), lambda _: anthropic, {}, "cannot send"),
    "async": (profile(), lambda server: clients.anthropic(server, asynchronous=True), {}, "open_async"),
    "async gemini": (profile("gemini"), lambda server: clients.gemini(server).aio, {}, "open_async"),
    "extra body": (profile("gemini"), lambda server: clients.gemini(server, extra_body={"a": 1}), {}, "extra_body"),
    "stream option": (profile(), clients.anthropic, {"stream": True}, "whether to stream"),
    "sdk argument": (profile(), clients.anthropic, {"extra_headers": {"x-api-key": "k"}}, "SDK's argument"),
    "model in the URL": (profile(), clients.anthropic_vertex, {"model": "other"}, "from the profile"),
    "old model": (profile(model="anthropic.claude-sonnet-4-5-v1:0"), clients.anthropic_bedrock, {}, "cache_control"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_client_that_cannot_send_the_recorded_bytes_is_refused_first(memory, server, provider, case):
    agent, make, options, words = REFUSED[case]
    chat = memory.conversation("c", agent)
    with chat.turn("Hi") as turn:
        head = chat.head
        with pytest.raises(InvalidInput, match=words):
            turn.send(make(server), **options)
        assert (chat.head, provider.received) == (head, [])


LONG = {"max_tokens": 64_000}


@pytest.mark.parametrize("name", ["anthropic", "anthropic_bedrock", "anthropic_vertex"])
def test_a_call_too_long_for_the_sdk_to_make_unstreamed_is_streamed(memory, server, provider, name):
    make, chat = getattr(clients, name), memory.conversation("c", profile(params=LONG))
    with pytest.raises(ValueError, match="Streaming is required"):
        clients.anthropic(server).messages.create(model=MODELS["anthropic"], messages=[], **LONG)
    for client, options in ((make(server), {}), (make(server), {"max_tokens": 99}), (make(server, timeout=900), {})):
        with chat.turn("Hi") as turn:
            assert turn.send(client, **options).text.startswith("Reply") and turn.done
    assert [received.stream for received in provider.received] == [True, False, False]
    assert [received.body for received in provider.received] == [request.body for request in chat.requests()]


@pytest.mark.parametrize("make", [clients.anthropic_bedrock, clients.anthropic_vertex])
def test_a_platforms_body_names_the_api_version_that_its_sdk_would(memory, server, provider, make):
    with memory.conversation("c", profile()).turn("Hi") as turn:
        turn.send(make(server))
    make(server).messages.create(model=MODELS["anthropic"], max_tokens=9, messages=[{"role": "user", "content": "Hi"}])
    ours, typed = provider.received
    assert ours.json["anthropic_version"] == typed.json["anthropic_version"]


async def test_a_long_async_call_is_streamed_too_and_a_cut_one_raises(server, provider):
    client = clients.anthropic(server, asynchronous=True)
    provider.script(Say("One two three.", end_after=3), Say("Whole."))
    async with open_async(":memory:") as store, (await store.conversation("c", profile())).turn("Hi") as turn:
        with pytest.raises(StreamCut):
            await turn.send(client, **LONG)
        assert (await turn.send(client, **LONG)).text == "Whole."
    assert [received.stream for received in provider.received] == [True, True]
