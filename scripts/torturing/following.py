"""The trial of the feed. Its follower is the example in the docs, which keeps a table of replies."""

import itertools
import random
import runpy
import time
import traceback
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

from support.agents import profile, talk
from turnstore import Conflict, Erased, NotFound

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "replies_per_owner.py"
WRITERS = 8
IDS = [f"chat-{number}" for number in range(12)]
LASTING = IDS[:4]  # These are never erased, since an erasure would also take away the trace of an earlier fault.
OWNERS = ["ann", "bob", "eve", "kim", "lee"]


def feed(trial):
    """8 processes write, another erases and rebuilds, and a follower of the feed is killed at random moments."""
    trial.set_up(branches=0)
    for number in range(WRITERS):
        trial.launch(_work, trial.job, _write, f"w{number}")
    trial.launch(_work, trial.job, _destroy, "eraser")
    trial.let_finish(WRITERS)  # The first follower begins the feed of a store that is in use.
    kills = trial.size(100, 4)
    for number in range(kills):
        pages, follower = trial.count("followed"), trial.launch(_work, trial.job, _follow, f"f{number}")
        trial.until(lambda pages=pages: trial.count("followed") > pages, "the follower to take a page")
        trial.let_finish(trial.random.randint(0, 8))
        time.sleep(trial.random.uniform(0, 0.02))
        follower.kill()
        follower.join()
    trial.launch(_work, trial.job, _follow, "last")
    trial.until(lambda: all(trial.count(kind) for kind in HARMS), "each kind of erasure")
    trial.let_finish(WRITERS)
    trial.stop()
    return {"kills": kills, **{kind: trial.count(kind) for kind in HARMS}, **_compare(trial)}


def _work(job, task, name):
    try:
        with job.open() as store:
            steps = task(job, store, random.Random(f"{job.seed} {name}"))
            while not job.stop.exists():
                next(steps)
    except Exception:
        job.notes.add("fault", detail=f"worker {name}: {traceback.format_exc(-4)}")


def _overtaken():
    """Any conversation may be erased, and any branch deleted, at any moment."""
    return suppress(Erased, NotFound, Conflict)


def _some_branch(store, chance, id):
    return store.branch(chance.choice([node.id for node in store.tree(id) if not node.deleted] or [id]))


def _write(job, store, chance):
    for number in itertools.count():
        with _overtaken():
            if store.status(id := chance.choice(IDS)) in (None, "erased"):
                store.conversation(id, profile(), owner=id if id in LASTING else chance.choice(OWNERS))
            branch = _some_branch(store, chance, id)
            talk(branch.fork() if chance.random() < 0.15 else branch, f"Question {number}.")
            job.notes.add("finished")
        time.sleep(chance.uniform(0, 0.06))
        yield


def _redact(store, chance, id):
    branch = _some_branch(store, chance, id)
    messages = [message for message in branch.transcript() if not message.erased]
    if messages:
        branch.redact(chance.choice(messages).point)
    return messages


def _delete(store, chance, id):
    branch = _some_branch(store, chance, id)
    return branch.id != id and branch.delete().branches


def _erase(store, chance, id):
    return (store.erase(owner=chance.choice(OWNERS)) if id in LASTING else store.erase(id)).conversations


def _rebuild(store, chance, id):
    """A list clears the marks that say which branches have new events, and a rebuild sets them all again."""
    chance.choice([store.rebuild, store.conversations, store.conversations])()
    return True


HARMS = {"redactions": _redact, "deletions": _delete, "erasures": _erase, "lists and rebuilds": _rebuild}


def _destroy(job, store, chance):
    for kind, harm in itertools.cycle(HARMS.items()):
        with _overtaken():
            if harm(store, chance, chance.choice(IDS)):
                job.notes.add(kind)
        time.sleep(chance.uniform(0, 0.03))
        yield


def _follow(job, store, chance):
    example = runpy.run_path(str(EXAMPLE))
    tables = example["connect"](job.folder / "replies.db")
    while True:
        behind = example["take_a_page"](store, tables)
        job.notes.add("followed")
        time.sleep(0 if behind else 0.005)
        yield


def _compare(trial):
    example = runpy.run_path(str(EXAMPLE))
    with trial.job.open() as store, closing(example["connect"](trial.folder / "replies.db")) as tables:
        while example["take_a_page"](store, tables):
            pass
        followed = Counter(tables.execute("SELECT owner, branch, point, output_tokens FROM replies"))
        logged = Counter(_replies_in_the_log(store))
        entries = int(store.changes(after="now").cursor.partition("-")[0])
    for fault, rows in (("lacks", logged - followed), ("has a stray or doubled row", followed - logged)):
        for row in rows:
            trial.notes.add("fault", detail=f"the follower's table {fault}: {row}")
    if not logged:
        trial.notes.add("fault", detail="no reply was left to compare")
    return {"positions": entries, "replies compared": logged.total()}


def _replies_in_the_log(store):
    """It reads the transcripts of the live branches, and so uses neither the feed nor the catalogue."""
    ids = [id for id in IDS if store.status(id) not in (None, "erased")]
    branches = [store.branch(node.id) for id in ids for node in store.tree(id) if not node.deleted]
    return {
        (branch.owner, message.branch, message.point, message.usage.output)
        for branch in branches
        for message in branch.transcript()
        if message.role == "assistant" and message.kind == "message" and not message.erased
    }
