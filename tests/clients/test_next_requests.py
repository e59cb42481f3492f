"""The next request carries what the provider needs of the reply before it. The strict provider refuses it otherwise."""

import pytest

from support.agents import calling, exchange, history, profile, talk
from support.provider import Provider, Say, clients, hosted, schema_problems
from support.ways import WAYS_IN_A_TURN, body
from turnstore import Image, InvalidInput, compare

SCREENSHOT = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
TABS = {"type": "browser_state", "tabs": []}


def answer_calls(turn, content="Found.", **flags):
    return [turn.tool_result(call.id, content, **flags) for call in turn.open_calls]


# Anthropic's containers


@pytest.mark.parametrize("way", WAYS_IN_A_TURN)
@pytest.mark.parametrize("say", [calling(from_code=True), Say("Running.", from_code=True, stop="pause_turn")])
def test_code_that_is_still_running_gets_its_container_back(memory, server, way, say):
    server.provider.script(say, "Done.")
    chat = memory.conversation("chat", profile())
    with chat.turn("Go.") as turn:
        WAYS_IN_A_TURN[way](turn, server, memory)
        answer_calls(turn)
        expected = chat.payload().body
        WAYS_IN_A_TURN[way](turn, server, memory)
    first, second = chat.requests()
    assert body(second)["container"] == hosted.CONTAINER and hosted.CONTAINER.encode() in expected
    assert second.outcome == "answered" and compare(first, second).extends
    assert "container" not in body(talk(chat, "Thanks."))


def test_the_container_joins_the_profiles_skills_and_yields_to_an_option(memory):
    skills = {"skills": [{"type": "anthropic", "skill_id": "pdf"}]}
    with memory.conversation("chat", profile(params={"container": skills})).turn("Go.") as turn:
        exchange(turn, calling(from_code=True))
        answer_calls(turn)
        assert body(turn.request())["container"] == {**skills, "id": hosted.CONTAINER}
        assert body(turn.request(container="mine"))["container"] == "mine"
        assert "container" not in body(turn.request(container=None))


def test_a_container_goes_to_no_other_account(memory):
    chat = memory.conversation("chat", profile())
    with chat.turn("Go.") as turn:
        exchange(turn, calling(from_code=True))
        answer_calls(turn)
    assert "container" in body(chat.payload())
    assert "container" not in body(chat.payload(profile=profile(account="other")))


@pytest.mark.parametrize("wire", ["anthropic", "openai-responses"])
@pytest.mark.parametrize("stop", [None, "length"])
def test_code_that_never_finished_does_not_block_later_turns(memory, wire, stop):
    chat = memory.conversation("chat", profile(wire))
    with chat.turn("Go.") as turn:
        first, _ = exchange(turn, calling(from_code=True, thinking="Hm.", stop=stop))
    second = talk(chat, "Never mind.")
    assert compare(first, second).extends and compare(second, talk(chat, "Thanks.")).extends
    assert schema_problems(wire, second.body) == []
    assert memory.replay(second.id).body == second.body


@pytest.mark.parametrize("edit", ["exclude", "redact", "compact"])
def test_the_result_of_a_providers_tool_stays_sendable_when_its_call_is_gone(memory, edit):
    chat = memory.conversation("chat", profile())
    with chat.turn("Go.") as turn:
        _, began = exchange(turn, calling(from_code=True))
        [result] = answer_calls(turn)
        exchange(turn, Say("Done."))
    chat.compact("We began.", result.point) if edit == "compact" else getattr(chat, edit)(began.point)
    assert schema_problems("anthropic", talk(chat, "Thanks.").body) == []


# Anthropic's toolsets


@pytest.mark.parametrize("content", ["Clicked.", [SCREENSHOT, TABS], Image(b"\x89PNG\r\n\x1a\n", "image/png"), None])
def test_a_result_names_its_calls_toolset(memory, content):
    chat = memory.conversation("chat", profile())
    with chat.turn("Go.") as turn:
        exchange(turn, calling(2, toolset="browser"))
        if content:
            answer_calls(turn, content)
    results = history(talk(chat, "And now?"))[2]["content"]
    assert [result["toolset_name"] for result in results] == ["browser", "browser"]
    assert content != [SCREENSHOT, TABS] or results[0]["content"] == content


@pytest.mark.parametrize("target", ["call", "result"])
@pytest.mark.parametrize(
    ("wire", "say"), [("anthropic", {"toolset": "browser"}), ("openai-responses", {"from_code": True})]
)
def test_placeholders_still_pair_as_the_provider_needs(memory, wire, say, target):
    chat = memory.conversation("chat", profile(wire))
    with chat.turn("Go.") as turn:
        _, call = exchange(turn, calling(**say))
        [result] = answer_calls(turn)
        exchange(turn)
    chat.redact({"call": call, "result": result}[target].point)
    talk(chat, "And now?")
    talk(chat, "And elsewhere?", profile=profile("gemini"))


