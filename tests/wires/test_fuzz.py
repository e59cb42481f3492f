"""Damaged JSON gets InvalidInput or is handled. Nothing that `inspect` let in can fail a later request."""

import copy
import random
from contextlib import suppress

import pytest

from support import corpus
from support.provider import MODELS, Provider, Say
from support.wires import PDF, PNG, body_of, events_of, joined, with_inserts
from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import dumps
from turnstore_projections.payloads.compare import compare, detect_wire
from turnstore_projections.wires import WIRES, wire_named
from turnstore_projections.wires.markers import cut_markers
from turnstore_projections.wires.mending import Mender
from turnstore_projections.wires.neutral import Document, Image, Text, Tool, ToolCall, ToolCallRef, ToolResult
from turnstore_projections.wires.providers import PROVIDERS, provider_for

ROUNDS = 700
JUNK = [None, True, 0, -1, 1.5, 10**30, "", " ", "text", "user", "assistant", "tool", "model", "system", "reasoning"]
JUNK += ["tool_use", "tool_result", "compaction", "data:", "é", [], [None], [[]], [{}], {}, {"type": []}, {"": {}}]
JUNK += [[{"type": "text", "text": ""}], [{"text": " "}], {"type": "ephemeral", "ttl": "1h"}]
KEYS = ["type", "role", "content", "text", "id", "cache_control", "cachePoint", "toolResult", "toolUse", "source"]
KEYS += ["parts", "thought", "thoughtSignature", "functionCall", "tool_calls", "function_call", "output", "call_id"]
MARKING = {**MODELS, "openai-chat": "gpt-5.6", "openai-responses": "gpt-5.6"}

pytestmark = pytest.mark.parametrize("wire", [wire_named(name) for name in WIRES], ids=WIRES)


def damaged(value, rng):
    root = [copy.deepcopy(value)]
    for _ in range(rng.randint(1, 3)):
        holder, key = root, 0
        while isinstance(holder[key], dict | list) and holder[key] and rng.random() < 0.85:
            holder = holder[key]
            key = rng.choice(list(holder)) if isinstance(holder, dict) else rng.randrange(len(holder))
        if isinstance(holder, dict) and rng.random() < 0.4:
            key = rng.choice([key, *KEYS])
            if holder.pop(key, None) is not None:
                continue
        holder[key] = copy.deepcopy(rng.choice(JUNK))
    return root[0]


def shape(value):
    if isinstance(value, dict):
        return frozenset(
            (key, item if key == "type" and isinstance(item, str) else shape(item)) for key, item in value.items()
        )
    return frozenset(map(shape, value)) if isinstance(value, list) else None


def varied(values):
    return list({shape(value): value for value in values if len(dumps(value)) < 9000}.values())


@pytest.fixture(params=["made", "recorded"])
def samples(request, wire):
    """Bodies, responses and streams."""
    if request.param == "recorded":
        found = [exchange for _, exchange in corpus.accepted(wire.name)]
        streams = [events_of(wire, exchange["stream"]) for exchange in found if exchange["stream"]]
        responses = varied(exchange["response"] for exchange in found if exchange["response"])
        return varied(exchange["request"] for exchange in found), responses, varied(s[:9] + s[9:][-4:] for s in streams)
    question = wire.write("user", [Text("Look."), Image(PNG), Document(PDF)])[0]
    body = body_of(wire, MODELS[wire.name], question, [Tool("find")])
    asked = {"model": MODELS[wire.name], "say": Say("One moment.", calls=[("find", {"q": [1]})], thinking="Hm.")}
    response, events = Provider().respond(wire.name, body, **asked), Provider().stream_events(wire.name, body, **asked)
    body[wire.history_key] += wire.reply(response).items + wire.result(ToolCallRef("a", "find"), "Found.", True)
    return [body], [response], [events]


