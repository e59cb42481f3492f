"""One wire is many providers, and each gets the request that it accepts."""

import json
from dataclasses import replace

import pytest

from support import refused
from support.agents import LOOKUP, calling, exchange, history, profile, talk
from support.provider import MODELS, WIRES, Say, compatible, refusal
from turnstore import InvalidInput, PrefixBroken, Profile, compare
from turnstore_projections.wires.providers import PROVIDERS, provider_for

OPENAI_WIRES = ("openai-chat", "openai-responses")


def body(request):
    return json.loads(request.body)


@pytest.mark.parametrize("declared", [True, False], ids=["declared", "by the model's name"])
@pytest.mark.parametrize("host", compatible.MODELS)
def test_each_provider_takes_over_a_tool_loop_and_hands_it_back(memory, host, declared):
    agent = profile("openai-chat", model=compatible.MODELS[host], provider=host if declared else None)
    for first in (profile("anthropic"), profile("openai-chat")):
        chat = memory.conversation(None, first)
        with chat.turn("Find them.") as turn:
            for call in exchange(turn, calling(2, thinking="Hm."))[1].tool_calls:
                turn.tool_result(call.id, "Found.")
        with chat.turn(profile=agent) as turn:
            earlier, reply = exchange(turn, calling(thinking="So."))
            turn.tool_result(reply.tool_calls[0].id, "Found.")
        later = talk(chat, "Never mind.", profile=agent)
        assert compare(earlier, later).extends
        assert all(omission.point < reply.point for omission in later.omitted)  # its own reply goes back whole
        talk(chat, "Thanks.")


@pytest.mark.parametrize(
    ("model", "provider", "name", "keyed"),
    [
        ("gpt-5.5", None, "openai", True),
        ("o3-mini", None, "openai", True),
        ("ft:gpt-4.1:acme::a1", None, "openai", True),
        ("gpt-oss-120b", None, "unknown", False),
        ("openai/gpt-oss-120b", None, "unknown", False),
        ("openai/gpt-5-mini", None, "openrouter", True),
        ("deepseek-r1-distill-llama-70b", None, "unknown", False),
        ("mistral-small-latest", None, "mistral", True),
        ("Mistral-Large-3", None, "unknown", False),
        ("gemini-3.6-flash", None, "google", False),
        ("gpt-5.5", "azure", "azure", True),
        ("Kimi-K2.5", "azure", "azure", False),
        ("gpt-5.5", "unknown", "unknown", False),
        ("prod-chat", "openai", "openai", True),
    ],
)
def test_the_cache_key_goes_only_where_it_is_known_to_be_taken(memory, model, provider, name, keyed):
    chat = memory.conversation("c", profile("openai-chat", model=model, provider=provider))
    assert provider_for("openai-chat", model, provider or "").name == name
    assert ("prompt_cache_key" in body(chat.payload())) == keyed


@pytest.mark.parametrize("wire", OPENAI_WIRES)
def test_an_unknown_server_gets_the_plain_standard_and_any_key_of_the_users_own(memory, wire):
    agent = Profile(wire=wire, model="local")
    assert body(memory.conversation(None, agent).payload()).keys() <= {"model", "messages", "input"}
    keyed = replace(agent, params={"prompt_cache_key": "mine"})
    assert body(memory.conversation(None, keyed).payload())["prompt_cache_key"] == "mine"


@pytest.mark.parametrize("wire", OPENAI_WIRES)
def test_the_developer_role_goes_only_to_those_that_have_it(memory, wire):
    for model, role in (("gpt-5.5", "developer"), (refused.DEEPSEEK, "system")):
        chat = memory.conversation(None, profile(wire, model=model))
        chat.append("Hello.", {"role": "developer", "content": "Obey."})
        assert history(talk(chat, "Well?"))[-2]["role"] == role


def test_deepseeks_empty_reasoning_goes_to_no_other_provider(memory):
    chat = memory.conversation("c", profile("openai-chat", model=refused.DEEPSEEK))
    with chat.turn("Find it.") as turn:
        assert exchange(turn, calling())[1].data["reasoning_content"] == ""
    assert b"reasoning_content" not in talk(chat, "Well?", profile=profile("openai-chat", model=refused.GROQ)).body


