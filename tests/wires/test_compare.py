import json
from types import SimpleNamespace

import pytest

from support.provider import MODELS
from support.wires import body_of
from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import dumps
from turnstore_projections.payloads.compare import compare, detect_wire
from turnstore_projections.wires import WIRES, wire_named
from turnstore_projections.wires.neutral import Text, Tool, ToolCall

every_wire = pytest.mark.parametrize("wire", [wire_named(name) for name in WIRES], ids=WIRES)
MARKER = {"cache_control": {"type": "ephemeral"}}


def request(wire, *texts, tools=(), **params):
    history = [wire.write("user", [Text(text)])[0][0] for text in texts]
    return body_of(wire, MODELS[wire.name], history, tools, **params)


def claude(*contents, **fields):
    return {"model": "claude-x", "messages": [{"role": "user", "content": content} for content in contents], **fields}


@every_wire
def test_a_request_extends_its_prefix_however_each_is_spelled(wire):
    earlier, later = request(wire, "é"), request(wire, "é", "b")
    spaced = json.dumps(dict(reversed(later.items())), indent=2)
    for given in (
        later,
        dumps(later),
        spaced,
        "\ufeff" + spaced,
        spaced.encode("utf-16"),
        SimpleNamespace(body=spaced),
    ):
        found = compare(earlier, given)
        assert (bool(found), found.cause, found.index) == (True, None, None)
        assert found.shared_messages == len(earlier[wire.history_key])


@every_wire
def test_each_break_names_its_cause(wire):
    earlier = request(wire, "a", "b")
    last = len(earlier[wire.history_key]) - 1
    assert compare(earlier, request(wire, "a", "b", tools=[Tool("find")])).cause == "tools"
    assert compare(earlier, dumps(earlier).replace(b"Be brief", b"Be kind")).cause == "system"
    assert compare(earlier, request(wire, "a", "b", unheard=1)).cause == "unheard"
    for later, cause in ((request(wire, "a", "c"), "message"), (request(wire, "a"), "shorter")):
        found = compare(earlier, later)
        assert (bool(found), found.cause, found.index, found.shared_messages) == (False, cause, last, last)
        assert 0 < found.shared_bytes < compare(earlier, earlier).shared_bytes
        assert f"message {last}" in str(found)


@every_wire
def test_neutral_options_do_not_matter(wire):
    assert compare(request(wire, "a"), request(wire, "a") | dict.fromkeys(wire.neutral_options, 1), wire=wire.name)


@every_wire
def test_key_order_and_a_markers_name_matter_in_a_tools_input(wire):
    def called(arguments):
        return {wire.history_key: wire.write("assistant", [ToolCall("a", "find", arguments)])[0]}

    assert not compare(called({"a": 1, "b": 2}), called({"b": 2, "a": 1}))
    assert not compare(called({"a": 1}), called({"a": 1, **MARKER}))
    assert not compare(called({"a": 1}), called({"a": True}))
    assert not compare(called({"a": 10**30}), called({"a": 10**30 + 1}))


def test_a_model_in_the_url_is_compared_where_both_give_it():
    body = dumps(request(wire_named("gemini"), "a"))
    one, other = (SimpleNamespace(body=body, wire="gemini", model=model) for model in "xy")
    assert compare(one, other).cause == "model"
    assert compare(one, body)


def test_requests_on_two_wires_never_extend_each_other():
    for one in WIRES:
        for other in set(WIRES) - {one}:
            bodies = (request(wire_named(name), "a", tools=[Tool("find")]) for name in (one, other))
            assert compare(*bodies).cause == "wire"


def test_markers_and_the_block_that_one_forces_are_ignored():
    block = {"type": "text", "text": "a"}
    assert compare(claude([block | MARKER]), claude([block], [block | MARKER]))
    assert compare(claude([block | MARKER], system="a"), claude("a", "b", system=[block | MARKER]))
    assert compare(claude("a"), claude([{"text": "a", "type": "text", **MARKER}]))
    assert not compare(claude("a"), claude([block]))
    tool = {"name": "find", "input_schema": {"type": "object"}}
    assert compare(claude("a", tools=[tool | MARKER]), claude("a", tools=[tool]))
    assert not compare(
        claude("a", tools=[tool]), claude("a", tools=[{**tool, "input_schema": {"type": "object", **MARKER}}])
    )


def test_an_excerpt_shows_the_difference_and_is_safe_to_print():
    found = compare(claude("é" * 5000 + "one" + "x" * 500), claude("é" * 5000 + "\x9b\u202etwo" + "x" * 500))
    assert "éone" in found.earlier
    assert "é\\x9b\\u202etwo" in found.later
    assert len(str(found)) < 400


@pytest.mark.parametrize("body", [b"{", "[]", 7, None, {}, {"messages": 1}, {"messages": [1]}, b"[" * 100_000])
def test_what_is_not_a_request_is_refused(body):
    with pytest.raises(InvalidInput):
        compare(claude("a"), body)


@every_wire
def test_a_list_of_messages_is_detected_by_its_tool_traffic(wire):
    assert detect_wire(wire.write("assistant", [ToolCall("a", "find", {})])[0]) == wire.name


def test_plain_text_needs_no_wire_but_a_mixture_names_the_ambiguity():
    plain = {"role": "user", "content": "a"}
    assert detect_wire([plain]) == detect_wire({"model": "anthropic/claude-x", "messages": [plain]}) == "openai-chat"
    assert detect_wire(claude("a")) == "anthropic"
    with pytest.raises(InvalidInput, match="anthropic or openai-chat"):
        detect_wire([{"role": "tool"}, {"role": "user", "content": [{"type": "tool_result"}]}])
