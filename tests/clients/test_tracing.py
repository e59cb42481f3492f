"""Each model call's OpenTelemetry span, as the real SDK exports it."""

import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from support.agents import profile
from support.provider import MODELS, Say, clients
from turnstore import Interrupted, open_async

SECRET = "swordfish"
PROVIDERS = {"vertex": "gcp.vertex_ai", "bedrock": "aws.bedrock", "boto3": "aws.bedrock", "azure": "azure.ai.openai"}
PROVIDERS |= {"gemini": "gcp.gemini", "openai": "openai", "anthropic": "anthropic"}


class Traces:
    def __init__(self):
        self.provider, self._exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))

    @property
    def spans(self):
        spans = self._exporter.get_finished_spans()
        assert SECRET not in "".join(span.to_json() for span in spans)
        return spans


@pytest.fixture
def traces(monkeypatch):
    """The global provider can be set only once in a process, so the test replaces the function that gives it."""
    traces = Traces()
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: traces.provider)
    return traces


@pytest.mark.parametrize("streamed", [False, True])
def test_a_call_is_one_span_with_its_usage_and_no_content(memory, server, provider, platform, traces, streamed):
    chat, model = memory.conversation("c", profile(platform.wire, "billing")), MODELS[platform.wire]
    provider.script(Say(SECRET), Say(SECRET))
    for _ in range(2):
        with traces.provider.get_tracer("app").start_as_current_span("handler"), chat.turn(SECRET * 99) as turn:
            list(turn.stream(platform.client())) if streamed else turn.send(platform.client())
    _, _, span, handler = traces.spans
    request, operation = chat.requests()[1], "generate_content" if platform.wire == "gemini" else "chat"
    assert (span.name, span.kind, span.parent) == (f"{operation} {model}", trace.SpanKind.CLIENT, handler.context)
    assert span.status.is_ok and request.usage.cache_read
    expected = {
        "gen_ai.operation.name": operation,
        "gen_ai.provider.name": next(name for word, name in PROVIDERS.items() if word in platform.name),
        "gen_ai.conversation.id": "c",
        "gen_ai.agent.name": "billing",
        "gen_ai.request.model": model,
        "gen_ai.request.stream": streamed,
        "gen_ai.response.model": None if platform.name == "boto3" else model,
        "gen_ai.response.finish_reasons": (request.reply.stop_reason,),
        "gen_ai.usage.input_tokens": request.usage.total_input,
        "gen_ai.usage.output_tokens": request.usage.output,
        "gen_ai.usage.cache_read.input_tokens": request.usage.cache_read,
        "gen_ai.usage.cache_write.input_tokens": request.usage.cache_write,
        "server.address": "127.0.0.1",
        "server.port": int(server.url.rpartition(":")[2]),
        "turnstore.request.id": request.id,
    }
    assert {name: span.attributes.get(name) for name in expected} == expected
    assert ("gen_ai.response.id" in span.attributes) == (platform.name != "boto3")


@pytest.mark.parametrize("streamed", [False, True])
async def test_an_async_call_is_a_child_of_its_tasks_span(sdk, traces, streamed):
    async with open_async(":memory:") as store:
        chat = await store.conversation("c", profile(sdk.wire))
        with traces.provider.get_tracer("app").start_as_current_span("handler"):
            async with chat.turn(SECRET) as turn:
                client = sdk.async_client()
                [event async for event in turn.stream(client)] if streamed else await turn.send(client)
    span, handler = traces.spans
    assert (span.parent, span.attributes["gen_ai.usage.output_tokens"]) == (handler.context, turn.reply.usage.output)


@pytest.mark.parametrize("streamed", [False, True])
def test_the_span_is_current_while_the_request_goes_out(memory, server, traces, streamed):
    client, current = clients.bedrock(server), []
    client.meta.events.register("before-send", lambda **_: current.append(trace.get_current_span().get_span_context()))
    with memory.conversation("c", profile("bedrock-converse")).turn("Hi") as turn:
        options = {"inferenceConfig": {"maxTokens": 7, "topP": 0.5, "stopSequences": [SECRET]}}
        list(turn.stream(client, **options)) if streamed else turn.send(client, **options)
    (span,) = traces.spans
    assert current == [span.context]
    assert (span.attributes["gen_ai.request.max_tokens"], span.attributes["gen_ai.request.top_p"]) == (7, 0.5)


def test_a_call_that_ends_badly_has_its_errors_class_alone(memory, server, provider, traces):
    client, chat = clients.anthropic(server), memory.conversation("c", profile())
    provider.script(Say(SECRET, status=429), Say(f"{SECRET} and more"))
    with chat.turn("Hi") as turn:
        with pytest.raises(Exception, match=SECRET):
            turn.send(client)
        with turn.stream(client) as stream:
            next(stream.text)
        provider.brain = lambda _: chat.interrupt() and Say("Too late.")
        with pytest.raises(Interrupted):
            turn.send(client)
    assert [span.attributes["error.type"] for span in traces.spans] == ["RateLimitError", "StreamCut", "Interrupted"]
    assert not any(span.status.is_ok or span.events for span in traces.spans)


def test_an_anthropic_clients_own_settings_hold(memory, server, traces):
    own, chat = Traces(), memory.conversation("c", profile())
    for setting in (False, {"tracer_provider": own.provider, "conversation_id": "mine"}):
        with chat.turn("Hi") as turn:
            turn.send(clients.anthropic(server, open_telemetry=setting))
    assert not traces.spans
    assert [span.attributes["gen_ai.conversation.id"] for span in own.spans] == ["mine"]


def test_sending_imports_nothing_of_opentelemetry(server):
    program = f"""
import boto3, sys, turnstore
keys = dict(aws_access_key_id="{clients.key()}", aws_secret_access_key="dummy", region_name="us-east-1")
client = boto3.client("bedrock-runtime", endpoint_url="{server.url}", **keys)
chat = turnstore.open(":memory:").conversation("c", turnstore.Profile(wire="bedrock-converse", model="m"))
with chat.turn("Hi") as turn:
    print(turn.send(client).text, "opentelemetry" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "Reply 1. False\n"
