"""Every wire against traffic that real providers accepted."""

import pytest

from support import corpus
from support.provider import MODELS, refusal, schema_problems
from support.wires import events_of, translated
from turnstore_projections.jsonio import dumps
from turnstore_projections.payloads.compare import compare, detect_wire
from turnstore_projections.wires import WIRES, wire_named
from turnstore_projections.wires.neutral import Text, ToolCall, ToolResult

pytestmark = pytest.mark.parametrize("wire", [wire_named(name) for name in WIRES], ids=WIRES)


def exchanges(wire):
    """With each, its response, folded if it was streamed. A background response that is still queued has no reply."""
    for source, exchange in corpus.accepted(wire.name):
        response = exchange["response"] or wire.fold_stream(events_of(wire, exchange["stream"]))[0]
        if response.get("status") not in ("queued", "in_progress"):
            yield source, exchange, response


def test_a_body_is_detected_and_survives_being_split_and_arranged(wire):
    for source, exchange in corpus.accepted(wire.name):
        body = exchange["request"]
        head, history = wire.split(body)
        fields, lead, _ = wire.arrange(head, None)
        rebuilt = {**fields, wire.history_key: lead + history} | {key: body[key] for key in body.keys() & {"model"}}
        assert detect_wire(body) == wire.name, source
        assert compare(body, rebuilt), source
        assert compare(rebuilt, body), source


def test_arranging_an_arranged_head_changes_nothing(wire):
    for source, exchange in corpus.accepted(wire.name):
        model = exchange["model"] or exchange["request"]["model"]
        first = wire.arrange(wire.split(exchange["request"])[0]._replace(model=model), "key")
        again = wire.split({**first.fields, wire.history_key: first.lead})[0]._replace(model=model)
        assert dumps(list(wire.arrange(again, "key"))) == dumps(list(first)), source


def test_inspect_read_and_tidy_agree_on_every_message(wire):
    for source, exchange, response in exchanges(wire):
        for items in [*wire.group(wire.split(exchange["request"])[1]), wire.reply(response).items]:
            facts, parts = wire.inspect(items), wire.read(items)
            assert [p.id for p in parts if isinstance(p, ToolCall)] == [call.id for call in facts.calls], source
            assert [p.id for p in parts if isinstance(p, ToolResult)] == [id for id, _ in facts.results], source
            assert (wire.tidy(items, reasoning=True, markers=True) != items) == facts.flawed, source
            if bare := wire.tidy(items, reasoning=False, markers=False):
                after = wire.inspect(bare)
                assert (after.reasoning, after.markers, after.flawed, after.calls) == (False, 0, False, facts.calls)


def test_a_stream_folds_to_the_text_that_it_showed_and_can_be_cut_anywhere(wire):
    streams = [events_of(wire, exchange["stream"]) for _, exchange in corpus.accepted(wire.name) if exchange["stream"]]
    assert streams
    for events in streams:
        before = dumps(events)
        response, complete = wire.fold_stream(events)
        reply = wire.reply(response)
        text = "".join(part.text for part in wire.read(reply.items) if isinstance(part, Text))
        assert "".join(text.split()) == "".join("".join(map(wire.stream_text, events)).split())
        assert complete == ("stream_error" not in response)
        assert reply.usage or not complete
        for end in range(0, len(events) - 3, len(events) // 6 + 1):
            response, complete = wire.fold_stream(events[:end])
            assert not complete
            wire.read(items := wire.reply(response).items)
            assert wire.inspect(items).role == "assistant"
        assert dumps(events) == before


def test_every_history_is_accepted_on_the_other_wires(wire):
    last = {source: (exchange["request"], response) for source, exchange, response in exchanges(wire)}
    for number, (source, (body, response)) in enumerate(last.items()):
        if body.get("previous_response_id") or body.get("conversation"):  # the history is on the server
            continue
        reply = wire.reply(response).items
        results = [wire.result(call, "Done.", False) for call in wire.inspect(reply).calls]
        messages = [*wire.group(wire.split(body)[1]), reply, *results, wire.write("user", [Text("Go on.")])[0]]
        for name in set(WIRES) - {wire.name}:
            request = translated(wire, messages, wire_named(name), MODELS[name])
            assert refusal(name, request, model=MODELS[name]) is None, (source, name)
            if number % 3 == 0:  # the SDKs' types are slow to check
                assert not schema_problems(name, request, model=MODELS[name]), (source, name)
