"""Random conversations, against a plain model of what the provider should see.

Everything said carries a unique mark, so the model is just a list of marks, and a body is read with one regex.
"""

import io
import re
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, seed as seeded, settings, strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

import turnstore
from turnstore import compare
from turnstore.engine import loading
from turnstore.engine.leases import Leases

from .agents import exchange, profile
from .histories import everything
from .provider import OTHER_MODELS, WIRES, Provider, Say, compatible
from .refused import marked

COMPACTING_WIRES = ("anthropic", "openai-responses")
MARKING_WIRES = ("anthropic", "bedrock-converse", "openai-chat")
ENDINGS = ["reply"] * 3 + ["block"] * 2 + ["empty", "crash", "unsent", "compact", "suspend", "redacted in flight"]
ENDINGS += ["cut call", "refused call", "unusable response", "continued", "die"]
# What a model or a compatible server gets wrong in a call that must still be answered, and what else a call may bring.
ODDITIES = [None] * 4 + ["nameless", "made-up name", "one id", "odd id", "broken arguments", "from code", "toolset"]

PATIENT = {"wait": 0, "lease": 3600}  # However slow the run, no holder is taken for dead.

picks = st.integers(0, 1000)
turn_extras = st.sets(st.sampled_from(["passage", "reminder", "steering", "renaming"]), max_size=3)


class Said(NamedTuple):
    point: int
    mark: str | None  # None once it is only a placeholder
    call: int = 0  # on a call and its results, the call's point
    signer: tuple = ()  # on a reply with a provider's compaction block, who can read that
    covers: frozenset = frozenset()  # and the marks that the block stands for


@dataclass(frozen=True)
class State:
    seen: tuple = ()
    agent: int = 0  # the one that payload() and fork() use
    standing: int = 0
    compacted_through: int = 0
    edits: tuple = ()  # each: the point of a rewind, exclusion or redaction, and the first point that it touched
    calls_open: bool = False
    context: tuple = ()  # the marks of the context that requests hold now
    queue: tuple = ()  # the marks of the input that waits

    @property
    def marks(self):
        return [said.mark for said in self.seen if said.mark]

    def without(self, marks):
        seen = tuple(said._replace(mark=None) if said.mark in marks else said for said in self.seen)
        context, queue = (tuple(mark for mark in kept if mark not in marks) for kept in (self.context, self.queue))
        return replace(self, seen=seen, context=context, queue=queue)


@dataclass
class Model:
    id: str
    states: dict  # by point
    bodies: dict = field(default_factory=dict)  # by point
    last_sent: dict = field(default_factory=dict)  # by agent, while nothing has cut the history
    must_extend: object = None  # on a fork that has sent nothing, its parent's payload
    blocks: dict = field(default_factory=dict)  # by agent, its latest block's point, while nothing has cut the history
    requests: set = field(default_factory=set)  # the id and point of each, inherited ones too
    suspended: int = 0  # the point of the calls that a suspended turn has left open
    metadata: dict = field(default_factory=dict)
    died: bool = False  # That turn was not suspended: its holder died.
    in_code: bool = False  # The provider's own code made the last calls, and no user may interrupt it.

    @property
    def now(self):
        return self.states[max(self.states)]

    @property
    def marks(self):
        """All that its events hold, whether the model still sees it or not."""
        return {mark for state in self.states.values() for mark in (*state.marks, *state.context, *state.queue)}