def test_the_test_provider_knows_every_compatible_row():
    assert {*compatible.MODELS, "openai", "unknown"} == {
        n for n, row in PROVIDERS.items() if "openai-chat" in row.wires
    }


def test_the_provider_is_stored_with_the_profile_and_survives_options(database):
    agent = profile("openai-chat", model="prod-chat", provider="mistral")
    database.open().conversation("c", agent).append("Find it.", *refused.chat())
    chat = database.open().conversation("c")
    assert chat.profile.provider == "mistral"
    with chat.turn() as turn:
        assert len(history(turn.request(tool_choice="none"))[-1]["tool_call_id"]) == 9


def test_another_provider_gets_no_reasoning_and_is_no_silent_change_to_a_fork(memory):
    agent = profile("openai-responses")
    chat = memory.conversation("c", agent)
    talk(chat, "Hello.", Say("Hi.", thinking="Hm."))
    assert chat.payload(profile=replace(agent, provider="openai")) == chat.payload()
    azure = replace(agent, provider="azure")
    assert [omission.what for omission in chat.payload(profile=azure).omitted] == ["reasoning"]
    with pytest.raises(PrefixBroken, match="provider"):
        talk(chat.fork(), "Well?", profile=azure)


@pytest.mark.parametrize(("wire", "provider"), [("openai-chat", "grok"), ("anthropic", "groq"), ("gemini", 7)])
def test_a_provider_that_the_wire_lacks_is_refused(wire, provider):
    with pytest.raises(InvalidInput, match="provider"):
        profile(wire, provider=provider)


@pytest.mark.parametrize(
    ("wire", "name", "value"),
    [
        *((wire, name, "id_1") for wire in OPENAI_WIRES for name in ("previous_response_id", "conversation")),
        ("anthropic", "thread", {"type": "continue", "previous_message_id": "msg_1"}),
    ],
)
def test_a_history_on_the_server_is_refused_as_an_option_or_a_param(memory, wire, name, value):
    for params, options in (({}, {name: value}), ({name: value}, {})):
        chat = memory.conversation(None, profile(wire, params=params))
        with chat.turn("Hello.") as turn:
            with pytest.raises(InvalidInput, match=name):
                turn.request(**options)
            assert chat.requests() == []
            exchange(turn, **{name: None})


def test_a_tools_argument_may_be_named_conversation(memory):
    tool = replace(LOOKUP, parameters={"type": "object", "properties": {"conversation": {"type": "string"}}})
    assert talk(memory.conversation("c", profile("openai-responses", tools=[tool])), "Hello.").body


@pytest.mark.parametrize("source", WIRES)
def test_a_branchs_profile_can_be_moved_to_any_wire(memory, source):
    chat = memory.conversation("c", profile(source))
    chat.append("Hello.")
    for target in WIRES:
        moved = chat.payload(profile=replace(chat.profile, wire=target, model=MODELS[target]))
        assert moved == chat.payload(profile=profile(target))
        assert refusal(target, moved.body, model=moved.model) is None


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"tools": [{"type": "web_search_20250305", "name": "web_search"}]}, "tools"),
        ({"tools": [{"name": "f", "input_schema": {}, "defer_loading": True}]}, "tools"),
        ({"params": {"thinking": {"type": "adaptive"}}}, "params"),
        ({"system": [{"type": "image", "source": {}}]}, "system"),
    ],
)
def test_what_only_the_old_wire_takes_is_refused_until_it_is_replaced_too(fields, named):
    agent = profile("anthropic", **fields)
    with pytest.raises(InvalidInput, match=f"{named}="):
        replace(agent, wire="openai-chat", model="gpt-5.5")
    assert replace(agent, wire="openai-chat", **{named: None}).wire == "openai-chat"


def test_a_param_that_both_wires_take_moves_with_the_profile():
    assert replace(profile(params={"temperature": 0}), wire="openai-chat").params == {"temperature": 0}
