"""A step on Citus, against one server."""

import os
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from statistics import median

from support import citus, postgres
from support.relay import Relay

from ..harness import PROFILE, Driver, duration, seconds, size, steps_of

SHARDS = {"citus.shard_count": 32}  # This is Citus's default.


def run(bench):
    if reason := citus.missing(own=True):
        print(f"Left out: {reason}")
        return
    conversations = [steps for steps in map(steps_of, bench.conversations) if steps][: 3 if bench.quick else 150]
    with postgres.cluster() as one, citus.cluster(**SHARDS) as cluster:
        nodes = {"One server": [one], "Citus": [cluster.coordinator, *cluster.workers]}
        costs(bench, conversations, nodes)
        with citus.cluster(relayed=True, **citus.QUIET) as relayed:
            round_trips(bench, "One server", one, [])
            round_trips(bench, "Citus", relayed, relayed.relays)


def costs(bench, conversations, nodes):
    """The two stores take each conversation in turn, so that both meet the same noise."""
    places = {name: replace(bench.place("postgres"), url=servers[0].url) for name, servers in nodes.items()}
    stores, times = {name: place.open() for name, place in places.items()}, defaultdict(list)
    empty = places["One server"].size()
    before = {server: cpu_seconds(server) for servers in nodes.values() for server in servers}
    for number, steps in enumerate(conversations):
        for name, store in stores.items():
            times[name, "create"].append(seconds(lambda: store.conversation(f"chat{number}", PROFILE)))  # noqa: B023
            driver = Driver(store.branch(f"chat{number}"))
            times[name, "step"] += (seconds(lambda: driver.step(*step)) for step in steps)  # noqa: B023
    spent = {server: cpu_seconds(server) - started for server, started in before.items()}
    steps = sum(map(len, conversations))
    messages = sum(len(inputs) + 1 for conversation in conversations for inputs, _ in conversation)
    for name, (first, *workers) in nodes.items():
        bench.row(
            servers=name,
            a_step=duration(median(times[name, "step"])),
            creating_a_conversation=duration(median(times[name, "create"])),
            first_server_cpu_a_step=duration(spent[first] / steps),
            workers_cpu_a_step=duration(sum(spent[worker] for worker in workers) / steps) if workers else "",
        )
    # This is measured on one server, since so few rows would leave most of the shards' pages part empty.
    unsearched = places["One server"].size()
    stores["One server"].search("flight")
    bench.row(
        disk_a_message=size((unsearched - empty) / messages),
        once_listed_and_searched=size((places["One server"].size() - empty) / messages),
        messages_a_step=f"{messages / steps:.1f}",
    )
    for store in stores.values():
        store.close()


def round_trips(bench, name, server, to_workers):
    """A step here is a whole turn of one model call, in a conversation that the process has used before."""
    with Relay(server.port) as relay, replace(bench.place("postgres"), url=relay.url).open() as store:
        driver, counts = Driver(store.conversation("chat", PROFILE)), []
        for _ in range(20):
            before = [each.round_trips for each in (relay, *to_workers)]
            driver.step([{"role": "user", "content": "Hello"}], {"role": "assistant", "content": "Hello"})
            counts.append([each.round_trips - was for each, was in zip((relay, *to_workers), before, strict=True)])
    first, *workers = (int(median(column)) for column in zip(*counts, strict=True))
    bench.row(servers=name, round_trips_from_the_client=first, round_trips_to_each_worker=", ".join(map(str, workers)))


def cpu_seconds(server):
    """What the server's processes have used, including those that have ended. It needs Linux."""
    postmaster = (server.data / "postmaster.pid").read_text().split()[0]
    ticks = 0
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(FileNotFoundError, ProcessLookupError):
            fields = stat.read_text().rpartition(")")[2].split()
            if postmaster in (stat.parent.name, fields[1]):
                ticks += sum(map(int, fields[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK")
