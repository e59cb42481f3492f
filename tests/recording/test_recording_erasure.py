"""Redaction of what was recorded, alone and beside a framework that appends the messages itself."""

import json

import pytest

import turnstore
from support.agents import profile, texts
from support.provider import Say
from support.recorded import Program, assistant, copies, marked, respond_with, user


@pytest.mark.parametrize("index", [0, 1])
def test_redacting_a_message_leaves_no_spelling_of_it(store, index):
    program, secret = Program(store, "chat"), ("the-users-secret", "the-models-secret")[index]
    history = [user("Keep the-users-secret safe, if you would"), assistant("I will keep the-models-secret safe")]
    program.post({"messages": [marked(history[0])]}, respond_with(history[1]["content"]))
    program.post({"messages": [*history, user("More")]})
    edited = [{**message, "content": message["content"] + " (edited)"} for message in history]
    program.post(json.dumps({"messages": [*edited, user("More"), assistant("Reply 2."), user("Last")]}).encode())
    chat = store.conversation("chat")
    chat.redact(chat.transcript()[index].point)
    assert copies(store, secret) == 0
    with pytest.raises(turnstore.Erased):
        store.replay(chat.requests()[-1].id)
    program.post({"messages": [user("More"), assistant("Reply 2."), user("Last"), assistant("Reply 3."), user("On")]})
    assert store.replay(chat.requests()[-1].id).body == program.sent[-1]
    assert (len(chat.ledger()), store.verify().ok) == (4, True)


@pytest.mark.parametrize("appends_first", [True, False])
@pytest.mark.parametrize("index", [0, 1])
def test_beside_a_backend_each_message_shows_once_and_redaction_reaches_the_copies(store, appends_first, index):
    chat = store.conversation("chat", profile("openai-chat"))
    program, history = Program(chat, messages=False), []
    for text in ("the-users-secret", "more"):
        with chat.turn(*[text] * appends_first) as turn:
            history.append(user([{"type": "text", "text": f"<context>none</context> {text}"}]))
            history.append(program.ask(history, Say(f"the-models-{text[-6:]}, at length")))
            turn.append(*[text] * (not appends_first), assistant(history[-1]["content"][0]["text"]))
    assert texts(chat.transcript())[::2] == texts(chat.messages())[::2] == ["the-users-secret", "more"]
    assert [request.body for request in chat.requests()] == program.sent
    assert [entry.extends for entry in chat.ledger()] == [None, chat.requests()[0].id]
    assert (len(store.search("more")), chat.profile.wire) == (2, "openai-chat")
    chat.redact(chat.transcript()[index].point)
    assert copies(store, ("the-users-secret", "the-models-secret")[index]) == 0
    assert store.verify().ok


LONG = "hush-hush: " + "a long story. " * 30


@pytest.mark.parametrize(
    ("stored", "sent"),
    [
        ("hush 47", "The user says: hush 47."),
        (LONG, f"{LONG[:150]} [the rest was cut]"),
        ('hush "é"\nsecond line', json.dumps({"from": "user", "text": 'hush "é"\nsecond line'})),
        ('{"b":"hush","a":1}', '{"result": {"a": 1, "b": "hush"}}'),
        ("hush <b> &amp; co", "Sum up: <message>hush &lt;b&gt; &amp;amp; co</message>"),
        ('hush "é" 😀\nC:\\new', "Sum up: " + json.dumps([{"text": 'hush "é" 😀\nC:\\new'}])),
        ('hush "it\'s"\n\xa0so', "Sum up: " + repr(['hush "it\'s"\n\xa0so'])),
        (LONG, f"Sum up: <message>{LONG[:150]}</message> and be brief."),
        (LONG[11:] + "hush", f"Sum up: <message>{LONG[-150:]}hush</message> and be brief."),
    ],
)
def test_a_copy_is_found_however_a_framework_dressed_it_and_other_requests_survive(memory, stored, sent):
    chat = memory.conversation("chat", profile())
    program = Program(chat, messages=False)
    program.post({"messages": [user("An earlier matter")]})
    program.post({"messages": [user("An earlier matter"), user(sent)]})
    chat.redact(chat.append(stored)[0].point)
    assert copies(memory, "hush") == 0
    assert [request.erased for request in chat.requests()] == [False, True]


def test_a_call_that_is_quoted_for_a_summary_is_a_copy(memory):
    chat = memory.conversation("chat", profile())
    call = {"type": "tool_use", "id": "call_1", "name": "lookup", "input": {"z": "hush é", "a": 1}}
    message = chat.append("Hello", {"role": "assistant", "content": [call]})[1]
    Program(chat, messages=False).post({"messages": [user('Sum up: <call name="lookup">{"z":"hush é","a":1}</call>')]})
    chat.redact(message.point)
    assert copies(memory, "hush") == 0


def test_a_reply_that_is_all_reasoning_goes_with_its_copy(memory):
    chat = memory.conversation("chat", profile())
    reply = Program(chat, messages=False).ask([user("Hello")], Say("", thinking="hush", stop="length"))
    chat.redact(chat.append("Hello", reply)[1].point)
    assert copies(memory, "hush") == 0
    assert not chat.requests()[0].erased


def test_a_reply_that_no_backend_stored_can_be_redacted_through_its_request(memory):
    chat = memory.conversation("chat", profile())
    Program(chat, messages=False).ask([user("Hello")], Say("hush"))
    chat.redact(chat.requests()[0].reply.point)
    assert copies(memory, "hush") == 0


def test_boilerplate_that_other_messages_share_does_not_make_a_copy(memory):
    chat = memory.conversation("chat", profile())
    secret, other = (f"{text}. " + "Sent from my phone. " * 10 for text in ("hush", "An earlier matter"))
    Program(chat, messages=False).post({"messages": [user(f"The user says: {other}")]})
    chat.redact(chat.append(secret, other)[0].point)
    assert not chat.requests()[0].erased
