"""The command line.

Each figure is a whole process, from its start to its exit.
"""

import json
import subprocess
import sys
from itertools import count

from ..harness import PROFILE, Driver, duration, timed

BASELINE = "from pydantic import BaseModel\nclass Model(BaseModel): field: int"


def process(*arguments):
    subprocess.run(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, check=True
    )


def run(bench):
    start_up(bench, runs=1 if bench.quick else 9)
    sizes = [(2, 20)] if bench.quick else [(5, 20), (1000, 10_000)]
    for kind in bench.kinds[:1] if bench.quick else bench.kinds:
        columns = {
            f"{many:,} conversations, {long:,} messages": commands(bench, kind, many, long) for many, long in sizes
        }
        for name in next(iter(columns.values())):
            bench.row(command=f"`{name}`", database=kind, **{size: times[name] for size, times in columns.items()})


def start_up(bench, runs):
    baseline = timed(lambda: process("-c", BASELINE), runs)
    for name, arguments, limit in (
        ("pydantic, with one model", None, None),
        ("`import turnstore`", ("-c", "import turnstore"), None),
        ("`turnstore.open`, in memory", ("-c", "import turnstore; turnstore.open(':memory:')"), None),
        ("`turnstore --help`", ("-m", "turnstore", "--help"), 2),
        ("`turnstore demo`", ("-m", "turnstore", "demo"), None),
    ):
        took = timed(lambda arguments=arguments: process(*arguments), runs) if arguments else baseline
        target = f"at most {limit}x, {'met' if took <= limit * baseline else 'missed'}" if limit else ""
        bench.row(start_up=name, time=duration(took), against_pydantic=f"{took / baseline:.2f}x", target=target)


def commands(bench, kind, conversations, messages):
    """Times each command on a store of so many conversations, and on one more, "long", of so many messages."""
    place, file, fresh = bench.place(kind), bench.folder / "one.json", count()
    file.write_text(json.dumps({"model": PROFILE.model, "messages": bench.conversations[0]}))
    with place.open() as store:
        for number in range(conversations):
            said = bench.conversations[number % len(bench.conversations)]
            store.conversation(f"chat-{number}", PROFILE).append(*said, repair=True)
        long = store.conversation("long", PROFILE)
        Driver(long).grow(bench.steps(), messages)
        earlier, last = (request.id for request in reversed(long.requests(limit=2, reverse=True)))
        word = max(long.transcript(limit=1)[0].text.split(), key=len)
        store.search(word)  # the list and the index catch up once, which `rebuild` times
    lines = {
        "ls -n 20": ["ls", "-n", 20],
        "ls": ["ls"],
        "search": ["search", "--", word],
        "log -n 20": ["log", "long", "-n", 20],
        "log": ["log", "long"],
        "log --json": ["log", "long", "--json"],
        "requests": ["requests", "long"],
        "events": ["events", "long"],
        "tree": ["tree", "long"],
        "payload": ["payload", "long"],
        "replay": ["replay", last],
        "diff": ["diff", earlier, last],
        "fork": ["fork", "long"],
        "import": ["import", file, "--id", "imported-{}"],
        "rebuild": ["rebuild"],
        "compact": ["compact", "long", "So far."],
    }
    naming = ["--db", place.url, *(["--schema", place.schema] if place.schema else [])]

    def once(words):
        process("-m", "turnstore", *naming, *(f"imported-{next(fresh)}" if w == "imported-{}" else w for w in words))

    runs = {name: 1 if bench.quick or name in ("rebuild", "compact") else 3 for name in lines}
    return {name: duration(timed(lambda words=words: once(words), runs[name])) for name, words in lines.items()}