def mend(wire, items, facts):
    for row in (row for row in PROVIDERS.values() if wire.name in row.wires and items):
        mended, provider = copy.deepcopy(items), provider_for(wire.name, MODELS[wire.name], row.name)
        for _ in range(2):
            mender = Mender(provider, MODELS[wire.name], (), None, echoed=False)
            for item in mended:
                wire.mend(item, mender)
        assert mender.omitted == []  # the first pass left nothing to mend
        assert len(wire.inspect(mended).calls) == len(facts.calls)
    wire.drop_references(copy.deepcopy(items), wire.tools_defined(items).__contains__)
    paths = [(index, *path) for index, item in enumerate(items) for path in wire.marker_paths(item)]
    assert with_inserts(*cut_markers(joined(items), paths)) == items


def use(wire, items, facts):
    before, parts = dumps(items), wire.read(items)
    assert [part.id for part in parts if isinstance(part, ToolCall)] == [call.id for call in facts.calls]
    assert [part.id for part in parts if isinstance(part, ToolResult)] == [id for id, _ in facts.results]
    for name in WIRES:
        dumps(wire_named(name).write(facts.role, parts)[0])
    for keep in (True, False):
        tidied = wire.tidy(items, reasoning=keep, markers=keep)
        after = wire.inspect(tidied) if tidied else facts._replace(flawed=False, calls=(), results=())
        assert (after.flawed, after.calls, after.results) == (False, facts.calls, facts.results)
    mend(wire, wire.tidy(items, reasoning=True, markers=True), facts)
    earlier, filler = joined(items), wire.write("user", [Text("More.")])[0] * 21
    fresh = b"," + joined(filler + items)
    provider = provider_for(wire.name, MARKING[wire.name])
    inserts = wire.marks(provider, {"cache_control": {"type": "ephemeral"}}, earlier, fresh, 4).inserts
    marked = {wire.history_key: filler + with_inserts(earlier + fresh, inserts)}
    assert compare({wire.history_key: filler + items + filler + items}, marked, wire=wire.name)
    assert dumps(items) == before


def test_a_message_that_inspect_accepts_can_be_read_written_tidied_and_marked(wire, samples):
    rng, accepted = random.Random(1), 0
    messages = varied(items for body in samples[0] for items in wire.group(wire.split(body)[1]))
    for _ in range(ROUNDS):
        items = damaged(rng.choice(messages), rng)
        try:
            facts = wire.inspect(items)
        except InvalidInput:
            continue
        accepted += 1
        use(wire, items, facts)
    assert ROUNDS / 20 < accepted < ROUNDS


def test_a_damaged_response_or_stream_is_read_or_refused(wire, samples):
    rng, read = random.Random(2), 0
    for _ in range(ROUNDS // 2):
        events = damaged(rng.choice(samples[2]), rng)
        events = events if isinstance(events, list) else [events]
        assert all(isinstance(wire.stream_text(event), str) for event in events if isinstance(event, dict))
        for response in (wire.fold_stream(events)[0], damaged(rng.choice(samples[1]), rng)):
            with suppress(InvalidInput):
                read += bool(wire.inspect(wire.reply(response).items))
    assert read > ROUNDS / 4


def test_a_damaged_body_is_compared_or_refused(wire, samples):
    rng, compared = random.Random(3), 0
    for _ in range(ROUNDS // 2):
        whole = rng.choice(samples[0])
        body = damaged(whole, rng)
        with suppress(InvalidInput):
            detect_wire(body)
        with suppress(InvalidInput):
            head, history = wire.split(body)
            wire.arrange(head._replace(model=MODELS[wire.name]), "key")
            assert sum(wire.group(history), []) == history  # noqa: RUF017
        with suppress(InvalidInput):
            assert compare(body, body, wire=wire.name)
            compared += bool(str(compare(whole, body, wire=wire.name)))
    assert compared > ROUNDS / 10


def test_any_json_value_makes_a_sendable_result(wire):
    rng = random.Random(4)
    blocks = [{"type": "text", "text": "a"}, {"type": "input_text", "text": "a"}, {"text": "a"}, {"json": {"a": 1}}]
    for content in [*JUNK, *(damaged([rng.choice(blocks)], rng) for _ in range(ROUNDS // 2))]:
        facts = wire.inspect(wire.result(ToolCallRef("a", "find"), content, rng.random() < 0.5))
        assert (facts.role, facts.results[0][0], facts.flawed, facts.mixed) == ("tool", "a", False, False), content