class Conversations(RuleBasedStateMachine):
    """One conversation in a new database. Three stores take turns at it, so each one's cache is often stale."""

    def __init__(self, database, agents):
        super().__init__()
        self.database, self.agents, self.provider = database, agents, Provider()
        self.stores = [database.open(**PATIENT), database.open(**PATIENT), database.open(**PATIENT, cache_bytes=9000)]
        self.marks = (f"mark{n}x" for n in count())
        self.models, self.sent, self.erased = [], {}, set()
        self.passages, self.reminders = set(), set()  # the marks of each kind of context

    @property
    def store(self):
        return self.stores[0]

    @initialize(ending=st.sampled_from(["reply", "block"]), extras=turn_extras)
    def start(self, ending, extras):
        chat = self.store.conversation("root", self.agents[0])
        self.models.append(Model(chat.id, {chat.head: State()}))
        # Even a short run then has calls and reasoning to cut through.
        self.take_a_turn(0, 0, False, [2], "Let me think.", ending, extras=extras)
        self.take_a_turn(0, 0, False, [], "Let me think.", "reply")

    def pick(self, index):
        if index % 3 == 1:
            self.switch_store()
        model = self.models[-1 - index % len(self.models)]
        return model, self.store.branch(model.id)

    def note(self, model, point, *said, **changes):
        model.states[point] = replace(model.now, seen=changes.pop("seen", model.now.seen) + said, **changes)

    def cut(self, model):
        model.last_sent.clear()
        model.blocks.clear()
        model.must_extend = None

    def signer(self, agent):
        return self.agents[agent].wire, self.agents[agent].model, self.agents[agent].account

    def check_shown(self, model, agent, body):
        """A body holds the whole history, or starts at a block of its provider's whose source is all still there."""
        marks = set(model.now.marks)
        seen = [said for said in model.now.seen if not said.point > said.call == model.suspended > 0]  # results wait
        starts = {0: 0} | {
            said.point: at for at, said in enumerate(seen) if said.signer == self.signer(agent) and said.covers <= marks
        }
        if block := model.blocks.get(agent):
            starts = {point: at for point, at in starts.items() if point >= block}
        lasting = [mark for mark in marks_in(body) if mark not in self.passages | self.reminders]
        assert lasting in [[said.mark for said in seen[at:] if said.mark] for at in starts.values()]
        shown = [mark for mark in marks_in(body) if mark in self.passages]
        assert shown == [mark for mark in model.now.context if mark in self.passages]
        hidden = b"".join(re.findall(rb'"text":"mark\d+x"}],"clear_at"', body))
        assert self.reminders.intersection(marks_in(body)) <= {*model.now.context, *marks_in(hidden)}

    def after_delivery(self, model):
        """The queue has entered the history, in its order."""
        latest = self.store.branch(model.id).transcript(limit=len(model.now.queue) + 4, reverse=True)
        points = {message.text: message.point for message in latest}
        delivered = [Said(points[mark], mark) for mark in model.now.queue]
        return {"seen": (*model.now.seen, *delivered), "queue": ()}

    def note_request(self, model, request):
        delivers = model.now.queue and (not model.in_code or model.now.queue[0].encode() in request.body)
        self.note(model, request.point, **(self.after_delivery(model) if delivers else {}))

    def end_context(self, model, point, *said, **changes):
        """Later requests extend only those that came before the context."""
        held = set(model.now.context)
        model.last_sent = {k: sent for k, sent in model.last_sent.items() if held.isdisjoint(marks_in(sent.body))}
        model.must_extend = None if held else model.must_extend
        self.note(model, point, *said, context=(), **changes)

    def call_model(self, model, turn, agent, say):
        request, reply = exchange(turn, say, self.provider, self.agents[agent].account)
        self.note_request(model, request)
        model.in_code = say.from_code
        self.check_shown(model, agent, request.body)
        for earlier in (model.last_sent.get(agent), model.must_extend):
            assert earlier is None or compare(earlier, request).extends
        model.last_sent[agent], model.must_extend, self.sent[request.id] = request, None, request.body
        if b"continuationToken" not in request.body:  # No payload has that token.
            model.bodies[request.point] = request.body
        model.requests.add((request.id, request.point))
        return reply

    @rule(
        which=picks,
        agent=st.sampled_from([0, 0, 0, 1, 1, 2, 3, 4]),
        once=st.booleans(),
        rounds=st.lists(st.integers(1, 3), max_size=2),
        thinking=st.sampled_from([None, "Let me think."]),
        ending=st.sampled_from(ENDINGS),
        oddity=st.sampled_from(ODDITIES),
        marker=st.sampled_from([None, None, "5m", "1h"]),
        extras=turn_extras,
    )
    def take_a_turn(self, which, agent, once, rounds, thinking, ending, oddity=None, marker=None, extras=()):
        model, branch = self.pick(which)
        if model.suspended:
            with pytest.raises(turnstore.BranchBusy):
                branch.turn("Me first.")
            return self.wake(model, branch, resume=not once)
        agent = model.now.standing if branch.forked_at and not branch.requests() else agent % len(self.agents)
        standing, mark = model.now.standing if once else agent, next(self.marks)
        wire = self.agents[agent].wire
        input = marked(wire, mark, hour=marker == "1h") if marker and wire in MARKING_WIRES else mark
        passages, reminders = ([next(self.marks)] * (kind in extras) for kind in ("passage", "reminder"))
        self.passages.update(passages)
        self.reminders.update(reminders)
        context = [*passages, *({"role": "system", "content": text} for text in reminders)]
        if once:
            turn = branch.turn(input, context=context, profile=self.agents[agent])
        else:
            turn = self.store.branch(model.id, self.agents[agent]).turn(input, context=context)
        with turn:
            asked, held = Said(branch.head - len(context), mark), (*model.now.context, *passages, *reminders)
            self.note(
                model, branch.head, asked, agent=agent, standing=standing, context=held, **self.after_delivery(model)
            )
            for number, width in enumerate(rounds, 1):
                unfinished = ending in ("crash", "suspend", "die") and number == len(rounds)
                self.use_tools(model, turn, agent, width, thinking, unfinished, oddity)
                if "steering" in extras:
                    self.enqueue_on(model)
                if "renaming" in extras:
                    self.update_on(model, "title", number)
            if ending in ("suspend", "die") and rounds:
                (turn.detach if ending == "die" else turn.suspend)()
                model.suspended, model.died = model.now.seen[-1].call, ending == "die"
                return self.note(model, branch.head)
            if ending == "compact":
                self.compact_through(model, turn, branch.head)
            if ending == "redacted in flight":
                self.redact_in_flight(model, turn, mark, cut=bool(thinking))
            if ending == "unusable response":
                self.refuse_response(model, turn, mark)
            if ending in ("reply", "block", "empty", "compact", "cut call", "refused call", "continued"):
                self.finish(model, turn, agent, thinking, ending)
        return self.end_context(model, branch.head, agent=standing, calls_open=False)

    def finish(self, model, turn, agent, thinking, ending="reply"):
        mark = "" if ending == "empty" else next(self.marks)
        block = "So far." if ending == "block" and self.agents[agent].wire in COMPACTING_WIRES else None
        say = Say(mark, thinking=thinking, compaction=block)
        if stop := {"cut call": "length", "refused call": "refusal"}.get(ending):
            say = replace(say, calls=[("lookup", {"a": 1})], stop=stop)
        if ending == "continued" and self.agents[agent].wire == "gemini":
            self.call_model(model, turn, agent, Say(mark, stop="CONTINUATION"))
            say = replace(say, text=" and so on")
        reply = self.call_model(model, turn, agent, say)
        assert turn.done and not reply.tool_calls
        said = Said(reply.point, mark)
        if block:
            said = said._replace(signer=self.signer(agent), covers=frozenset(model.now.marks))
            model.last_sent.clear()
            model.blocks[agent] = reply.point
        self.end_context(model, reply.point, said)

    def request_unanswered(self, model, turn):
        request, model.must_extend = turn.request(), None
        self.note_request(model, request)
        return request

    def refuse_response(self, model, turn, mark):
        """The response that is kept quotes the input, so it must go when that is redacted."""
        self.request_unanswered(model, turn)
        with pytest.raises(turnstore.InvalidInput):
            turn.record({"answer": mark})

    def redact_in_flight(self, model, turn, mark, cut):
        """The provider's answer quotes an input that was redacted after the request left."""
        request = self.request_unanswered(model, turn)
        self.switch_store()
        self.redact_at(model, next(said.point for said in model.now.seen if said.mark == mark))
        if cut:
            quoting = Provider().respond(
                request.wire, request.body, model=request.model, account=turn.profile.account, say=Say(mark)
            )
            turn.record_decoded(quoting, whole=False)
        else:
            turn.fail(f"Bad input: {mark}", {"input": mark})
        self.check_erased()

    def wake(self, model, branch, resume):
        call, model.suspended = model.suspended, 0
        if resume:
            with patch.object(Leases, "_holder_is_gone", return_value=True):
                turn = branch.resume(abandoned=model.died)
            with turn:
                mark, seen = next(self.marks), model.now.seen
                point = turn.tool_result(turn.open_calls[0].id, mark).point
                at = max(at for at, said in enumerate(seen) if said.point == call) + 1
                self.note(model, point, seen=(*seen[:at], Said(point, mark, call), *seen[at:]), calls_open=False)
                self.finish(model, turn, model.now.agent, "Let me think.")
        else:
            assert branch.interrupt()
        self.end_context(model, branch.head, agent=model.now.standing, calls_open=False)

    def use_tools(self, model, turn, agent, width, thinking, unfinished, oddity):
        marks = [next(self.marks) for _ in range(width)]
        reply = self.call_model(model, turn, agent, calls_with(oddity, marks, thinking, self.agents[agent].wire))
        self.note(model, reply.point, *(Said(reply.point, mark, reply.point) for mark in marks), calls_open=True)
        before, results = model.now.seen, ()
        for call in reply.tool_calls[::-1][: width - unfinished]:  # they arrive backwards, and render in call order
            mark = next(self.marks)
            point = turn.tool_result(call.id, mark).point
            results = (Said(point, mark, reply.point), *results)
            self.note(model, point, *results, seen=before, calls_open=len(results) < width)

    @rule(which=picks, name=st.sampled_from(["title", "pinned"]), value=st.sampled_from([None, 1, 2]))
    def update(self, which, name, value):
        self.update_on(self.pick(which)[0], name, value)

    def update_on(self, model, name, value):
        branch = self.stores[-1].branch(model.id)
        branch.update({name: value})
        model.metadata = {key: kept for key, kept in (model.metadata | {name: value}).items() if kept is not None}
        self.note(model, branch.head)

    @rule(which=picks)
    def enqueue(self, which):
        self.enqueue_on(self.pick(which)[0])

    def enqueue_on(self, model):
        mark = next(self.marks)
        [message] = self.stores[-1].branch(model.id).enqueue(mark)
        self.note(model, message.point, queue=(*model.now.queue, mark))

    @rule(which=picks, where=picks, boundary=st.booleans())
    def fork(self, which, where, boundary):
        parent, branch = self.pick(which)
        at = sorted(parent.states)[-1 - where % len(parent.states)]
        mark = next(self.marks) if boundary else None
        fork, inherited = branch.fork(at, boundary=mark), branch.payload(at)
        model = Model(fork.id, {p: state for p, state in parent.states.items() if p <= at}, must_extend=inherited)
        self.note(
            model, fork.head, *[Said(fork.head, mark)] * boundary, standing=model.now.agent, calls_open=False, queue=()
        )
        model.requests = {request for request in parent.requests if request[1] <= at}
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
            # A redacted summary that the model no longer saw may or may not count at its old place.
            doubtful = any(edit[3:] and edit[3] <= through < edit[0] for edit in now.edits)
            assert doubtful or ("tool loop" in conflict.cause and now.seen[-1].call > through)
            return
        kept = tuple(said for said in now.seen if said.point > through)
        self.note(model, summary.point, *kept, seen=(Said(through, mark),), compacted_through=through)
        self.cut(model)

    @rule(which=picks, where=picks)
    def rewind(self, which, where):
        model, branch = self.pick(which)
        to = sorted(model.states)[-1 - where % len(model.states)]
        if model.suspended:
            with pytest.raises(turnstore.BranchBusy):
                branch.rewind(to)
            return
        then, point = model.states[to], branch.head + 1
        branch.rewind(to)
        lasting = [edit for edit in model.now.edits if edit[2:] and edit[0] > to]
        edits = (*then.edits, *lasting, (point, to + 1))
        model.states[branch.head] = replace(
            then, agent=then.standing, edits=edits, calls_open=False, context=(), queue=model.now.queue
        )
        self.cut(model)

    @rule(which=picks, where=picks)
    def exclude(self, which, where):
        model, branch = self.pick(which)
        now = model.now
        settled = [said for said in now.seen if not (model.suspended and said.call == model.suspended)]
        if not (choices := [said for said in settled if said.point > now.compacted_through and said.mark]):
            return
        target = choices[where % len(choices)]
        branch.exclude(target.point)
        seen = tuple(said for said in now.seen if target.point not in (said.point, said.call))
        self.note(model, branch.head, seen=seen, edits=(*now.edits, (branch.head, target.point)))
        self.cut(model)

    @rule(which=picks, where=picks)
    def redact(self, which, where):
        """Any message will do, also one that has been compacted, excluded or rewound."""
        model, branch = self.pick(which)
        messages = (event for event in branch.events(inherited=True) if event.topic == "message")
        if points := [event.point for event in messages if "mark" in event.data.get("data", "")]:
            self.redact_at(model, points[where % len(points)])
            self.check_erased()

    def redact_at(self, model, point):
        branch = self.store.branch(model.id)
        gone = set(marks_in(branch.message(point).event.data))
        place = branch.message(point).through or point  # A summary stands where the last message that it covers did.
        heads = {other.id: self.store.branch(other.id).head for other in self.models}
        branch.redact(point)
        self.erased |= gone
        for other in self.models:
            if noted := self.store.branch(other.id).events(cursor=heads[other.id]):
                head, inherits = noted[-1].point, any(event.data.get("message") for event in noted)
                edit = (head, point if gone.isdisjoint(other.now.marks) else place, "lasting", place)
                other.states = {at: state.without(gone) for at, state in other.states.items()}
                self.note(other, head, edits=(*other.now.edits, *[edit] * inherits))
                other.bodies.clear()
                self.cut(other)

    @rule(which=picks)
    def delete(self, which):
        model, branch = self.pick(which)
        if len(self.models) > 1:
            branch.delete()
            self.models.remove(model)
            self.erased |= model.marks.difference(*(other.marks for other in self.models))
            self.check_erased()

    def check_erased(self):
        self.store.export(bundle := io.BytesIO())
        url = Path(self.database.url)
        files = url.parent.glob(f"{url.name}*") if self.database.kind == "sqlite" else ()
        places = {"tables": everything(self.store), "export": bundle.getvalue()} | {
            f.name: f.read_bytes() for f in files
        }
        for place, content in places.items():
            assert self.erased.isdisjoint(marks_in(content)), f"erased text is in the {place}"

    # As rules of their own, these would crowd out the turns.
    @rule(steps=st.lists(st.sampled_from(["switch_store", "reopen", "query", "verify"]), min_size=1, max_size=3))
    def look_after_the_store(self, steps):
        for step in steps:
            getattr(self, step)()

    def switch_store(self):
        self.stores.append(self.stores.pop(0))

    def reopen(self):
        self.store.close()
        self.stores[0] = self.database.open(**PATIENT)

    def query(self):
        """This fills the catalogue and the search index, which erasure must then reach."""
        assert [listing.branches for listing in self.store.conversations()] == [len(self.models)]
        assert not any(self.store.search(mark) for mark in sorted(self.erased)[:2] or ["nothing"])

    def verify(self):
        assert self.store.verify().problems == []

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
            self.check_shown(model, model.now.agent, body)
            assert tuple(message.text for message in self.store.branch(model.id).queued) == model.now.queue
            assert self.store.branch(model.id).metadata == model.metadata
            assert model.bodies.setdefault(max(model.states), body) == body

    def teardown(self):
        for which in range(len(self.models)):  # Whatever was done to a branch, the provider takes its next turn.
            self.take_a_turn(which, self.pick(which)[0].now.standing, False, [], None, "reply")
        with self.database.open() as cold:
            for model in self.models:
                assert cold.branch(model.id).payload().body == self.store.branch(model.id).payload().body
                assert cold.branch(model.id).messages() == self.store.branch(model.id).messages()
            inherited = {id for model in self.models for id, _ in model.requests}
            for id, body in self.sent.items():
                if id in inherited and self.erased.isdisjoint(marks_in(body)):
                    assert cold.replay(id).body == body
                else:
                    with pytest.raises(turnstore.Erased):
                        cold.replay(id)
            assert cold.verify().problems == []
            self.snapshots = self.database.sql("SELECT 1 FROM {snapshots}")
            if self.models:
                billed = cold.ledger().totals.usage.total_input
                cold.erase("root")
                assert cold.ledger().totals.usage.total_input == billed
                self.erased.update(*(model.marks for model in self.models))
                self.check_erased()
        for store in self.stores:
            store.close()