@pytest.mark.parametrize(("toolset", "is_error"), [(None, False), ("browser", True)])
def test_browser_state_that_the_provider_would_refuse_goes_as_text(memory, toolset, is_error):
    with memory.conversation("chat", profile()).turn("Go.") as turn:
        exchange(turn, calling(toolset=toolset))
        [result] = answer_calls(turn, [TABS], is_error=is_error)
        exchange(turn)
    assert "tabs" in result.text


# Anthropic's calls that take several results

WAITING = profile(tools=[*profile().tools, {"type": "wait_20261101", "name": "wait"}])


def progress(call, text, status):
    return {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": call.id, "content": text, "status": status}],
    }


def test_a_call_that_is_still_running_takes_later_results(memory):
    chat = memory.conversation("chat", WAITING)
    with chat.turn("Build it.") as turn:
        [call] = exchange(turn, calling())[1].tool_calls
        turn.append(progress(call, "Started.", "running"))
        exchange(turn, Say("It is under way."))
    chat.append("Any news?")
    talk(chat, progress(call, "Half way.", "running"), Say("Nearly."))
    last = talk(chat, progress(call, "Built.", "completed"), Say("It is built."))
    assert history(last)[-1] == progress(call, "Built.", "completed")
    with pytest.raises(InvalidInput, match="No tool call"):
        chat.append(progress(call, "Again.", "completed"))
    assert b"Built." in talk(chat, "And elsewhere?", profile=profile("openai-chat")).body
    assert b"Built." in talk(chat, "And with no tool to wait with?", profile=profile()).body
    chat.exclude(chat.messages()[1].point)
    assert b"Built." in talk(chat, "And without the call?").body


# Responses


@pytest.mark.parametrize("answered", [True, False])
def test_an_output_names_the_program_that_made_its_call(memory, answered):
    chat = memory.conversation("chat", profile("openai-responses"))
    with chat.turn("Go.") as turn:
        _, reply = exchange(turn, calling(from_code=True))
        if answered:
            answer_calls(turn)
    assert history(talk(chat, "And now?"))[-2]["caller"] == reply.items[-1]["caller"]


def test_azure_is_asked_for_the_reasoning_that_openai_sends_unasked(memory, server):
    server.provider.script(calling(thinking="Hm."), "Done.")
    client = clients.azure_openai(server)
    chat = memory.conversation("chat", profile("openai-responses", params={"include": ["web_search_call.results"]}))
    with chat.turn("Go.") as turn:
        turn.send(client)
        answer_calls(turn)
        turn.send(client)
    last = chat.requests()[-1]
    assert body(last)["include"] == ["web_search_call.results", "reasoning.encrypted_content"]
    assert b'encrypted_content":' in last.body and last.omitted == ()


def test_a_profile_that_names_azure_asks_for_reasoning_with_no_client(memory):
    agent = profile(
        "openai-responses", model="my-deployment", provider="azure", params={"reasoning": {"effort": "low"}}
    )
    assert body(talk(memory.conversation("chat", agent), "Go."))["include"] == ["reasoning.encrypted_content"]


def test_a_model_that_does_not_reason_is_not_asked_for_its_reasoning(memory, server):
    chat = memory.conversation("chat", profile("openai-responses", model="gpt-4.1"))
    with chat.turn("Go.") as turn:
        turn.send(clients.azure_openai(server))
    assert "include" not in body(chat.requests()[0])


# Nova


def test_nova_reads_more_of_its_cache_with_each_turn(memory):
    chat, provider = (
        memory.conversation("chat", profile("bedrock-converse", model="us.amazon.nova-pro-v1:0")),
        Provider(),
    )
    reads = []
    for number in range(4):
        with chat.turn(f"Question {number}.") as turn:
            usages = [exchange(turn, calling(), provider)[1].usage]
            for say in (calling(), Say("Done.")):
                answer_calls(turn)
                usages.append(exchange(turn, say, provider)[1].usage)
        assert [usage.cache_read for usage in usages[1:]] == [usages[0].cache_read + usages[0].cache_write] * 2
        reads.append(usages[0].cache_read)
    assert reads == sorted(set(reads))


def test_a_nova_model_with_no_prompt_cache_gets_no_cache_point(memory):
    chat = memory.conversation("chat", profile("bedrock-converse", model="us.amazon.nova-premier-v1:0"))
    assert b"cachePoint" not in talk(chat, "Go.").body
