"""The trials. Each sets workers on a new store, does its harm, and returns figures that show the harm was done."""

import multiprocessing
import os
import random
import signal
import time
from contextlib import ExitStack
from dataclasses import replace

from support import citus, postgres
from support.agents import profile
from support.provider import WIRES
from support.relay import Relay

from . import audit
from .disks import small_disk
from .following import feed
from .machine import machine
from .workers import PATIENCE, Job, work

_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [work.__module__, feed.__module__, "turnstore.store", "turnstore.feed", "turnstore.log.postgres.database"]
)


class Stuck(Exception):
    pass


class Trial(ExitStack):
    def __init__(self, kind, folder, seed, short, cluster, key=None):
        super().__init__()
        self.kind, self.folder, self.seed, self.short, self.cluster = kind, folder, seed, short, cluster
        self.key, self.random = key, random.Random(seed)
        self.running = []

    def size(self, full, short):
        return short if self.short else full

    def set_up(self, branches, within=None, **options):
        """Makes the shared branches, each on another wire."""
        url = str((within or self.folder) / "chats.db") if self.kind == "sqlite" else self.cluster.url
        wires = tuple(self.random.sample(WIRES, branches))
        self.job = Job(url, self.folder.name, self.folder, wires, self.seed, self.key, **options)
        self.notes = self.job.notes
        with self.job.open() as store:
            for wire in wires:
                store.conversation(wire, profile(wire))

    def start(self, name, *arguments, task="take_turns", **changes):
        return self.launch(work, replace(self.job, **changes), name, task, *arguments)

    def launch(self, target, *arguments):
        process = _processes.Process(target=target, args=arguments)
        process.start()
        self.callback(process.kill)
        self.running.append(process)
        return process

    def until(self, reached, what):
        deadline = time.monotonic() + PATIENCE
        while not (result := reached()):
            if time.monotonic() > deadline or self.notes.of("fault"):
                raise Stuck(f"gave up waiting for {what}")
            time.sleep(0.002)
        return result

    def let_finish(self, turns):
        goal = len(self.notes.of("finished")) + turns
        self.until(lambda: len(self.notes.of("finished")) >= goal, "turns to finish")

    def stop(self):
        self.job.stop.touch()
        self.until(lambda: not any(process.is_alive() for process in self.running), "the workers to stop")
        if odd := {process.exitcode for process in self.running} - {0, -signal.SIGKILL}:
            self.notes.add("fault", detail=f"a worker ended with status {odd.pop()}")

    def count(self, kind):
        return len(self.notes.of(kind))

    def take_overs(self):
        with self.job.open() as store:
            events = [event for id in self.job.branches for event in store.branch(id).events()]
        return sum(event.topic == "left" and event.data["status"] == "abandoned" for event in events)

    def faults(self):
        with self.job.open() as store:
            return list(audit.faults(store, self.notes.all(), self.job.branches))


def crowd(trial):
    """8 processes take turns on shared branches while 2 more fork and compact."""
    each = trial.size(250, 10)
    trial.set_up(branches=4)
    writers = [trial.start(f"w{number}", turns=each) for number in range(8)]
    for number in range(2):
        trial.start(f"f{number}", task="fork_and_compact")
    while any(writer.is_alive() for writer in writers):
        done = trial.count("finished")
        trial.until(lambda done=done: trial.count("finished") > done, "a turn")
    trial.until(lambda: trial.count("compacted"), "a compaction")
    trial.stop()
    if (shared := sum(note.branch in trial.job.branches for note in trial.notes.of("finished"))) != 8 * each:
        trial.notes.add("fault", detail=f"{shared} turns finished on the shared branches, not {8 * each}")
    return {"on shared branches": shared, "forks": trial.count("forked"), "compactions": trial.count("compacted")}


