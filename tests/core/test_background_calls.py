"""Calls that the Responses API marks "async", which may go unanswered while the conversation goes on."""

import pytest

import turnstore
from support import agents
from support.provider import MODELS, Say, Server, clients

WIRE = "openai-responses"
JOB = {"type": "function_call", "call_id": "job", "name": "lookup", "arguments": "{}", "async": True}
PLAIN = {"type": "function_call", "call_id": "plain", "name": "lookup", "arguments": "{}"}
RESULT = {"type": "function_call_output", "call_id": "job", "output": "export.csv"}


@pytest.fixture
def chat(store):
    return store.conversation("chat", agents.profile(WIRE))


@pytest.fixture
def finished(memory):
    """A job that was started, outlasted a turn, and then gave its result."""
    chat = memory.conversation("chat", agents.profile(WIRE))
    chat.append("Export.", JOB)
    agents.talk(chat, "Ready?")
    chat.append(RESULT)
    return chat


def outputs(request):
    return [item["output"] for item in agents.history(request) if item.get("type") == "function_call_output"]


def test_the_call_gets_no_invented_result_and_its_own_extends_what_was_sent(chat, database):
    with chat.turn("Export.") as turn:
        turn.request()
        assert [call.id for call in turn.record({"status": "completed", "output": [JOB]}).tool_calls] == ["job"]
    waiting = agents.talk(chat, "Ready?")
    with database.open().branch("chat").turn() as turn:
        turn.tool_result("job", "export.csv")
        answered, _ = agents.exchange(turn, Say("Done."))
        with pytest.raises(turnstore.InvalidInput, match="No tool call 'job' is open"):
            turn.tool_result("job", "again")
    assert (outputs(waiting), agents.history(answered)[-1]) == ([], RESULT)
    assert turnstore.compare(waiting, answered).extends and not [entry for entry in chat.ledger() if entry.broke]
    assert database.open().replay(answered.id).body == answered.body and database.open().verify().ok


def test_a_request_waits_for_the_other_calls_alone(chat):
    with chat.turn("Export.", JOB, PLAIN) as turn:
        with pytest.raises(turnstore.InvalidInput, match="still open"):
            turn.request()
        turn.tool_result("plain", "found")
        assert outputs(agents.exchange(turn)[0]) == ["found"]


def test_a_call_that_is_answered_at_once_is_like_any_other(chat):
    chat.append("Export.", JOB, RESULT)
    assert [message.kind for message in chat.messages()] == ["message"] * 3


@pytest.mark.parametrize("wire", turnstore.WIRES)
def test_a_result_that_comes_while_other_calls_are_open_follows_theirs(chat, wire):
    chat.append("Export.", JOB, "And this?", PLAIN, RESULT)
    assert [call.id for call in chat.open_calls] == ["plain"]
    chat.append({**RESULT, "call_id": "plain", "output": "found"})
    assert agents.texts(chat.messages())[-2:] == ["found", "export.csv"]
    assert b"export.csv" in agents.talk(chat, "Well?", profile=agents.profile(wire)).body


@pytest.mark.parametrize("wire", turnstore.WIRES)
@pytest.mark.parametrize("change", ["none", "compact", "exclude", "redact"])
@pytest.mark.parametrize("target", [1, 2, -1], ids=["call", "notice", "result"])
def test_every_provider_accepts_the_history_whatever_becomes_of_the_call(finished, wire, change, target):
    point = finished.messages()[target].point
    if change == "compact":
        finished.compact("A job.", finished.messages()[3].point if target > 0 else point)
    elif change != "none":
        getattr(finished, change)(point)
    body = agents.talk(finished, "Well?", profile=agents.profile(wire)).body
    assert (b"export.csv" in body) == (target > 0 or change == "none")
    assert b"outcome is unknown" not in body


def test_the_result_follows_a_providers_compaction_as_text(finished):
    finished.rewind(finished.messages()[-2].point)
    agents.talk(finished, "Shorter, please.", Say("Done.", compaction="SUMMARY"))
    finished.append(RESULT)
    request = agents.talk(finished, "Well?")
    assert outputs(request) == [] and b"export.csv" in request.body


def test_a_recorded_program_may_leave_a_call_running(memory):
    items = [{"role": "user", "content": "Export."}, JOB]
    with Server() as server, clients.openai(server, http_client=turnstore.recording(memory, "chat")) as client:
        for new in ({"role": "user", "content": "Ready?"}, RESULT, {"role": "user", "content": "Thanks."}):
            response = client.responses.create(model=MODELS[WIRE], input=[*items, new])
            items += [new, *(item.to_dict() for item in response.output)]
    chat = memory.branch("chat")
    assert agents.history(chat.payload()) == items and not [entry for entry in chat.ledger() if entry.broke]
