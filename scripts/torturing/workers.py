"""The processes that use the store. Each notes what was acknowledged, and any error that it should not have met."""

import itertools
import logging
import os
import random
import signal
import time
import traceback
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

import turnstore
from support.provider import Provider, Say
from turnstore import Conflict, Interrupted, InvalidInput, StoreUnavailable

from .notes import QUEUED, Notes, mark

PATIENCE = 60  # seconds; a branch that stays busy for longer is stuck


@dataclass(frozen=True)
class Job:
    url: str
    schema: str | None
    folder: Path
    branches: tuple[str, ...]
    seed: int
    key: bytes | None = None
    lease: float = 20
    turns: int | None = None  # else until it is told to stop
    padding: int = 0  # random bytes in each input
    may_be_unavailable: bool = False
    pauses: bool = False  # it stops itself in the middle of turns
    steers: bool = False  # it queues input while its tools run
    clock: str = "true"  # or "frozen" or "backwards"

    @property
    def notes(self):
        return Notes(self.folder / "notes")

    @property
    def stop(self):
        return self.folder / "stop"

    def open(self):
        return turnstore.open(self.url, schema=self.schema, lease=self.lease, wait=PATIENCE, key=self.key)


class Worker:
    def __init__(self, job, name):
        self.job, self.name, self.notes = job, name, job.notes
        self.random = random.Random(f"{job.seed} {name}")
        self.parts = (f"{name}-{number}" for number in itertools.count())
        self.store = job.open()
        self.notes.add("opened")

    def take_turns(self, unfinished=None):
        """`unfinished` is the branch and name of the turn that a killed worker was taking."""
        if unfinished:
            self.turn(self.store.branch(unfinished[0]), unfinished[1], again=True)
        for number in itertools.islice(itertools.count(), self.job.turns):
            if self.job.stop.exists():
                break
            with self._bearing_outages():
                self.turn(self.store.branch(self.random.choice(self.job.branches)), f"{self.name}-{number}")

    def fork_and_compact(self):
        for name in self.parts:
            if self.job.stop.exists():
                break
            time.sleep(self.random.uniform(0.02, 0.2))
            with self._bearing_outages():
                self._summarise(self.store.branch(self.random.choice(self.job.branches)), name)

    def _summarise(self, chat, name):
        try:
            side = chat.fork(boundary="Summarise the above.", id=name)
        except InvalidInput:  # on some wires only the model may speak after a tool's result
            return
        self.notes.add("forked", side.id)
        if not turnstore.compare(chat.payload(at=side.forked_at), side.payload()).extends:
            self.notes.add("fault", side.id, detail="the fork does not extend its parent")
        self.turn(side, name)
        try:
            summary = chat.compact(mark("summary", side.forked_at), through=side.forked_at)
        except (Conflict, InvalidInput):  # another came first, or a tool loop needs its reasoning
            return
        # Inside a tool call that is before the fork's point, and an older summary of the same call may follow.
        self.notes.add("compacted", chat.id, detail=summary.through)

    @contextmanager
    def _bearing_outages(self, branch="", name=""):
        """Notes a `StoreUnavailable` and goes on, in a trial that is meant to cause some."""
        try:
            yield
        except StoreUnavailable as error:
            if not self.job.may_be_unavailable:
                raise
            self.notes.add("unavailable", branch, name, error.cause)
            time.sleep(0.05)

    def steer(self):
        while not self.job.stop.exists():
            time.sleep(self.random.uniform(0.01, 0.1))
            self._enqueue(self.random.choice(self.job.branches))

    def _enqueue(self, branch):
        text = f"{QUEUED}{next(self.parts)}."
        self.store.branch(branch).enqueue(text)
        self.notes.add("queued", branch, detail=text)

    def turn(self, branch, name, again=False):
        self.notes.add("began", branch.id, name)
        while True:
            try:
                with self._bearing_outages(branch.id, name):
                    return self._converse(branch, name)
            except Conflict as error:
                if not (again and "moved on" in str(error)):
                    raise
                return self.notes.add("given up", branch.id, name)
            again = True

    def _converse(self, branch, name):
        padding = random.Random(name).randbytes(self.job.padding).hex()
        with branch.turn(mark(name, "ask"), mark(name, "more") + padding, key=name) as turn, self._held(turn, name):
            self.notes.add("stored", branch.id, name, "ask")
            rounds = self.random.choice([0, 0, 1, 1, 2])
            while not turn.done:
                parts = [next(self.parts) for _ in range(self.random.randint(1, 3))] if rounds else []
                reply = self._exchange(turn, name, len(parts))
                for call, part in zip(reply.tool_calls, parts, strict=True):
                    self.notes.add("in tool", branch.id, name)
                    if self.job.steers and self.random.random() < 0.5:
                        self._enqueue(turn.branch)
                    self._work(turn, name, 0.008)
                    turn.tool_result(call.id, mark(name, part))
                    self.notes.add("stored", branch.id, name, part)
                rounds -= 1
            self.notes.add("finished", branch.id, name)

    def _exchange(self, turn, name, calls):
        self._work(turn, name)
        request = turn.request()
        self.notes.add("sent", turn.branch, name, [request.id, sha256(request.body).hexdigest()])
        part = next(self.parts) if calls else "reply"
        say = Say(mark(name, part), [("lookup", {"a": n}) for n in range(calls)], self.random.choice([None, "Hm."]))
        response = Provider().respond(request.wire, request.body, model=request.model, say=say)
        self._work(turn, name)
        reply = turn.record(response)
        self.notes.add("stored", turn.branch, name, part)
        return reply

    def _work(self, turn, name, longest=0.002):
        time.sleep(self.random.uniform(0, longest))
        if self.job.pauses and self.random.random() < 0.3:
            self.notes.add("paused", turn.branch, name)
            os.kill(os.getpid(), signal.SIGSTOP)

    @contextmanager
    def _held(self, turn, name):
        """Losing the branch is fair only for a holder that was held up for about its lease."""
        started = time.monotonic()
        try:
            yield
        except Interrupted:
            if time.monotonic() - started < self.job.lease / 2:
                raise
            self.notes.add("interrupted", turn.branch, name)


def work(job, name, task, *arguments):
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # the pool warns of each connection that it loses
    if job.clock != "true":
        readings = itertools.count(time.time_ns(), 0 if job.clock == "frozen" else -(10**9))
        time.time_ns, time.time = lambda: next(readings), lambda: next(readings) / 1e9
    try:
        worker = Worker(job, name)
        with worker.store:
            getattr(worker, task)(*arguments)
    except Exception:
        job.notes.add("fault", detail=f"worker {name}: {traceback.format_exc(-4)}")
