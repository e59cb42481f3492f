"""Verifying, exporting, restoring and erasing: one long conversation at two lengths, and many short ones."""

import tracemalloc
from hashlib import sha256

from ..harness import PROFILE, Driver, duration, seconds, size, timed


def run(bench):
    length = 600 if bench.quick else 5000
    for kind in bench.kinds:
        shapes = [(1, length), (1, 2 * length), (length // 10, 20)]
        places = [_filled(bench, kind, *shape) for shape in shapes]
        names = [f"{count:,} of {messages:,} messages" for count, messages in shapes]
        for name, place in zip(names, places, strict=True):
            _verify(bench, name, place)
        for name, place in zip(names, places, strict=True):
            _move_and_erase(bench, name, place)


def _filled(bench, kind, conversations, messages):
    place, steps = bench.place(kind), bench.steps()
    with place.open() as store:
        for number in range(conversations):
            Driver(store.conversation(f"chat-{number}", PROFILE, owner="user")).grow(steps, messages)
    return place


def _verify(bench, name, place):
    on_disk = place.size()
    with place.open() as store:
        rows = "SELECT state FROM {events}"
        floor = timed(lambda: [sha256(state).digest() for (state,) in store._context.database.query(rows, {})], 3)
        taken = timed(store.verify, 3)
        tracemalloc.start()
        report = store.verify()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert report.ok, report.problems
    rate = report.events / taken
    bench.row(
        conversations=name,
        database=place.kind,
        on_disk=size(on_disk),
        verify=duration(taken),
        events_a_second=f"{rate:,.0f}",
        of_reading_and_hashing=f"{floor / taken:.2f}x",
        peak_memory=size(peak),
        target=f"50,000 or 0.33x, {'met' if rate >= 50_000 or 3 * floor >= taken else 'missed'}",
    )


def _move_and_erase(bench, name, place):
    path = bench.folder / "bundle.jsonl"
    with place.open() as store, bench.place(place.kind).open() as copy:
        chat = store.branch("chat-0")
        point = chat.transcript(limit=1)[0].point
        bench.row(
            conversations=name,
            database=place.kind,
            export=duration(seconds(lambda: store.export(path))),
            restore=duration(seconds(lambda: copy.restore(path))),
            redact_the_first_message=duration(seconds(lambda: chat.redact(point))),
            erase_all=duration(seconds(lambda: store.erase(owner="user"))),
        )
