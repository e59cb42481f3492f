"""The cache markers that a request carries, judged by what the provider then reads from its cache."""

import json
from dataclasses import replace

import pytest

from support.agents import LOOKUP, exchange, history, profile
from support.provider import Provider, Say, compatible
from support.refused import marked
from turnstore import compare

ARN = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a1b2c3"
HOUR = {"type": "ephemeral", "ttl": "1h"}
CLAUDES = {
    "anthropic": profile("anthropic"),
    "bedrock": profile("bedrock-converse"),
    "an inference profile": profile("bedrock-converse", model=ARN, provider="anthropic"),
    "openrouter": profile("openai-chat", model=compatible.MODELS["openrouter"]),
}
every_claude = pytest.mark.parametrize("agent", CLAUDES.values(), ids=CLAUDES)


def ask(branch, provider, input, **options):
    with branch.turn(input) as turn:
        request, reply = exchange(turn, Say("Noted."), provider, **options)
    return request, reply.usage


def markers_in(value):
    return json.dumps(value).count('"cache_control"') + json.dumps(value).count('"cachePoint"')


@pytest.mark.parametrize("system", ["Be brief.", None])
@every_claude
def test_new_conversations_read_the_tools_and_system_prompt_of_the_first(memory, agent, system):
    provider, agent = Provider(), replace(agent, system=system)
    reads = [ask(memory.conversation(None, agent), provider, f"Question {n}.")[1].cache_read for n in range(3)]
    assert reads[0] == 0 < reads[1] == reads[2]


def test_nova_has_its_system_prompt_marked_and_other_makers_nothing(memory):
    for model, count in (("us.amazon.nova-pro-v1:0", 2), ("us.meta.llama4-scout-v1:0", 0), (ARN, 0)):
        request, _ = ask(memory.conversation(None, profile("bedrock-converse", model=model)), Provider(), "Hello.")
        assert markers_in(json.loads(request.body)) == count


@every_claude
def test_our_markers_are_no_part_of_the_profile(memory, agent):
    chat = memory.conversation("c", agent)
    first, _ = ask(chat, Provider(), "Hello.")
    assert markers_in([chat.profile.system, chat.profile.tools]) == 0
    fork = memory.branch(chat.fork().id, chat.profile)
    assert compare(first, ask(fork, Provider(), "Well?")[0]).extends
    if agent.wire != "anthropic":  # there the top-level marker shows as a param
        assert markers_in(json.loads(chat.payload(profile=replace(chat.profile, cache=False)).body)) == 0


def test_a_head_that_the_user_has_marked_is_left_alone(memory):
    tool = {"name": "lookup", "input_schema": LOOKUP.parameters, "cache_control": HOUR}
    request, _ = ask(memory.conversation("c", profile(tools=[tool])), Provider(), "Hello.")
    assert isinstance(json.loads(request.body)["system"], str)


def test_a_deferred_tool_takes_no_marker(memory):
    tools = [LOOKUP, {"name": "later", "input_schema": {}, "defer_loading": True}]
    request, _ = ask(memory.conversation("c", profile(system=None, tools=tools)), Provider(), "Hello.")
    assert [*map(markers_in, json.loads(request.body)["tools"])] == [1, 0]


@pytest.mark.parametrize("cache", [True, False])
@every_claude
def test_of_too_many_markers_the_newest_are_kept_so_reads_keep_growing(database, agent, cache):
    provider, agent, sent = Provider(), replace(agent, cache=cache), []
    chat = database.open().conversation("c", agent)
    for number in range(7):
        request, usage = ask(chat, provider, marked(agent.wire, f"Part {number}, é."))
        assert history(request)[-1] == marked(agent.wire, f"Part {number}, é.")
        assert not sent or (usage.cache_read == sent[-1].usage.total_input and compare(sent[-1], request).extends)
        ask(chat.fork(request.point - 1), Provider(), [])
        sent = chat.requests()
    counts = [markers_in(message) for message in history(request) if message["role"] == "user"]
    assert counts == sorted(counts) and sum(counts) == (3 if cache else 4)
    assert [found.body for found in sent][-1] == request.body
    assert database.open().conversation("c").payload().body == chat.payload().body
    assert not any(row.broke for row in chat.ledger())


@every_claude
def test_a_few_markers_stay_in_place_with_no_second_copy(memory, agent):
    chat = memory.conversation("c", agent)
    for number in range(3):
        ask(chat, Provider(), marked(agent.wire, f"Part {number}."))
    assert "rendition" not in [event.topic for event in chat.events()]


@pytest.mark.parametrize("markers", [0, 2, 5])
@every_claude
def test_the_earlier_end_is_found_beyond_the_lookback(memory, agent, markers):
    chat, provider = memory.conversation("c", agent), Provider()
    for number in range(markers):
        ask(chat, provider, marked(agent.wire, f"Part {number}."))
    _, before = ask(chat, provider, "Plain.")
    chat.append(*(f"Line {number}." for number in range(25)))
    assert ask(chat, provider, "Well?")[1].cache_read == before.total_input


@pytest.mark.parametrize("hours", [(True,), (True, False), (False, True), (False, True, False, True, True, False)])
@every_claude
def test_no_marker_outlasts_one_before_it(memory, agent, hours):
    chat = memory.conversation("c", agent)
    options = {} if agent.wire == "bedrock-converse" else {"cache_control": HOUR}
    ask(chat, Provider(), "Plain.", **options)
    for hour in hours:
        request, _ = ask(chat, Provider(), marked(agent.wire, "Part.", hour))
        assert history(request)[-1] == marked(agent.wire, "Part.", hour)
        ask(chat, Provider(), "Plain.")
        ask(chat, Provider(), "Plain.", **options)


def test_markers_inside_parallel_results_are_kept_in_their_places(memory):
    with memory.conversation("c", profile()).turn("Find them.") as turn:
        calls = exchange(turn, Say(calls=[("lookup", {})] * 6))[1].tool_calls
        for call in calls:
            turn.tool_result(call.id, marked("anthropic", call.id)["content"])
        results = history(exchange(turn)[0])[-1]["content"]
    assert [markers_in(result) for result in results] == [0, 0, 0, 1, 1, 1]
    assert [result["content"][0]["text"] for result in results] == [call.id for call in calls]


def test_claude_on_openrouters_responses_wire_has_its_end_marked(memory):
    chat = memory.conversation("c", profile("openai-responses", model=compatible.MODELS["openrouter"]))
    assert json.loads(ask(chat, Provider(), "Hello.")[0].body)["cache_control"] == {"type": "ephemeral"}
