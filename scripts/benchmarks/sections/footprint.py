"""Disk, memory and deep forks."""

import gc
import tracemalloc
from dataclasses import replace

import orjson

from ..harness import PROFILE, Driver, duration, seconds, size, steps_of


def run(bench):
    for kind in bench.kinds:
        for measure in (disk, memory, deep_fork):
            work, ours, against, limit, show = measure(bench, bench.place(kind))
            ratio = ours / against
            bench.row(
                work=work,
                database=kind,
                measured=show(ours),
                against=show(against),
                ratio=f"{ratio:.2f}x",
                target=f"at most {limit}x, {'met' if ratio <= limit else 'missed'}",
            )


def disk(bench, place):
    said = 0
    with place.open() as store:
        for conversation in bench.conversations[: 10 if bench.quick else None]:
            system = [message for message in conversation[:1] if message["role"] == "system"]
            driver = Driver(store.conversation(None, replace(PROFILE, system=system[0]["content"] if system else None)))
            for step in (steps := steps_of(conversation)):
                driver.step(*step)
            messages = [*system, *(message for inputs, reply in steps for message in (*inputs, reply))]
            said += sum(len(orjson.dumps(message)) for message in messages)
    return "Disk, against the messages' bytes", place.size(), said, 2, size


def memory(bench, place):
    """What dropping the branch from the cache frees, after its last turn."""
    with place.open() as store:
        chat, steps = store.conversation("chat", PROFILE), bench.steps()
        tracemalloc.start()
        Driver(chat).grow(steps, 200 if bench.quick else 1000)
        body = len(chat.payload().body)
        gc.collect()
        warm = tracemalloc.get_traced_memory()[0]
        store._context.journal.cache.clear()
        gc.collect()
        held = warm - tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    return "Memory of a warm branch, against its body", held, body, 3, size


def deep_fork(bench, place):
    depth = 100 if bench.quick else 1000
    with place.open() as store:
        flat, deep = (Driver(store.conversation(id, PROFILE)) for id in ("flat", "deep"))
        flat_steps, deep_steps = bench.steps(), bench.steps()
        for _ in range(depth):
            flat.grow(flat_steps, 1)
            deep = Driver(deep.branch.fork())
            deep.grow(deep_steps, 1)

    def first_body(id):
        with place.open() as store:
            return seconds(lambda: store.branch(id).payload().body)

    runs = [sorted(first_body(id) for _ in range(9))[4] for id in (deep.branch.id, "flat")]
    return f"Cold first body of a fork {depth:,} deep, against no forks", *runs, 2, duration
