"""Many writers, and many conversations."""

import asyncio
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from statistics import median
from threading import Barrier
from time import monotonic
from uuid import uuid4

from ..harness import PROFILE, Driver, response_for, size, steps_of
from ..peers import body_of, create_schema

WRITERS = 8
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload([__name__, "agents.extensions.memory.sqlalchemy_session", "asyncpg"])


def run(bench):
    if "postgres" in bench.kinds:
        throughput(bench)
    memory(bench)


def throughput(bench):
    """Each writer takes whole conversations from their first message, and every write is flushed."""
    each, rounds = (3, 1) if bench.quick else (25, 5)
    conversations = [steps for steps in map(steps_of, bench.conversations) if steps]
    shares = [[conversations[(w * each + n) % len(conversations)] for n in range(each)] for w in range(WRITERS)]
    steps = sum(len(conversation) for share in shares for conversation in share)
    with _processes.Manager() as manager, ProcessPoolExecutor(WRITERS, _processes) as pool:

        def in_processes(write, place):
            start = manager.Barrier(WRITERS)
            return [done.result()[0] for done in [pool.submit(write, place, [s], start) for s in shares]]

        def in_one_process(write, place):
            return pool.submit(write, place, shares, manager.Barrier(1)).result()

        for writers, spread in [("8 processes", in_processes), ("8 threads, or the peer's tasks", in_one_process)]:
            rates = {ours: [], theirs: []}
            for _ in range(rounds):
                for write, found in rates.items():
                    starts, ends = zip(*spread(write, prepared(bench, write)), strict=True)
                    found.append(steps / (max(ends) - min(starts)))
            ratio = median(rates[ours]) / median(rates[theirs])
            bench.row(
                writers_on_postgres=writers,
                turnstore=f"{median(rates[ours]):,.0f} model calls/s",
                sqlalchemy_session=f"{median(rates[theirs]):,.0f} model calls/s",
                ratio=f"{ratio:.1f}x",
                target=f"2x, {'met' if ratio >= 2 else 'missed'}",
            )


def prepared(bench, write):
    place = bench.place("postgres")
    if write is ours:
        place.open().close()
    else:
        create_schema(place)
        theirs(place, [], Barrier(1), create=True)
    return place


def ours(place, shares, start):
    """When each writer began and ended. Its first conversation is also taken beforehand, to connect and warm up."""

    def write(share):
        began = monotonic()
        for conversation in share:
            driver = Driver(store.conversation(None, PROFILE))
            for step in conversation:
                driver.step(*step)
        return began, monotonic()

    with place.open() as store, ThreadPoolExecutor(len(shares)) as threads:
        list(threads.map(write, [share[:1] for share in shares]))
        start.wait()
        return list(threads.map(write, shares))


def theirs(place, shares, start, create=False):
    from agents.extensions.memory import SQLAlchemySession
    from sqlalchemy.ext.asyncio import create_async_engine

    async def write(share):
        began = monotonic()
        for conversation in share:
            session = SQLAlchemySession(uuid4().hex, engine=engine)
            for inputs, reply in conversation:
                await session.add_items(inputs)
                body_of(await session.get_items())
                await session.add_items([reply])
        return began, monotonic()

    async def write_all():
        if create:
            await SQLAlchemySession("first", engine=engine, create_tables=True).get_items()
        await asyncio.gather(*(write(share[:1]) for share in shares))
        start.wait()
        spans = await asyncio.gather(*map(write, shares))
        await engine.dispose()
        return spans

    url = "postgresql+asyncpg://" + place.url.partition("://")[2]
    settings = {"server_settings": {"search_path": place.schema, "synchronous_commit": "on"}}
    engine = create_async_engine(url, pool_size=WRITERS, connect_args=settings)
    return asyncio.run(write_all())


def memory(bench):
    count, bound = (2_000, 4_000_000) if bench.quick else (100_000, 64_000_000)
    openings = [steps[0] for steps in map(steps_of, bench.conversations) if steps]
    with ProcessPoolExecutor(len(bench.kinds), multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = {kind: pool.submit(growth, bench.place(kind), openings, count, bound) for kind in bench.kinds}
        for kind, run in runs.items():
            grown = run.result()
            bench.row(
                conversations=f"{count:,}",
                database=kind,
                cache_bytes=size(bound),
                peak_resident_growth=size(grown),
                target=f"within the bound, {'met' if grown <= bound else 'missed'}",
            )


def growth(place, openings, count, bound):
    """How far resident memory rises over so many conversations of one model call each, in a process of its own."""

    def converse(store, conversations):
        for number in range(conversations):
            with store.conversation(None, PROFILE).turn(*openings[number % len(openings)][0]) as turn:
                turn.request()
                turn.record(response_for(openings[number % len(openings)][1]))

    with place.open(cache_bytes=0) as store:
        converse(store, 100)  # imports, and the database's own buffers
    with place.open(cache_bytes=bound) as store:
        before = peak = resident()
        for _ in range(count // 500):
            converse(store, 500)
            peak = max(peak, resident())
    return peak - before


def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
