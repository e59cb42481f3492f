"""Content on its own wire that the provider would refuse is mended by a stored rendition."""

import json
from dataclasses import replace

import pytest

import turnstore
from support import refused
from support.agents import LOOKUP, exchange, history, profile, talk
from support.provider import WIRES, Say, refusal
from support.provider.schemas import _converse_shape, fields_by_type
from support.wires import PNG, body_of
from turnstore import Image, Tool, compare
from turnstore_projections.wires import (
    anthropic_mending,
    bedrock_converse_mending,
    gemini_mending,
    openai_responses_mending,
    wire_named,
)


@pytest.mark.parametrize("name", refused.CASES)
def test_a_refused_message_is_mended_listed_and_replayed(memory, name):
    case = refused.CASES[name]
    agent = profile(case.wire, **({"model": case.model} if case.model else {}))
    chat = memory.conversation("c", agent)
    added = chat.append("Find it.", *case.messages, "Go on.")
    given = [item for message in added for item in message.items]
    unmended = body_of(wire_named(case.wire), agent.model, given, [LOOKUP], prompt_cache_key=None)
    del unmended["promptCacheKey" if case.wire == "gemini" else "prompt_cache_key"]
    assert refusal(case.wire, unmended, model=agent.model)

    first, second = talk(chat, "Well?"), talk(chat, "Thanks.")
    assert any(case.omitted in omission.what for omission in first.omitted)
    assert {omission.point for omission in first.omitted} <= {message.point for message in added[1:-1]}
    assert compare(first, second).extends
    assert memory.replay(first.id).payload == first.payload
    assert [item for message in chat.messages() for item in message.items][1:][: len(case.messages)] == case.messages


@pytest.mark.parametrize("wire", WIRES)
def test_a_name_that_the_model_made_up_is_offered_as_it_came_and_blocks_nothing(memory, wire):
    with memory.conversation("c", profile(wire)).turn("Find it.") as turn:
        _, reply = exchange(turn, Say(calls=[(refused.MADE_UP, {})], thinking="Hm."))
        assert reply.tool_calls[0].name == refused.MADE_UP
        turn.tool_result(reply.tool_calls[0].id, "No such tool.", is_error=True)
        request, _ = exchange(turn)
    assert b"<|" not in request.body and "reasoning" not in [omission.what for omission in request.omitted]


@pytest.mark.parametrize("wire", ["openai-chat", "openai-responses"])
def test_broken_arguments_go_back_as_an_object_that_holds_the_models_text(memory, wire):
    with memory.conversation("c", profile(wire)).turn("Find it.") as turn:
        _, reply = exchange(turn, Say(calls=[("lookup", "{a: 7}")]))
        turn.tool_result(reply.tool_calls[0].id, "That is not JSON.", is_error=True)
        call = history(exchange(turn)[0])[-2]
    assert json.loads(call.get("tool_calls", [{"function": call}])[0]["function"]["arguments"]) == {"input": "{a: 7}"}


@pytest.mark.parametrize("target", ["anthropic", "bedrock-converse"])
@pytest.mark.parametrize("source", ["anthropic", "gemini"])
def test_an_error_keeps_its_text_and_its_flag_without_its_image(memory, source, target):
    chat = memory.conversation("c", profile(source))
    with chat.turn("Click it.") as turn:
        _, reply = exchange(turn, Say(calls=[("lookup", {})]))
        turn.tool_result(reply.tool_calls[0].id, ["No button.", Image(PNG, "image/png")], is_error=True)
    request = talk(chat, "Why?", profile=profile(target))
    assert b"No button." in request.body and (b'"is_error":true' in request.body or b'"status":"error"' in request.body)
    assert "image in an error result" in [omission.what for omission in request.omitted]


def test_a_reference_goes_only_to_the_profiles_that_have_its_tool(memory):
    full, bare = profile(model="claude-haiku-4-5", tools=[LOOKUP, Tool("gone")]), profile(model="claude-haiku-4-5")
    chat = memory.conversation("c", full)
    chat.append("Find it.", *refused.claude(result={"content": [refused.GONE]}))
    sent = [talk(chat, "Well?", profile=agent) for agent in (full, bare, full, bare)]
    assert [b"tool_reference" in request.body for request in sent] == [True, False, True, False]
    assert compare(sent[0], sent[2]).extends and compare(sent[1], sent[3]).extends


def test_a_tool_that_a_message_defines_can_be_referred_to(memory):
    defined = {"type": "tool_definition", "definition": {"name": "gone", "input_schema": {"type": "object"}}}
    addition = {"role": "system", "content": [{"type": "tool_addition", "tool": defined}]}
    chat = memory.conversation("c", profile())
    chat.append("Find it.", addition, *refused.claude(result={"content": [refused.GONE]}))
    assert talk(chat, "Well?").omitted == ()


def test_a_replys_unknown_field_goes_back_to_its_own_provider_alone(memory):
    chat = memory.conversation("c", profile("openai-chat", model="local"))
    with chat.turn("Hello.") as turn:
        turn.request()
        message = {"role": "assistant", "content": "Hi.", "state": "opaque"}
        turn.record({"choices": [{"message": message, "finish_reason": "stop"}]})
    assert history(chat.payload())[-1] == message
    assert history(chat.payload(profile=replace(chat.profile, model=refused.GROQ)))[-1] == {
        "role": "assistant",
        "content": "Hi.",
    }


def test_a_redaction_destroys_the_mended_copy(memory, tmp_path):
    chat = memory.conversation("c", profile("openai-chat"))
    _, call, _ = chat.append("Find it.", *refused.chat(arguments="{secret", name="look up"))
    request = talk(chat, "Well?")
    chat.redact(call.point)
    with pytest.raises(turnstore.Erased):
        memory.replay(request.id)
    assert b"secret" not in talk(chat, "Again.").body
    memory.export(tmp_path / "bundle")
    assert b"secret" not in (tmp_path / "bundle").read_bytes()


def test_no_field_that_an_sdk_knows_is_taken_for_a_private_one():
    for kind, names in fields_by_type("anthropic").items():
        assert names <= anthropic_mending.BLOCK_FIELDS[kind], kind
    for kind, names in openai_responses_mending.ITEM_FIELDS.items():
        assert fields_by_type("openai-responses")[kind] <= names, kind
    assert fields_by_type("gemini")["part"] <= gemini_mending.PART_FIELDS
    blocks = _converse_shape().members["messages"].member.members["content"].member.members
    assert blocks.keys() <= bedrock_converse_mending.BLOCK_KINDS
    assert blocks["toolUse"].members.keys() <= bedrock_converse_mending.CALL_FIELDS
    assert blocks["toolResult"].members.keys() <= bedrock_converse_mending.RESULT_FIELDS
