"""A short run of scripts/torture, and proof that its audit finds each kind of fault."""

import importlib
import os
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest

from support.agents import exchange, profile
from support.provider import Say

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
def test_a_short_torture_finds_no_fault(kind, needs):
    if kind == "postgres":
        needs(own=True)
    paths = os.pathsep.join(str(ROOT / folder) for folder in ("scripts", "tests"))
    command = [sys.executable, "-m", "torturing", "--short", "--seed", "1", "--database", kind]
    done = subprocess.run(command, env={**os.environ, "PYTHONPATH": paths}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(": passed") == {"sqlite": 6, "postgres": 7}[kind]


class Scene:
    """Two honest turns, and their notes, for a test to spoil."""

    def __init__(self, store):
        self.store, self.chat, self.notes = store, store.conversation("chat", profile()), []
        self.audit, notes = (importlib.import_module(f"torturing.{name}") for name in ("audit", "notes"))
        self.mark, self.Note = notes.mark, notes.Note
        self.turn("a")
        self.turn("b")

    def note(self, kind, turn="", detail=None, at=None):
        self.notes.insert(len(self.notes) if at is None else at, self.Note(kind, "chat", turn, detail))

    def say(self, *parts):
        return self.chat.append(*(self.mark(*part.split("/")) for part in parts))

    def turn(self, name):
        self.note("began", name)
        with self.chat.turn(self.mark(name, "ask"), self.mark(name, "more")) as turn:
            self.request, self.reply = exchange(turn, Say(self.mark(name, "reply")))
        self.note("sent", name, [self.request.id, sha256(self.request.body).hexdigest()])
        self.note("stored", name, "reply")

    def faults(self):
        return list(self.audit.faults(self.store, self.notes, ["chat"]))


FAULTS = {
    "is lost": lambda s: s.chat.rewind(s.request.point),
    "is doubled": lambda s: s.say("b/reply"),
    "is interleaved": lambda s: s.say("a/result"),
    "only part of its input": lambda s: s.say("c/ask"),
    "out of order": lambda s: (s.say("c/ask", "c/more"), s.note("began", "c", at=0), s.note("stored", "c", "ask", 1)),
    "wrote after it was taken over": lambda s: s.note("overtaken", "b", at=-1),
    "replays to other bytes": lambda s: s.note("sent", "b", [s.request.id, "0" * 64]),
    "does not hold the history": lambda s: (s.chat.exclude(s.reply.point), s.turn("c")),
    "does not hold the history before": lambda s: (s.chat.compact(s.mark("summary", 4)), s.turn("c")),
    "ignores a compaction": lambda s: (s.note("compacted", detail=s.chat.head), s.turn("c")),
    "would be refused": lambda s: s.store.branch("chat", profile(params={"anthropic_version": "1"})).append("Hello"),
    "never delivered": lambda s: s.note("queued", detail="Queued by a-1."),
    "delivered twice": lambda s: s.chat.enqueue("Queued by a-1.", "Queued by a-1."),
    "ahead of an earlier one": lambda s: (
        s.chat.enqueue("Queued by a-2.", "Queued by a-1."),
        [s.note("queued", detail=f"Queued by a-{number}.") for number in (1, 2)],
    ),
    "cannot be audited": lambda s: s.chat.turn("Never resumed").suspend(),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_audit_finds_a_fault(memory, monkeypatch, fault):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    scene = Scene(memory)
    FAULTS[fault](scene)
    assert any(fault in found for found in scene.faults())


def test_the_audit_passes_honest_turns(memory, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    assert Scene(memory).faults() == []
