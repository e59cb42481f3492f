"""Sending through the SDKs.

A whole turn with `send`, its writes included, against the SDK's typed call alone on the same history. The server is
on the loopback interface, in another process, and neither parses nor checks what it is sent.
"""

import asyncio
import json
import multiprocessing
from contextlib import contextmanager
from statistics import median
from time import perf_counter

import turnstore
from support.provider import MODELS, Server, clients

from ..harness import duration, seconds, timed

TARGETS = {"anthropic": 1, "openai-chat": 2, "openai-responses": 2, "bedrock-converse": 2, "gemini": 2}
TOOL = turnstore.Tool("look_up", "Looks something up.")
QUESTION = "And what about my other order?"


def run(bench):
    with server() as url:
        for kind in bench.kinds:
            for length in [100] if bench.quick else [20, 1000]:
                for wire in TARGETS:
                    compare(bench, kind, length, wire, url)
        for kind in bench.kinds:
            asyncio.run(compare_async(bench, kind, url))


def agent(wire):
    return turnstore.Profile(wire=wire, model=MODELS[wire], system="You are a support agent.", tools=[TOOL])


def messages_of(bench, length):
    messages = []
    for inputs, reply in bench.steps():
        messages += [*inputs, reply]
        if len(messages) >= length and not reply.get("tool_calls"):
            break
    return messages


def compare(bench, kind, length, wire, url):
    client = clients.for_wire(wire, url)
    with bench.place(kind).open() as store:
        chat = store.conversation("bench", agent("openai-chat"))
        chat.append(*messages_of(bench, length))
        chat = store.conversation("bench", agent(wire))

        def send():
            with chat.turn(QUESTION) as turn:
                turn.send(client)

        def stream():
            with chat.turn(QUESTION) as turn:
                list(turn.stream(client))

        send()
        typed = typed_call(wire, client, json.loads(chat.requests(reverse=True, limit=1)[0].body))
        typed()
        rounds = [[seconds(work) for work in (send, stream, typed)] for _ in range(3 if bench.quick else 15)]
    ours, streamed, theirs = map(median, zip(*rounds, strict=True))
    verdict = f"{TARGETS[wire]}x, {'met' if theirs / ours > TARGETS[wire] else 'missed'}" if length == 1000 else ""
    bench.row(
        wire=wire,
        messages=length,
        database=kind,
        turn_with_send=duration(ours),
        turn_with_stream=duration(streamed),
        typed_call_alone=duration(theirs),
        ratio=f"{theirs / ours:.1f}x",
        target=verdict,
    )


def typed_call(wire, client, body):
    """The call that an application makes when it keeps the history itself."""
    if wire == "gemini":
        config = {"system_instruction": body["systemInstruction"], "tools": body["tools"]}
        return lambda: client.models.generate_content(model=MODELS[wire], contents=body["contents"], config=config)
    if wire == "bedrock-converse":
        return lambda: client.converse(modelId=MODELS[wire], **body)
    if wire == "anthropic":
        return lambda: client.messages.create(**body)
    return lambda: (client.chat.completions if wire == "openai-chat" else client.responses).create(**body)


async def compare_async(bench, kind, url):
    """What the hops to a worker thread add."""
    place, wire, runs = bench.place(kind), "openai-chat", 5 if bench.quick else 50
    client, async_client = clients.openai(url), clients.openai(url, asynchronous=True)
    async with turnstore.open_async(place.url, schema=place.schema) as store, async_client:
        chat = await store.conversation("async", agent(wire))

        async def turn():
            async with chat.turn(QUESTION) as turn:
                await turn.send(async_client)

        awaited = [await timed_async(work, runs) for work in (lambda: chat.head, turn)]
    with place.open() as store:
        chat = store.conversation("sync", agent(wire))

        def turn():
            with chat.turn(QUESTION) as turn:
                turn.send(client)

        direct = [timed(work, runs) for work in (lambda: chat.head, turn)]
    for work, plain, mirrored in zip(("Read the head", "Turn with send"), direct, awaited, strict=True):
        bench.row(work=work, database=kind, with_open=duration(plain), with_open_async=duration(mirrored))


async def timed_async(work, runs):
    times = []
    for _ in range(runs):
        start = perf_counter()
        await work()
        times.append(perf_counter() - start)
    return median(times)


@contextmanager
def server():
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=serve, args=(theirs,), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.terminate()
        process.join()


def serve(pipe):
    with Server(strict=False) as running:
        pipe.send(running.url)
        pipe.recv()
