"""Against the fastest peer.

A warm step stores the input, gets the request's bytes and stores the reply. The stores take turns, a few steps each.
A step after a tool's result is timed apart: turnstore flushes that result at once, and so three times in the step.
"""

import os
from collections import defaultdict
from statistics import mean, median

from ..harness import duration
from ..peers import PEERS, Floor, LangGraphDicts, Turnstore

STEP_TARGETS = {20: 2, 1000: 10, 10_000: 40}
WORKS = {"step": "Warm step", "tool_step": "Step after a tool", "cold": "Cold first body", "fork": "Fork"}
NOT_PEERS = (Turnstore.name, Floor.name, LangGraphDicts.name)


def run(bench):
    details = []
    for kind in bench.kinds:
        for length in [20, 200] if bench.quick else STEP_TARGETS:
            times = defaultdict(lambda: defaultdict(list))
            for _ in range(5 if length < 100 and not bench.quick else 1):  # a short history must stay short
                measure(bench, kind, length, times)
            details += report(bench, kind, length, times)
    for row in details:
        bench.row(**row)


def measure(bench, kind, length, times):
    steps = bench.steps()
    history = history_of(steps, length)
    stores = [maker(bench.place(kind), history) for maker in (Turnstore, Floor, *PEERS) if kind in maker.kinds]
    for _ in range(1 if bench.quick or length < 100 else 5 if length < 5000 else 3):
        batch = [next(steps) for _ in range(8)]
        for store in stores:
            os.sync()  # so that no store's flush pays for another's writes
            for inputs, reply in batch:
                times["tool_step" if inputs[0]["role"] == "tool" else "step"][store.name].append(
                    store.step(inputs, reply)
                )
            if length >= 100 and store.cold:
                times["cold"][store.name] += [store.cold(), store.cold()]
    for store in stores:
        os.sync()
        if store.fork:
            times["fork"][store.name] += [store.fork() for _ in range(9)]
        store.close()


def report(bench, kind, length, times):
    medians = {work: {name: median(runs) for name, runs in times[work].items()} for work in WORKS}
    targets = {"step": STEP_TARGETS.get(length), "cold": 2, "fork": 20 if length == 1000 else None}
    for work, by_store in medians.items():
        if peers := {name: value for name, value in by_store.items() if name not in NOT_PEERS}:
            bench.versus(f"{WORKS[work]}, {length:,} messages", kind, by_store["turnstore"], peers, targets.get(work))
    return [
        {
            "messages": f"{length:,}",
            "database": kind,
            "store": name,
            **{work: duration(by_store[name]) if name in by_store else "" for work, by_store in medians.items()},
            "mean_step": duration(mean(times["step"][name] + times["tool_step"][name])),
        }
        for name in medians["step"]
    ]


def history_of(steps, length):
    taken, count = [], 0
    while count < length:
        taken.append(next(steps))
        count += len(taken[-1][0]) + 1
    return taken
