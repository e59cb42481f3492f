"""The proxy.

What it adds to a call is the time through `turnstore proxy`, which flushes two writes, less that of the same call sent
straight to the test provider.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from statistics import median
from threading import Barrier
from time import perf_counter

import orjson

from support.provider import Say, Server
from support.proxying import proxy_process

from ..harness import duration, response_for, seconds, size

MEASURED = 40  # calls, once the history has its size
FOUND_BY = {"its header": {"Turnstore-Conversation": "{}"}, "its session": {"session-id": "s{}"}, "its history": {}}


def run(bench):
    for measure in (measure_calls, measure_streams):
        for kind in bench.kinds:
            place = bench.place(kind)
            options = ["--db", place.url, *(["--schema", place.schema] if place.schema else [])]
            with Server(strict=False) as server, proxy_process(server.url, *options) as (url, _):
                measure(bench, place, server, url)


def connect(url):
    return closing(HTTPConnection(url.removeprefix("http://"), timeout=120))


def post(connection, body, headers):
    connection.request("POST", "/v1/chat/completions", body, {"authorization": "Bearer key", **headers})
    response = connection.getresponse()
    assert response.status == 200, response.read()
    return response


def measure_calls(bench, place, server, url):
    for messages in (10,) if bench.quick else (10, 1000):
        for found_by, given in FOUND_BY.items():
            headers = {name: value.format(messages) for name, value in given.items()}
            with connect(url) as proxied, connect(server.url) as direct:
                added, sent = added_to_a_call(bench, server, proxied, direct, messages, headers)
            bench.row(
                conversation_found_by=found_by,
                database=place.kind,
                messages=f"{messages:,}",
                body=size(sent),
                added_to_a_call=duration(added),
            )
    with place.open() as store:  # A call that missed its conversation would have been timed for other work.
        assert {(listing.branches, listing.requests) for listing in store.conversations()} == {(1, MEASURED)}


def added_to_a_call(bench, server, proxied, direct, messages, headers):
    """The history grows from `messages` on. Returns the median, and the size of the middle body."""
    steps, history, added, sizes = bench.steps(), [{"role": "system", "content": "You are a support agent."}], [], []
    while len(added) < MEASURED:
        inputs, reply = next(steps)
        history += inputs
        if len(history) >= messages:
            body = orjson.dumps({"model": "gpt-5.2", "messages": history})
            server.provider.script(*[Say(response=response_for(reply))] * 2)
            through, straight = (seconds(lambda c=c, b=body: post(c, b, headers).read()) for c in (proxied, direct))
            added.append(through - straight)
            sizes.append(len(body))
        history.append(reply)
    return median(added), median(sizes)


def measure_streams(bench, place, server, url):
    """The provider holds each stream after its first words, until every client has read its own."""
    count, times = 10 if bench.quick else 200, [perf_counter()]
    server.provider.brain = lambda _: Say("word " * 100, stall_after=3)
    all_open = Barrier(count, lambda: (times.append(perf_counter()), server.provider.release()), timeout=120)

    def stream(number):
        body = {"model": "gpt-5.2", "stream": True, "messages": [{"role": "user", "content": f"I am {number}."}]}
        with connect(url) as connection:
            response = post(connection, orjson.dumps(body), {})
            response.readline()
            all_open.wait()
            response.read()

    with ThreadPoolExecutor(count) as pool:
        list(pool.map(stream, range(count)))
    times.append(perf_counter())
    with place.open() as store:
        outcomes = [store.conversation(listing.id).requests()[0].outcome for listing in store.conversations()]
    bench.row(
        database=place.kind,
        streams_open_at_once=count,
        time_to_open_all=duration(times[1] - times[0]),
        time_to_end_all=duration(times[2] - times[1]),
        replies_stored=outcomes.count("answered"),
    )
