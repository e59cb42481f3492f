import pytest

from support.provider import MODELS, Provider, Say
from support.wires import body_of
from turnstore_projections.errors import InvalidInput
from turnstore_projections.wires import WIRES, wire_named
from turnstore_projections.wires.neutral import Text, Tool

ALL = ANTHROPIC, CHAT, RESPONSES, BEDROCK, GEMINI = [wire_named(name) for name in WIRES]
every_wire = pytest.mark.parametrize("wire", ALL, ids=WIRES)
SAY = Say("Let me look é.", calls=[("find", {"z": 10**30, "a": [1]}), ("find", {})], thinking="Two things.")
ERRORS = {
    ANTHROPIC: {"type": "error", "error": {"message": "Overloaded"}},
    CHAT: {"error": {"message": "Overloaded"}},
    RESPONSES: {"type": "response.failed", "response": {"status": "failed", "error": {"message": "Overloaded"}}},
    BEDROCK: {"modelStreamErrorException": {"message": "Overloaded"}},
    GEMINI: {"error": {"message": "Overloaded"}},
}


def answered(wire):
    """The same answer as a response and as a stream."""
    body = body_of(wire, MODELS[wire.name], wire.write("user", [Text("Go.")])[0], [Tool("find")])
    asked = {"model": MODELS[wire.name], "say": SAY}
    body |= wire.stream_fields()
    return Provider().respond(wire.name, body, **asked), Provider().stream_events(wire.name, body, **asked)


@every_wire
def test_a_stream_folds_to_the_unstreamed_reply(wire):
    response, events = answered(wire)
    folded, complete = wire.fold_stream(iter(events))
    assert complete
    assert wire.reply(folded) == wire.reply(response)
    assert "".join(map(wire.stream_text, events)) == SAY.text


@every_wire
def test_a_stream_that_ends_in_an_error_is_incomplete_and_readable(wire):
    events = answered(wire)[1]
    for end in range(len(events) + 1):
        folded, complete = wire.fold_stream([*events[:end], ERRORS[wire]])
        items = wire.reply(folded).items
        assert (complete, wire.inspect(items).role) == (False, "assistant")
        assert "Overloaded" in str(folded)
        text = "".join(part.text for part in wire.read(items) if isinstance(part, Text))
        assert text == "".join(map(wire.stream_text, events[:end]))


@every_wire
@pytest.mark.parametrize("body", [{"error": {"message": "Too long"}}, {"message": "Too long"}])
def test_an_error_body_is_refused_in_the_providers_words(wire, body):
    with pytest.raises(InvalidInput, match="Too long"):
        wire.reply(body)


@every_wire
def test_another_wires_response_is_refused(wire):
    for other in set(ALL) - {wire}:
        with pytest.raises(InvalidInput):
            wire.reply(answered(other)[0])


def test_a_call_whose_input_was_cut_short_is_not_offered():
    events = [
        {"type": "content_block_start", "content_block": {"type": "tool_use", "id": "a", "name": "rm", "input": {}}},
        {"type": "content_block_delta", "delta": {"type": "input_json_delta", "partial_json": '{"path": "/a'}},
        {"contentBlockStart": {"start": {"toolUse": {"toolUseId": "a", "name": "rm"}}}},
        {"contentBlockDelta": {"delta": {"toolUse": {"input": '{"path": "/a'}}}},
    ]
    for wire in (ANTHROPIC, BEDROCK):
        folded, _ = wire.fold_stream(events)
        assert "/a" in str(folded)
        assert wire.inspect(wire.reply(folded).items).calls == ()


def test_unknown_blocks_and_fields_of_a_stream_are_kept():
    events = [
        {"type": "message_start", "message": {"content": [], "new": 1}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "song", "lyrics": "la"}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "song_delta", "lyrics": " la"}},
    ]
    assert ANTHROPIC.fold_stream(events)[0] == {"content": [{"type": "song", "lyrics": "la la"}], "new": 1}


def test_what_a_model_did_before_a_fallback_is_not_sent_back():
    blocks = [
        {"type": "thinking", "thinking": "a", "signature": "s"},
        {"type": "text", "text": "b"},
        {"type": "tool_use", "id": "old", "name": "find", "input": {}},
        {"type": "server_tool_use", "id": "unanswered"},
        {"type": "fallback"},
        {"type": "tool_use", "id": "new", "name": "find", "input": {}},
    ]
    assert ANTHROPIC.reply({"content": blocks}).items[0]["content"] == [blocks[1], *blocks[4:]]


def test_chat_echoes_all_but_what_is_refused():
    call = {"id": "a", "type": "function", "function": {"name": "find", "arguments": "{ }"}}
    extras = {"index": 0, "function": {**call["function"], "parsed_arguments": {}}}
    message = {"content": None, "role": "assistant", "reasoning_content": "Hm.", "tool_calls": [call | extras]}
    items = CHAT.reply({"choices": [{"message": {**message, "refusal": None, "annotations": []}}]}).items
    assert items == [{**message, "tool_calls": [call]}]
    assert CHAT.inspect(items).reasoning


def test_chat_tells_calls_apart_where_a_server_gives_no_index_or_no_id():
    calls = [{"id": id, "function": {"name": "find", "arguments": "{}"}} for id in "ab"]
    folded, _ = CHAT.fold_stream({"choices": [{"delta": {"tool_calls": [call]}}]} for call in calls)
    assert CHAT.reply(folded).items[0]["tool_calls"] == calls
    nameless = {"choices": [{"message": {"tool_calls": [{**call, "id": ""} for call in calls]}}]}
    assert len({call.id for call in CHAT.inspect(CHAT.reply(nameless).items).calls}) == 2


