"""Where a warm step's time goes, at 1,000 messages."""

from collections import Counter
from statistics import median
from time import perf_counter

from ..harness import PROFILE, Driver, duration, seconds


def run(bench):
    for kind in bench.kinds:
        with bench.place(kind).open() as store:
            driver, database, commits, runs = (
                Driver(store.conversation("chat", PROFILE)),
                store._context.database,
                Counter(),
                [],
            )
            driver.grow(bench.steps(), 100 if bench.quick else 1000)
            database.insert_events = timing(database.insert_events, commits)
            for inputs, reply in bench.steps(30 if bench.quick else 400):
                if inputs[0]["role"] == "user" and not reply.get("tool_calls"):
                    commits.clear()
                    whole = seconds(lambda: driver.step(inputs, reply))  # noqa: B023
                    runs.append((commits[True], commits[False], whole - commits.total()))
        flushed, unflushed, rest = (duration(median(part)) for part in zip(*runs, strict=True))
        bench.row(database=kind, two_flushed_commits=flushed, two_unflushed_commits=unflushed, the_rest=rest)


def timing(insert, spent):
    def timed(events, *, guard, durable):
        start = perf_counter()
        insert(events, guard=guard, durable=durable)
        spent[durable] += perf_counter() - start

    return timed
