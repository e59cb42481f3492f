"""Random conversations, against a plain model of what the provider should see.

Everything said carries a unique mark, so the model is just a list of marks, and a body is read with one regex.
"""

import os
import re
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

import pytest
from hypothesis import settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import turnstore
from support.agents import exchange, profile
from support.provider import OTHER_MODELS, WIRES, Provider, Say
from turnstore import compare
from turnstore.engine import loading

picks = st.integers(0, 1000)


class Said(NamedTuple):
    point: int
    mark: str | None  # None once it is only a placeholder
    call: int = 0  # on a call and its results, the call's point


@dataclass(frozen=True)
class State:
    seen: tuple = ()
    agent: int = 0  # the one that payload() and fork() use
    standing: int = 0
    compacted_through: int = 0
    edits: tuple = ()  # each: the point of a rewind, exclusion or redaction, and the first point that it touched
    calls_open: bool = False

    @property
    def marks(self):
        return [said.mark for said in self.seen if said.mark]

    def without(self, marks):
        return replace(self, seen=tuple(said._replace(mark=None) if said.mark in marks else said for said in self.seen))


@dataclass
class Model:
    id: str
    states: dict  # by point
    bodies: dict = field(default_factory=dict)  # by point
    last_sent: dict = field(default_factory=dict)  # by agent, while nothing has cut the history
    must_extend: object = None  # on a fork that has sent nothing, its parent's payload

    @property
    def now(self):
        return self.states[max(self.states)]