def test_an_unfinished_background_response_is_not_a_reply():
    with pytest.raises(InvalidInput, match="still queued"):
        RESPONSES.reply({"status": "queued", "output": []})


def test_a_paused_turn_and_a_blocked_prompt_are_replies():
    assert ANTHROPIC.reply({"content": [], "stop_reason": "pause_turn"}).paused
    assert GEMINI.reply({"promptFeedback": {"blockReason": "SAFETY"}}).stop_reason == "SAFETY"


def test_gemini_never_joins_a_signed_part_with_another():
    parts = [{"text": "a"}, {"text": "b"}, {"text": "", "thoughtSignature": "s"}, {"text": "c"}]
    folded, _ = GEMINI.fold_stream({"candidates": [{"content": {"parts": [part]}}]} for part in parts)
    items = GEMINI.reply(folded).items
    assert items[0]["parts"] == [{"text": "ab"}, *parts[2:]]
    assert not GEMINI.inspect(items).flawed


def test_an_anthropic_stream_is_whole_once_it_has_its_stop_reason():
    events = answered(ANTHROPIC)[1]
    assert [ANTHROPIC.fold_stream(events[:end])[1] for end in (-2, -1)] == [False, True]


def test_a_block_that_anthropic_calls_incomplete_is_left_out_of_the_content():
    call = {"type": "tool_use", "id": "a", "name": "rm", "input": {}}
    folded, _ = ANTHROPIC.fold_stream(
        [
            {"type": "content_block_start", "index": 0, "content_block": call},
            {"type": "content_block_stop", "index": 0, "incomplete": True},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
        ]
    )
    assert (folded["content"], folded["incomplete_content"]) == ([], [call])


def fragment(arguments, id=None, name=None, index=0):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize(
    ("fragments", "expected"),
    [
        ([fragment("", "a", "find"), fragment('{"x":', "b"), fragment("{}}", "c")], [{"x": {}}]),
        ([fragment('{"x":', "a", "find"), fragment("{}", "b", "find"), fragment("}", "c", "find")], [{"x": {}}]),
        ([fragment("", "a", "find"), fragment('{"x":', "a", "find"), fragment("1}", None, "find")], [{"x": 1}]),
        ([fragment("", "a", "find"), fragment('{"x":1}', index=1)], [{"x": 1}]),
        ([fragment("", "a", "find"), fragment('{"x":1}'), fragment('{"x":1}', "a", "find")], [{"x": 1}]),
        ([fragment('{"x":1}', None, "find"), fragment('{"x":2}', None, "find")], [{"x": 1}, {"x": 2}]),
        ([fragment("", "a", "find"), fragment("", "b", "find")], [{}, {}]),
        (
            [fragment("{", "a", "find"), fragment("{", "b", "list"), fragment('"x":1}', "a"), fragment("}", "b")],
            [{"x": 1}, {}],
        ),
        ([fragment('{"x":1}', "a", "find"), fragment('{"x":', "b", "find")], [{"x": 1}]),
    ],
    ids=[
        *("ids change", "ids change and names repeat", "names repeat", "the index changes", "the call comes again"),
        *("two with no ids", "two with no arguments", "two interleaved at one index", "the last is broken"),
    ],
)
def test_chat_puts_each_fragment_with_its_call(fragments, expected):
    folded, _ = CHAT.fold_stream({"choices": [{"delta": {"tool_calls": [each]}}]} for each in fragments)
    assert [call.arguments for call in CHAT.read(CHAT.reply(folded).items)] == expected


def test_chat_reads_a_finish_reason_of_error_as_the_providers_error():
    choice = {"message": {"content": "Half"}, "finish_reason": "error", "error": {"message": "Upstream closed"}}
    with pytest.raises(InvalidInput, match="Upstream closed"):
        CHAT.reply({"choices": [choice]})


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ([("$['a.b'][0]", "x"), ('$["it\'s"]', "y"), ("$['a.b'][0]", "z")], [{"a.b": ["xz"], "it's": "y"}]),
        ([("$.a[7]", "a gap")], []),
        ([("$.a", "text"), ("$.a.b", "within text")], []),
        ([("a", "no root")], []),
    ],
)
def test_gemini_builds_arguments_from_their_paths_or_else_offers_no_call(pieces, expected):
    call = {"name": "find", "partialArgs": [{"jsonPath": path, "stringValue": text} for path, text in pieces]}
    folded, _ = GEMINI.fold_stream([{"candidates": [{"content": {"parts": [{"functionCall": call}]}}]}])
    assert [call.arguments for call in GEMINI.read(GEMINI.reply(folded).items)] == expected


def test_a_call_that_the_responses_server_answered_itself_is_not_offered():
    call = {"type": "function_call", "call_id": "a", "name": "find", "arguments": "{}"}
    output = {"type": "function_call_output", "call_id": "a", "output": "Found."}
    given = [call, output, output | {"call_id": "none"}, call | {"call_id": "b"}]
    items = RESPONSES.reply({"output": given}).items
    assert items == [call, output, given[3]]
    assert [call.id for call in RESPONSES.inspect(items).calls] == ["b"]
    assert [part.id for part in RESPONSES.read(items) if hasattr(part, "id")] == ["b"]