def kills(trial):
    """Workers are killed at random moments, and each successor repeats the turn's key. Input is queued throughout."""
    trial.set_up(branches=4, lease=0.3, steers=True)
    workers = {f"w{number}": trial.start(f"w{number}") for number in range(4)}
    trial.start("f", task="fork_and_compact")
    trial.start("s", task="steer")
    total, in_tool = trial.size(200, 6), 0

    for number in range(total):
        # A worker that was just heard from, since most are only waiting for a branch. One in three is in a tool.
        name = _next_heard(trial, workers, "in tool" if number % 3 == 0 else "")
        time.sleep(trial.random.uniform(0, 0.004))
        workers[name].kill()
        workers.pop(name).join()
        last = next(note for note in reversed(trial.notes.all()) if note.turn.startswith(f"{name}-"))
        in_tool += last.kind == "in tool"
        workers[f"k{number}"] = trial.start(f"k{number}", (last.branch, last.turn))
    trial.let_finish(4)
    trial.stop()
    if not (queued := trial.count("queued")):
        trial.notes.add("fault", detail="no input was queued")
    return {"kills": total, "in mid-tool": in_tool, "queued inputs": queued, "take-overs": trial.take_overs()}


def _next_heard(trial, workers, kind):
    since = len(trial.notes.all())

    def heard():
        names = (note.turn.split("-")[0] for note in reversed(trial.notes.all()[since:]) if kind in note.kind)
        return next((name for name in names if name in workers), None)

    return trial.until(heard, "a worker to act")


def restarts(trial):
    """PostgreSQL, or Citus's coordinator, crashes and restarts under load, and one reply in 50 is lost."""
    return _restarting(trial, [trial.cluster.coordinator if trial.kind == "citus" else trial.cluster])


def shards(trial):
    """The workers of Citus crash and restart under load, and one reply in 50 is lost."""
    # A worker has many files to check after a crash, and may be away for longer than a call waits.
    figures = _restarting(trial, trial.cluster.workers, may_be_unavailable=True)
    return {**figures, "typed errors": trial.count("unavailable")}


def _restarting(trial, servers, **options):
    trial.set_up(branches=4, lease=trial.size(4, 1.5), **options)
    relay, losing = trial.enter_context(Relay(trial.cluster.port)), random.Random(trial.seed)
    for number in range(6):
        trial.start(f"w{number}", url=relay.url)
    trial.start("f", task="fork_and_compact", url=relay.url)
    trial.until(lambda: trial.count("opened") == len(trial.running), "the workers to open the store")
    relay.loses_reply = lambda _: losing.random() < 0.02
    crashes, clean = trial.size(20, 1), trial.size(5, 0)
    for crashing in trial.random.sample([True] * crashes + [False] * clean, crashes + clean):
        trial.let_finish(trial.random.randint(15, 30))
        server = trial.random.choice(servers)
        if crashing:
            crash = server.forget_until_restart()
            time.sleep(trial.random.uniform(0, 0.05))
            crash()
        else:
            server.restart("fast")
    trial.let_finish(15)
    trial.stop()
    return {
        "crashes": crashes,
        "clean restarts": clean,
        "replies lost": relay.lost,
        "leavings lost": trial.take_overs(),
        "holders that outstayed their lease": trial.count("interrupted"),
    }


