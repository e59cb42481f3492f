"""The ledger of a whole store.

A month of conversations of ten requests each, with five conversations to an owner, three agents and a release a day.
One conversation in ten has a time in its system prompt. Writing a million requests is slow, and a report that has
caught up reads only the ledger's tables. So by default 6,000 are written and taken in, and their lines are copied to
other times and owners until there are a million. To write them all, set LEDGER_WRITTEN=1000000.
"""

import os
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from time import process_time
from unittest.mock import patch

import turnstore
from turnstore.engine import journal
from turnstore.ledger.catching_up import HOUR, owner_digest
from turnstore.log import ledger
from turnstore.store import context_of
from turnstore_projections.ledger.lines import pack_lines, unpack_lines

from ..harness import duration, seconds, size, timed

DAYS, LENGTH = 30, 10
AGENTS = [
    turnstore.Profile(name=name, wire="anthropic", model="claude-sonnet-5-5", system=f"Be the {name} agent. " * 400)
    for name in ("support", "billing", "sales")
]


def run(bench):
    written, requests = (600, 1200) if bench.quick else (int(os.environ.get("LEDGER_WRITTEN", "6000")), 1_000_000)
    for kind in bench.kinds:
        place = bench.place(kind)
        fill(place, written)
        catch_up(bench, place, written, requests)
        report(bench, place, requests)
    for kind in bench.kinds:
        writes(bench, kind)


def talk(chat, turn, cached=True):
    tokens = 2000 + 100 * turn
    read = (tokens - 100) * cached
    usage = {"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": tokens - read}
    with chat.turn(f"Where is order {turn}?") as open_turn:
        open_turn.request()
        reply = {"role": "assistant", "content": [{"type": "text", "text": "It is on its way."}]}
        open_turn.record({**reply, "stop_reason": "end_turn", "usage": {**usage, "output_tokens": 60}})


def fill(place, requests):
    total, start = requests // LENGTH, journal.now() - DAYS * 86400 * 10**6
    clock = [start]
    with patch.object(journal, "now", lambda: clock[0]):
        for day in range(DAYS):
            with place.open(labels={"release": f"r{day}"}) as store:
                for number in range(day * total // DAYS, (day + 1) * total // DAYS):
                    agent, volatile = AGENTS[number % 3], number % 10 == 0
                    for turn in range(LENGTH):
                        clock[0] = start + number * DAYS * 86400 * 10**6 // total + turn * 2 * 10**6
                        if volatile or not turn:
                            now = replace(agent, system=f"It is {clock[0]}. {agent.system}") if volatile else agent
                            chat = store.conversation(f"c{number}", now, owner=f"user{number % (total // 5)}")
                        talk(chat, turn, not volatile)


def copy_lines(store, conversations):
    """Each copy of a conversation comes a little later than the last, and has its own owner."""
    context = context_of(store)
    rows = ledger.lines_in(context.database, "default", 0, 2**40)
    originals = {}
    for row in rows:
        originals.setdefault(row.conversation, []).extend(unpack_lines(row.lines))
    originals, step = list(originals.values()), DAYS * 24 * HOUR // conversations
    copies, owners = [], []
    for number in range(len(originals), conversations):
        shift, owner, hours = number // len(originals) * step, f"user{number % (conversations // 5)}", {}
        for line in originals[number % len(originals)]:
            head = line.head._replace(answered=line.head.answered + shift, expires=line.head.expires + shift)
            hours.setdefault((line.time + shift) // HOUR, []).append(line._replace(time=line.time + shift, head=head))
        digest = owner_digest(context.keyring, "default", owner)
        copies += [ledger.LinesRow(number, hour, "default", digest, pack_lines(own)) for hour, own in hours.items()]
        owners.append((number, owner, b"", b""))
    with context.database.transaction() as transaction:
        ledger.replace_lines(transaction, [], copies)
        transaction.dialect.insert(transaction, "{catalogue}", owners)


def catch_up(bench, place, written, requests):
    logged = place.size()
    with place.open() as store:
        first = seconds(store.ledger)
        copy_lines(store, requests // LENGTH)
        summing = seconds(store.ledger)
    bench.row(
        database=place.kind,
        written=f"{written:,}",
        first_report=duration(first),
        with_copies=f"{requests:,}",
        summing_them=duration(summing),
        derived_tables=size(place.size() - logged),
    )


def report(bench, place, requests):
    since = datetime.now(UTC) - timedelta(days=DAYS, minutes=-30)
    with place.open() as store:
        assert store.ledger().totals.requests == requests
        for query in (*({"by": by} for by in ("day", "release", "cause", "owner")), {"owner": "user1"}):
            name = " ".join(*query.items())
            row(bench, place, name, timed(lambda: store.ledger(since=since, **query), 5))  # noqa: B023
        chat = store.conversation("latest", AGENTS[0])
        row(bench, place, "a turn, then by day", timed(lambda: (talk(chat, 1), store.ledger(since=since)), 5))


def row(bench, place, name, time):
    verdict = f"under 1 s, {'met' if time < 1 else 'missed'}"
    bench.row(a_months_report=name, database=place.kind, time=duration(time), target=verdict)


def writes(bench, kind):
    """The CPU time of a turn, in interleaved rounds. Reports are made between the rounds, and are not timed."""
    ways = {"plain": {}, "with_reports": {}, "with_reports_and_labels": {"labels": {"release": "4f2a"}}}
    stores = {name: bench.place(kind).open(**options) for name, options in ways.items()}
    times = {name: [] for name in ways}
    for _ in range(3 if bench.quick else 25):
        for name, store in stores.items():
            chat, start = store.conversation(profile=AGENTS[0]), process_time()
            for turn in range(20):
                talk(chat, turn)
            times[name].append((process_time() - start) / 20)
            if name != "plain":
                store.ledger()
    bench.row(a_turn_on=kind, **{name: duration(sorted(each)[len(each) // 2]) for name, each in times.items()})
    for store in stores.values():
        store.close()