class Conversations(RuleBasedStateMachine):
    def __init__(self, database, agents):
        super().__init__()
        self.database, self.agents = database, agents
        self.store, self.provider = database.open(), Provider()
        self.marks = (f"mark{n}x" for n in count())
        self.models, self.sent, self.erased = [], {}, set()

    @initialize()
    def start(self):
        chat = self.store.conversation(None, self.agents[0])
        self.models.append(Model(chat.id, {chat.head: State()}))
        for rounds in ([2], []):  # so that even a short run has calls and reasoning to cut through
            self.take_a_turn(0, 0, False, rounds, "Let me think.", "reply")

    def pick(self, index):
        model = self.models[-1 - index % len(self.models)]
        return model, self.store.branch(model.id)

    def note(self, model, point, *said, **changes):
        model.states[point] = replace(model.now, seen=changes.pop("seen", model.now.seen) + said, **changes)

    def cut(self, model):
        model.last_sent.clear()
        model.must_extend = None

    def call_model(self, model, turn, agent, say):
        request, reply = exchange(turn, say, self.provider, self.agents[agent].account)
        assert marks_in(request.body) == model.now.marks
        for earlier in (model.last_sent.get(agent), model.must_extend):
            assert earlier is None or compare(earlier, request).extends
        model.last_sent[agent], model.must_extend, self.sent[request.id] = request, None, request.body
        model.states[request.point], model.bodies[request.point] = model.now, request.body
        return reply

    @rule(
        which=picks,
        agent=st.sampled_from([0, 0, 0, 1, 1, 2, 3, 4]),
        once=st.booleans(),
        rounds=st.lists(st.integers(1, 3), max_size=2),
        thinking=st.sampled_from([None, "Let me think."]),
        ending=st.sampled_from(["reply", "reply", "reply", "empty", "crash", "unsent", "compact"]),
    )
    def take_a_turn(self, which, agent, once, rounds, thinking, ending):
        model, branch = self.pick(which)
        agent = model.now.standing if branch.forked_at and not branch.requests() else agent % len(self.agents)
        standing, mark = model.now.standing if once else agent, next(self.marks)
        if once:
            turn = branch.turn(mark, profile=self.agents[agent])
        else:
            turn = self.store.branch(model.id, self.agents[agent]).turn(mark)
        with turn:
            self.note(model, branch.head, Said(branch.head, mark), agent=agent, standing=standing)
            for number, width in enumerate(rounds, 1):
                self.use_tools(model, turn, agent, width, thinking, crash=ending == "crash" and number == len(rounds))
            if ending == "compact":
                self.compact_through(model, turn, branch.head)
            if ending in ("reply", "empty", "compact"):
                mark = "" if ending == "empty" else next(self.marks)
                reply = self.call_model(model, turn, agent, Say(mark, thinking=thinking))
                self.note(model, reply.point, Said(reply.point, mark))
        self.note(model, branch.head, agent=standing, calls_open=False)

    def use_tools(self, model, turn, agent, width, thinking, crash):
        marks = [next(self.marks) for _ in range(width)]
        reply = self.call_model(model, turn, agent, Say(calls=[("lookup", {"a": m}) for m in marks], thinking=thinking))
        self.note(model, reply.point, *(Said(reply.point, mark, reply.point) for mark in marks), calls_open=True)
        before, results = model.now.seen, ()
        for call in reply.tool_calls[::-1][: width - crash]:  # they arrive backwards, and render in call order
            mark = next(self.marks)
            point = turn.tool_result(call.id, mark).point
            results = (Said(point, mark, reply.point), *results)
            self.note(model, point, *results, seen=before, calls_open=len(results) < width)

    @rule(which=picks, where=picks, boundary=st.booleans())
    def fork(self, which, where, boundary):
        parent, branch = self.pick(which)
        at = sorted(parent.states)[-1 - where % len(parent.states)]
        mark = next(self.marks) if boundary else None
        fork, inherited = branch.fork(at, boundary=mark), branch.payload(at)
        model = Model(fork.id, {p: state for p, state in parent.states.items() if p <= at}, must_extend=inherited)
        self.note(model, fork.head, *[Said(fork.head, mark)] * boundary, standing=model.now.agent, calls_open=False)
        self.models.append(model)
        assert compare(inherited, fork.payload()).extends

    @rule(which=picks, where=picks)
    def compact(self, which, where):
        model, branch = self.pick(which)
        if points := [said.point for said in model.now.seen if not said.call]:
            self.compact_through(model, branch, points[where % len(points)])

    def compact_through(self, model, target, through):
        now, mark = model.now, next(self.marks)
        if through < now.compacted_through or any(touched <= through < point for point, touched, *_ in now.edits):
            with pytest.raises(turnstore.Conflict):
                target.compact(mark, through=through)
            return
        try:
            summary = target.compact(mark, through=through)
        except turnstore.Conflict as conflict:
            assert "tool loop" in conflict.cause and now.seen[-1].call > through
            return
        kept = tuple(said for said in now.seen if said.point > through)
        self.note(model, summary.point, *kept, seen=(Said(through, mark),), compacted_through=through)
        self.cut(model)

    @rule(which=picks, where=picks)
    def rewind(self, which, where):
        model, branch = self.pick(which)
        to = sorted(model.states)[-1 - where % len(model.states)]
        then, point = model.states[to], branch.head + 1
        branch.rewind(to)
        lasting = [edit for edit in model.now.edits if edit[2:] and edit[0] > to]
        edits = (*then.edits, *lasting, (point, to + 1))
        model.states[branch.head] = replace(then, agent=then.standing, edits=edits, calls_open=False)
        self.cut(model)

    @rule(which=picks, where=picks)
    def exclude(self, which, where):
        model, branch = self.pick(which)
        now = model.now
        if not (choices := [said for said in now.seen if said.point > now.compacted_through and said.mark]):
            return
        target = choices[where % len(choices)]
        branch.exclude(target.point)
        seen = tuple(said for said in now.seen if target.point not in (said.point, said.call))
        self.note(model, branch.head, seen=seen, edits=(*now.edits, (branch.head, target.point)))
        self.cut(model)

    @rule(which=picks, where=picks)
    def redact(self, which, where):
        model, branch = self.pick(which)
        if not (choices := [said for said in model.now.seen if said.point > model.now.compacted_through and said.mark]):
            return
        point = choices[where % len(choices)].point
        gone = {said.mark for said in model.now.seen if said.point == point}
        heads = {other.id: self.store.branch(other.id).head for other in self.models}
        branch.redact(point)
        self.erased |= gone
        for other in self.models:
            if (head := self.store.branch(other.id).head) > heads[other.id]:  # it inherits the message
                other.states = {at: state.without(gone) for at, state in other.states.items()}
                self.note(other, head, edits=(*other.now.edits, (head, point, "lasting")))
                other.bodies.clear()
                self.cut(other)

    @rule()
    def reopen(self):
        self.store.close()
        self.store = self.database.open()

    @rule(which=picks, where=picks)
    def look_back(self, which, where):
        model, branch = self.pick(which)
        if model.bodies:
            at = sorted(model.bodies)[where % len(model.bodies)]
            assert branch.payload(at).body == model.bodies[at]

    @invariant()
    def each_branch_shows_the_model_what_it_should(self):
        for model in self.models:
            body = self.store.branch(model.id).payload().body
            assert marks_in(body) == model.now.marks
            assert model.bodies.setdefault(max(model.states), body) == body

    def teardown(self):
        with self.database.open() as cold:
            for model in self.models:
                assert cold.branch(model.id).payload().body == self.store.branch(model.id).payload().body
                assert cold.branch(model.id).messages() == self.store.branch(model.id).messages()
            for id, body in self.sent.items():
                if self.erased.isdisjoint(marks_in(body)):
                    assert cold.replay(id).body == body
                else:
                    with pytest.raises(turnstore.Erased):
                        cold.replay(id)
            assert cold.verify(*(model.id for model in self.models[:1])).problems == []
        self.store.close()


def marks_in(body):
    return re.findall(r"mark\d+x", body.decode())


def team(wire):
    return [
        profile(wire),
        profile(wire, "billing"),
        profile(wire, "reviewer", model=OTHER_MODELS[wire]),
        profile(wire, "partner", account="partner", tools=[]),
    ]


def run(database, agents):
    limits = settings(max_examples=int(os.environ.get("TURNSTORE_EXAMPLES", 30)), stateful_step_count=25)
    run_state_machine_as_test(lambda: Conversations(database, agents), settings=limits)


@pytest.fixture
def frequent_snapshots(monkeypatch):
    monkeypatch.setattr(loading, "SNAPSHOT_FROM", 1)
    monkeypatch.setattr(loading, "_LEAST_LAG", 9)


@pytest.mark.parametrize("wire", WIRES)
def test_one_wire(new_database, wire):
    run(new_database("sqlite"), team(wire))


def test_switching_between_all_five_wires(database):
    run(database, [profile(wire, wire) for wire in WIRES])


def test_loading_from_snapshots(database, frequent_snapshots):
    run(database, [*team("anthropic")[:2], profile("bedrock-converse", "aws"), profile("gemini", "google")])
    assert database.sql("SELECT 1 FROM {snapshots}")