def rebalance(trial):
    """Citus gets a third worker and moves shards to it while turns go on. A seal from before must still hold."""
    trial.cluster = cluster = trial.enter_context(citus.cluster(fsync=trial.size("on", "off")))
    trial.set_up(branches=4)
    with trial.job.open() as store:
        others = [store.conversation(f"other{number}", profile()) for number in range(trial.size(60, 20))]
        for other in others:
            other.append("Hello")
        store.search("Hello")  # This fills the derived tables, so that they have rows to move too.
    trial.job = replace(trial.job, branches=(*trial.job.branches, *(other.id for other in others)))
    for number in range(4):
        trial.start(f"w{number}")
    trial.start("f", task="fork_and_compact", branches=trial.job.branches[:4])
    trial.let_finish(trial.size(200, 20))
    with trial.job.open() as store:
        seal = store.seal()
    third, before = cluster.add_worker(), trial.count("finished")
    citus.run(cluster.url, "SELECT citus_rebalance_start()")
    citus.run(cluster.url, "SELECT citus_rebalance_wait()")
    during = trial.count("finished") - before
    trial.let_finish(trial.size(200, 20))
    trial.stop()
    counts = f"run_command_on_placements('{trial.job.schema}.turnstore_events', 'SELECT count(*) FROM %%s')"
    sql = f"SELECT count(*), sum(CAST(result AS BIGINT)) FROM {counts} WHERE nodeport = %s"
    [(moved, events)] = citus.run(cluster.url, sql, third.port)
    if not events or not during:
        trial.notes.add("fault", detail=f"the new worker has {events} events, and {during} turns ran meanwhile")
    with trial.job.open() as store:
        for problem in store.verify(seal=seal).problems:
            trial.notes.add("fault", detail=f"against the seal: {problem}")
    return {"turns while shards moved": during, "shards of events moved": moved, "events there": int(events or 0)}


def disk(trial):
    """The disk fills up under load, and later has room again."""
    place = trial.folder / "disk"
    room = trial.enter_context(small_disk(place, mount=not trial.short))
    trial.cluster = (
        trial.enter_context(postgres.cluster(place, "--wal-segsize=1", fsync=trial.size("on", "off")))
        if trial.kind == "postgres"
        else None
    )
    trial.set_up(branches=3, within=place, lease=0.5, padding=20_000, may_be_unavailable=True)
    workers = [trial.start(f"w{number}") for number in range(3)]
    rounds = trial.size(3, 1)
    for _ in range(rounds):
        trial.let_finish(5)
        refused = trial.count("unavailable")
        room.fill(workers, trial.cluster)
        trial.until(lambda refused=refused: trial.count("unavailable") >= refused + 6, "the disk to refuse writes")
        room.free(workers, trial.cluster)
    trial.let_finish(5)
    trial.stop()
    return {f"times under {room.name}": rounds, "typed errors": trial.count("unavailable")}


def pauses(trial):
    """A holder is paused until its branch is taken over. The others' clocks are frozen, or run backwards."""
    trial.set_up(branches=2, lease=0.25)
    for clock in ("frozen", "backwards"):
        trial.start(clock, clock=clock)
    trial.start("f", task="fork_and_compact", clock="backwards")
    sleeper, total = trial.start("sleeper", pauses=True), trial.size(40, 2)
    for number in range(total):
        trial.until(lambda number=number: trial.count("paused") > number, "a pause")
        paused = trial.notes.of("paused")[number]
        if _overtaken(trial, paused):
            trial.notes.add("overtaken", paused.branch, paused.turn)
        os.kill(sleeper.pid, signal.SIGCONT)
    trial.until(lambda: trial.count("paused") > total, "a pause")
    sleeper.kill()
    trial.stop()
    if not trial.count("overtaken"):
        trial.notes.add("fault", detail="no paused holder lost its branch")
    return {"pauses": total, "take-overs": trial.count("overtaken")}


def _overtaken(trial, paused):
    """False where the pause caught its process holding SQLite's write lock, which no other can take from it."""
    notes, deadline = trial.notes.all(), time.monotonic() + 5
    since = max(index for index, note in enumerate(notes) if note == paused)
    while time.monotonic() < deadline:
        if any(note.kind == "stored" and note.branch == paused.branch for note in trial.notes.all()[since:]):
            return True
        time.sleep(0.01)
    return False


TRIALS = {trial.__name__: trial for trial in (crowd, kills, restarts, shards, rebalance, disk, pauses, feed, machine)}
# The other trials run on every kind of database.
ONLY_ON = {
    "restarts": {"postgres", "citus"},
    "shards": {"citus"},
    "rebalance": {"citus"},
    "disk": {"sqlite", "postgres"},
}
