import pytest

from support.provider import MODELS, Provider, Say
from support.wires import body_of
from turnstore_projections.errors import InvalidInput
from turnstore_projections.wires import WIRES, wire_named
from turnstore_projections.wires.neutral import Text, Tool, Usage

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


@pytest.mark.parametrize(
    ("wire", "response", "written"),
    [
        (
            ANTHROPIC,
            {
                "content": [],
                "usage": {
                    "input_tokens": 1,
                    "cache_read_input_tokens": 20,
                    "cache_creation_input_tokens": 300,
                    "output_tokens": 4,
                },
            },
            300,
        ),
        (
            CHAT,
            {
                "choices": [{"message": {}}],
                "usage": {
                    "prompt_tokens": 321,
                    "completion_tokens": 4,
                    "prompt_tokens_details": {"cached_tokens": 20, "cache_write_tokens": 300},
                },
            },
            300,
        ),
        (
            RESPONSES,
            {
                "output": [],
                "usage": {"input_tokens": 21, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 20}},
            },
            0,
        ),
        (
            BEDROCK,
            {
                "output": {"message": {"content": []}},
                "usage": {"inputTokens": 1, "cacheReadInputTokens": 20, "outputTokens": 4},
            },
            0,
        ),
        (
            GEMINI,
            {
                "usage_metadata": {
                    "prompt_token_count": 21,
                    "cached_content_token_count": 20,
                    "candidates_token_count": 1,
                    "thoughts_token_count": 3,
                }
            },
            0,
        ),
    ],
)
def test_usage_has_one_shape(wire, response, written):
    assert wire.reply(response).usage == Usage(1, 20, written, 4)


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
