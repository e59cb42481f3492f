"""The recording client and the ledger.

A call's time is what recording adds to it: two flushed writes, less the same call through a plain client.
"""

from statistics import median

import httpx2
import orjson

import turnstore

from ..harness import duration, response_for, seconds, size, timed

URL = "http://127.0.0.1/v1/chat/completions"  # no socket is opened
MEASURED = 30  # the last calls of a run


def window(history):
    start = max(len(history) - 100, 0)
    return history[next((at for at in range(start, len(history)) if history[at]["role"] == "user"), 0) :]


# What a program sends of its history, its system prompt at a call, and the recorder's settings.
PROGRAMS = {
    "growing history": (list, lambda call: "You are a support agent.", {}),
    "beside a backend": (list, lambda call: "You are a support agent.", {"messages": False}),
    "changing system prompt": (list, lambda call: f"You are a support agent. This is call {call}.", {}),
    "window of 100": (window, lambda call: "You are a support agent.", {}),
}


def run(bench):
    sizes = (100,) if bench.quick else (100, 1000, 2000)
    for kind in bench.kinds:
        for name in PROGRAMS:
            for messages in sizes:
                measure(bench, kind, name, messages)


def measure(bench, kind, name, messages):
    select, system, settings = PROGRAMS[name]
    place, answer = bench.place(kind), [b""]
    transport = httpx2.MockTransport(lambda _: httpx2.Response(200, content=iter(answer)))
    plain, history, added, sent = httpx2.Client(transport=transport), [], [], 0

    def call(client, inputs, reply):
        history.extend(inputs)
        lead = {"role": "system", "content": system(len(added))}
        body = orjson.dumps({"model": "gpt-5.2", "messages": [lead, *select(history)]})
        answer[0] = orjson.dumps(response_for(reply))
        history.append(reply)
        added.append(seconds(lambda: client.post(URL, content=body)) - seconds(lambda: plain.post(URL, content=body)))
        return len(body)

    steps = bench.steps()
    with place.open() as store:
        client = turnstore.recording(store, "chat", transport=transport, **settings)
        while len(history) < messages:
            sent += call(client, *next(steps))
        ledger = timed(store.conversation("chat").ledger, 3)
    with place.open() as store:
        call(turnstore.recording(store, "chat", transport=transport, **settings), *next(steps))
    bench.row(
        program=name,
        database=kind,
        messages=f"{messages:,}",
        a_call=duration(median(added[-MEASURED - 1 : -1])),
        first_call_after_a_restart=duration(added[-1]),
        ledger=duration(ledger),
        messages_size=size(len(orjson.dumps(history))),
        sent=size(sent),
        on_disk=size(place.size()),
    )