def calls_with(oddity, marks, thinking, wire):
    name = "look up<|channel|>" if oddity == "made-up name" else "lookup"
    given = {"one id": ["call_0"], "odd id": ["functions.lookup:0 " + "x" * 70]}.get(oddity, [])
    as_text = oddity == "broken arguments" and wire.startswith("openai")
    calls = [(name, f'{{"a": {mark}' if as_text else {"a": mark}, *given) for mark in marks]
    if oddity == "nameless":
        calls.insert(0, ("", {}))
    toolset = "browser" if oddity == "toolset" else None
    return Say(calls=calls, thinking=thinking, from_code=oddity == "from code", toolset=toolset)


def marks_in(content):
    return [mark.decode() for mark in re.findall(rb"mark\d+x", content)]


def team(wire):
    return [
        profile(wire),
        profile(wire, "billing"),
        profile(wire, "reviewer", model=OTHER_MODELS[wire]),
        profile(wire, "partner", account="partner", tools=[]),
    ]


def all_wires():
    return [profile(wire, wire) for wire in WIRES]


def compatible_teams():
    """Providers that share a wire. The first of a team runs most turns. Some are known by the model's name alone."""

    def at(host, declared=False, wire="openai-chat"):
        return profile(wire, host, model=compatible.MODELS[host], provider=host if declared else None)

    return [
        [at("mistral"), at("groq"), at("deepseek", True), profile("openai-chat"), profile("anthropic")],
        [at("openrouter"), at("google"), at("vllm", True), at("azure", True), at("groq", True)],
        [at("deepseek"), at("xai", True, "openai-responses"), profile("openai-responses"), at("nvidia"), at("ollama")],
    ]


def run(new_database, agents, examples, seed=0):
    """Runs so many conversations, each on a database that `new_database()` makes. Returns how many had snapshots."""
    machines = []

    @seeded(seed)
    def machine():
        machines.append(Conversations(new_database(), agents))
        return machines[-1]

    limits = settings(
        max_examples=examples,
        stateful_step_count=25,
        derandomize=False,
        database=None,
        deadline=None,
        phases=settings().phases if settings().derandomize else [Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    with patch.multiple(loading, SNAPSHOT_FROM=1, _LEAST_LAG=9, _MILESTONES_FROM=1):
        run_state_machine_as_test(machine, settings=limits)
    return sum(bool(machine.snapshots) for machine in machines)
