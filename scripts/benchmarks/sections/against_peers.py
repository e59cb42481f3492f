"""Against the fastest peer.

A warm step stores the input, gets the request's bytes and stores the reply. The stores take turns, a few steps each.
"""

from statistics import mean, median

from ..harness import duration
from ..peers import PEERS, Floor, Turnstore

TARGETS = {20: 2, 1000: 10, 10_000: 40}
ROUNDS, STEPS_A_ROUND = 8, 5


def run(bench):
    details = []
    for kind in bench.kinds:
        for length in [20, 200] if bench.quick else TARGETS:
            details += measure(bench, kind, length)
    for row in details:
        bench.row(**row)


def measure(bench, kind, length):
    steps = bench.steps()
    history = history_of(steps, length)
    makers = [Turnstore, Floor, *(peer for peer in PEERS if kind in peer.kinds)]
    times = {work: {maker.name: [] for maker in makers} for work in ("step", "cold", "fork")}
    stores = [maker(bench.place(kind), history) for maker in makers]
    for _ in range(2 if bench.quick or length < 100 else ROUNDS):  # a short history must stay short
        batch = [next(steps) for _ in range(STEPS_A_ROUND)]
        for store in stores:
            times["step"][store.name] += [store.step(*step) for step in batch]
            if length >= 200 and store.name != "floor":
                times["cold"][store.name].append(store.cold())
    for store in stores:
        if getattr(store, "fork", None):
            times["fork"][store.name] = [store.fork() for _ in range(9)]
        store.close()

    medians = {work: {name: median(runs) for name, runs in by.items() if runs} for work, by in times.items()}
    labels = {"step": "Warm step", "cold": "Cold first body", "fork": "Fork"}
    targets = {"step": TARGETS.get(length), "cold": 2, "fork": 20 if length == 1000 else None}
    for work, by_store in medians.items():
        if peers := {name: value for name, value in by_store.items() if name not in ("turnstore", "floor")}:
            bench.versus(f"{labels[work]}, {length:,} messages", kind, by_store["turnstore"], peers, targets[work])
    return [
        {
            "messages": f"{length:,}",
            "database": kind,
            "store": name,
            "step": duration(medians["step"][name]),
            "mean_step": duration(mean(times["step"][name])),
            **{work: duration(medians[work][name]) if name in medians[work] else "" for work in ("cold", "fork")},
        }
        for name in medians["step"]
    ]


def history_of(steps, length):
    taken, count = [], 0
    while count < length:
        taken.append(next(steps))
        count += len(taken[-1][0]) + 1
    return taken
