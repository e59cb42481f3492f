"""Storing shared content once, and what encryption costs."""

import os
import random
from dataclasses import replace
from statistics import median

import orjson

import turnstore
from support.provider import Server

from ..harness import PROFILE, Driver, duration, seconds, size


def run(bench):
    for kind in bench.kinds:
        for measure in (short_chats, one_pdf, changing_settings):
            for key in (None, os.urandom(32)):
                work, ours, against, limit = measure(bench, bench.place(kind), key)
                bench.row(
                    work=work,
                    database=kind + ", encrypted" * bool(key),
                    measured=size(ours),
                    against=size(against),
                    ratio=f"{ours / against:.2f}x",
                    target=f"at most {limit}x, {'met' if ours <= limit * against else 'missed'}",
                )
    for kind in bench.kinds:
        for length in (20, 1000):
            encryption(bench, kind, length)


def _head(bench):
    """A system prompt of 20 kB and tools of 18 kB, from the conversations' own words."""
    words = " ".join(m["content"] or "" for each in bench.conversations for m in each if m["role"] == "assistant")
    schema = {"type": "object", "properties": {"query": {"type": "string"}}}
    tools = [turnstore.Tool(f"tool_{n}", words[20_000 + 800 * n :][:800], schema) for n in range(20)]
    return words[:20_000], tools


def short_chats(bench, place, key):
    (system, tools), said = _head(bench), 0
    profile = replace(PROFILE, system=system, tools=tools)
    plain = (step for step in bench.steps() if step[0][0]["role"] == "user" and not step[1].get("tool_calls"))
    with place.open(key=key) as store:
        for _ in range(200):
            driver = Driver(store.conversation(None, profile))
            for inputs, reply in (next(plain) for _ in range(3)):
                driver.step(inputs, reply)
                said += sum(len(orjson.dumps(message)) for message in (*inputs, reply))
    return "200 chats of three exchanges under one 38 kB head, against their messages", place.size(), said, 5


def one_pdf(bench, place, key):
    pdf = turnstore.Document(b"%PDF-1.7\n" + random.Random(1).randbytes(3_000_000), "application/pdf")
    other = turnstore.Profile(name="reader", wire="anthropic", model="claude-sonnet-5-5")
    with place.open(key=key) as store:
        for _ in range(10):
            Driver(chat := store.conversation(None, PROFILE)).step(
                ["Read this.", pdf], {"role": "assistant", "content": "Read."}
            )
            with chat.turn("And you?", profile=other) as turn:
                turn.request()
    return "One 3 MB PDF in ten chats, each on two wires, against the PDF", place.size(), len(pdf.data), 1.5


def changing_settings(bench, place, key):
    """As Codex does, the program changes a setting in every request, and the provider echoes the prompt and tools."""
    system, tools = _head(bench)
    declared = [
        {"type": "function", "name": t.name, "description": t.description, "parameters": t.parameters} for t in tools
    ]
    history, stored = [], []
    with place.open(key=key) as store, Server() as server, turnstore.recording(store, "chat") as client:
        for number in range(6):
            history.append({"role": "user", "content": f"Question {number}."})
            body = {"model": "gpt-5.2", "instructions": system, "input": history, "tools": declared}
            answer = client.post(
                f"{server.url}/v1/responses",
                json={**body, "metadata": {"turn": str(number)}},
                headers={"authorization": "Bearer key"},
            )
            history += answer.raise_for_status().json()["output"]
            stored.append(_head_bytes(store))
    return "Prompt and tools after six requests whose settings change, against after one", stored[-1], stored[0], 1.5


def _head_bytes(store):
    sql = """SELECT (SELECT sum(length(data)) FROM {blobs}),
        (SELECT sum(length(state)) FROM {events} WHERE topic = 'profile')"""
    return int(sum(store._context.database.query(sql, {})[0]))


def encryption(bench, kind, length):
    """The two stores take each step in turn, so that both meet the same noise."""
    times = [], []
    for _ in range(1 if length > 100 else 3 if bench.quick else 25):
        with bench.place(kind).open() as plain, bench.place(kind).open(key=os.urandom(32)) as encrypted:
            drivers = [Driver(store.conversation("chat", PROFILE)) for store in (plain, encrypted)]
            for driver in drivers:
                driver.grow(bench.steps(), length)
            for step in bench.steps(12 if length < 100 or bench.quick else 300):
                for driver, own in random.sample(list(zip(drivers, times, strict=True)), 2):
                    own.append(seconds(lambda: driver.step(*step)))  # noqa: B023
    without, with_key = map(median, times)
    bench.row(
        warm_step=f"{length:,} messages",
        database=kind,
        plain=duration(without),
        encrypted=duration(with_key),
        added=f"{with_key / without - 1:.0%}",
        target=f"at most 15%, {'met' if with_key <= 1.15 * without else 'missed'}",
    )
