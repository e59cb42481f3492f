"""What came of a request is written once, by a holder of its turn, and never brings erased text back."""

import pytest

from support.agents import exchange, profile, talk, texts
from support.histories import everything
from support.provider import Provider, Say
from support.recorded import Program, assistant, compact, respond_with, user
from turnstore import Annotated, Conflict, Interrupted, NotFound


def answer(request, text):
    return Provider().respond(request.wire, request.body, say=Say(text))


@pytest.fixture
def chat(store):
    return store.conversation("chat", profile())


def in_flight(chat, text="Hello"):
    turn = chat.turn(text)
    return turn, turn.request()


FIRST_OUTCOMES = {
    "answered": lambda turn, request: turn.record(answer(request, "First")),
    "cut": lambda turn, request: turn.record_decoded(answer(request, "First"), whole=False),
    "failed": lambda turn, request: turn.fail("Overloaded"),
}


@pytest.mark.parametrize("then", ["stays open", "closes", "is rewound"])
@pytest.mark.parametrize("outcome", FIRST_OUTCOMES)
def test_a_second_outcome_is_a_conflict_and_changes_nothing(store, chat, outcome, then):
    turn, request = in_flight(chat)
    FIRST_OUTCOMES[outcome](turn, request)
    if then != "stays open":
        turn.close()
    if then == "is rewound":
        chat.rewind(request.point)
    head, usage = chat.head, store.conversations()[0].usage
    for second in FIRST_OUTCOMES.values():
        with pytest.raises(Conflict, match="outcome already"):
            second(chat.rejoin(turn.token, request), request)
    with pytest.raises(Conflict, match="outcome already"):
        turn.fail("Again", request=request)
    assert (chat.head, store.conversations()[0].usage, store.replay(request.id).outcome) == (head, usage, outcome)


def test_a_late_response_is_logged_once(chat):
    turn, request = in_flight(chat)
    chat.interrupt()
    for error in (Interrupted, Conflict):
        with pytest.raises(error):
            chat.rejoin(turn.token, request).record(answer(request, "Late"))
    assert [event.data["outcome"] for event in chat.events() if event.topic == "outcome"] == ["late"]


def test_a_response_goes_to_the_request_that_is_named_and_not_to_the_latest(chat):
    turn, first = in_flight(chat)
    second = turn.request()
    with pytest.raises(Conflict, match="moved on"):
        chat.rejoin(turn.token, first).record(answer(first, "To the first"))
    turn.record(answer(second, "To the second"))
    assert [request.outcome for request in chat.requests()] == ["late", "answered"]
    assert texts(chat.messages()) == ["Hello", "To the second"]


def test_only_a_holder_of_its_turn_may_answer_a_request(chat):
    turn, request = in_flight(chat)
    with chat.turn("Next", interrupt=True) as successor:
        for token in ("nonsense", successor.token):
            with pytest.raises(Interrupted, match="never held"):
                chat.rejoin(token, request)
        with pytest.raises(Interrupted, match="never held"):
            successor.fail("Not mine", request=request)
    assert chat.requests()[0].outcome == "unknown"
    chat.rejoin(turn.token, request).fail("Mine")
    assert chat.requests()[0].error == "Mine"


def test_a_request_of_another_branch_conversation_or_tenant_is_not_found(store, chat):
    turn, request = in_flight(chat)
    others = [store.conversation("other", profile()), store.tenant("other").conversation("chat", profile())]
    for other in others:
        own, twin = in_flight(other)
        assert twin.point == request.point
        with pytest.raises(NotFound):
            other.rejoin(own.token, request)
        with pytest.raises(NotFound):
            own.record_decoded(answer(request, "Astray"), True, request)
        assert other.requests()[0].outcome == "unknown"
    with pytest.raises(NotFound):
        chat.fork().rejoin(turn.token, request)


@pytest.mark.parametrize("on_fork", [False, True])
@pytest.mark.parametrize("outcome", ["failed", "cut", "late"])
def test_a_request_in_flight_during_a_redaction_keeps_no_text(database, store, chat, outcome, on_fork):
    [card] = chat.append("My card is 4111-1111")
    branch = chat.fork() if on_fork else chat
    turn, request = in_flight(branch)
    database.open().branch("chat").redact(card.point)
    quoting = answer(request, "You said 4111-1111")
    if outcome == "failed":
        turn.fail("Bad input: 4111-1111", {"input": "4111-1111"})
    elif outcome == "cut":
        turn.record_decoded(quoting, whole=False)
    else:
        branch.interrupt()
        with pytest.raises(Interrupted):
            turn.record(quoting)
    turn.close()
    [stored] = branch.requests()
    assert (stored.outcome, stored.error, stored.response, stored.reply) == (outcome, None, None, None)
    assert (stored.usage is None) == (outcome == "failed")
    assert b"4111-1111" not in everything(store)
    talk(branch, "Go on")
    assert store.verify().ok


@pytest.mark.parametrize("outcome", ["failed", "cut", "late"])
def test_nor_does_a_recorded_one(store, outcome):
    program = Program(store, "chat")
    history = [user("My card is 4111-1111")]
    program.post({"messages": history})
    events = Provider().stream_events(
        "anthropic", program.sent[0][:-1] + b',"model":"m","max_tokens":9}', say=Say("4111-1111")
    )

    def respond(body):
        chat = store.conversation("chat")
        chat.redact(chat.messages()[0].point)
        if outcome == "cut":
            return 200, b"".join(b"data: %s\n\n" % compact(event) for event in events[:-2])
        return 400 if outcome == "failed" else 200, compact(respond_with("You said 4111-1111"))

    program._response = respond
    program._post({"messages": [*history, assistant("Reply 1."), user("More")]})
    assert store.conversation("chat").requests()[-1].outcome == outcome
    assert b"4111-1111" not in everything(store)


def test_an_aside_does_not_reopen_a_turn_that_is_done(chat):
    with chat.turn("Hello") as turn:
        exchange(turn)
        turn.append(Annotated("A note to self", aside=True))
        assert turn.done
