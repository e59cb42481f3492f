"""The rules of a turn. `chat` and `elsewhere` are one branch in two stores, which share only the database."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from support.agents import calling, exchange, profile, talk, texts
from support.provider import Provider, Say, refusal
from turnstore import BranchBusy, Conflict, Interrupted, InvalidInput, compare

LEASE = 0.5


@pytest.fixture
def chat(database):
    return database.open(wait=0).conversation("chat", profile())


@pytest.fixture
def elsewhere(database, chat):
    return database.open(wait=0).branch("chat")


@pytest.fixture
def brief(database, chat):
    """The branch, for a holder with a short lease."""
    return database.open(lease=LEASE).branch("chat")


def race(*moves):
    """What each move returns or raises, when all start at once."""
    together = Barrier(len(moves))

    def run(move):
        together.wait(10)
        return move()

    with ThreadPoolExecutor(len(moves)) as threads:
        return [future.exception() or future.result() for future in [threads.submit(run, move) for move in moves]]


def answer_to(request, text):
    return Provider().respond(request.wire, request.body, say=Say(text))


def endings(branch):
    return [event.data["status"] for event in branch.events() if event.topic == "left"]


# One at a time


def test_a_second_turn_is_refused_and_writes_nothing(chat, elsewhere):
    with chat.turn("First") as turn:
        head = chat.head
        for branch in (chat, elsewhere):
            for write in (branch.turn, branch.append):
                with pytest.raises(BranchBusy):
                    write("Second")
            with pytest.raises(BranchBusy):
                branch.rewind(2)
        assert (chat.head, elsewhere.status) == (head, "running")
        exchange(turn)
    assert elsewhere.status == "idle"
    talk(elsewhere, "Second")


def test_of_turns_that_start_together_one_gets_the_branch(database, chat):
    results = race(*[database.open(wait=0).branch("chat").turn for _ in range(5)])
    assert sorted(type(result).__name__ for result in results) == ["BranchBusy"] * 4 + ["Turn"]


def test_turns_that_wait_are_never_interleaved(database, chat):
    handles = [database.open(wait=30).branch("chat") for _ in range(2)] * 2
    race(*[lambda b=b, n=n: [talk(b, f"{n}.{i}") for i in range(5)] for n, b in enumerate(handles)])
    said = texts(chat.messages())
    assert sorted(said[::2]) == [f"{n}.{i}" for n in range(4) for i in range(5)]
    assert said[1::2] == [f"About {question}" for question in said[::2]]


def test_a_live_holder_keeps_the_branch_past_its_lease(database, brief):
    with brief.turn("Slow") as turn:
        with pytest.raises(BranchBusy):
            database.open(wait=2 * LEASE).branch("chat").turn("Second")
        exchange(turn)


def test_a_holder_is_judged_by_its_own_lease(database, chat):
    with chat.turn("Slow"), pytest.raises(BranchBusy):
        database.open(lease=0.01, wait=0.1).branch("chat").turn("Second")


def test_a_dropped_holder_loses_the_branch_and_its_calls_are_closed(database, brief):
    exchange(brief.turn("Look it up"), calling(2))
    chat = database.open(wait=10).branch("chat")
    assert talk(chat, "Well?").body.count(b"outcome is unknown") == 2
    assert endings(chat) == ["abandoned", "closed"]


def test_a_holder_that_wakes_after_a_take_over_cannot_write(database, brief):
    turn = brief.turn("Look it up")
    call = exchange(turn, calling())[1].tool_calls[0]
    brief._context.leases.renewal.detach(turn)  # as if its process were paused
    with database.open(wait=10).branch("chat").turn("Well?") as successor:
        head = brief.head
        writes = [turn.request, turn.suspend, lambda: turn.tool_result(call.id, "x"), lambda: turn.append("x")]
        for write in [*writes, lambda: turn.compact("x")]:
            with pytest.raises(Interrupted):
                write()
        turn.close()
        assert (brief.head, successor.interrupted) == (head, False)


def test_a_clock_that_was_set_back_does_not_keep_a_dead_holder_in_place(database, chat, elsewhere):
    chat.turn("First").detach()
    database.sql("UPDATE {branches} SET beat = beat + 3600")
    talk(elsewhere, "Second")
    assert endings(chat) == ["abandoned", "closed"]


# Stopping


def test_interrupt_ends_the_turn_from_anywhere(chat, elsewhere):
    assert not elsewhere.interrupt()
    with chat.turn("Look it up") as turn:
        call = exchange(turn, calling())[1].tool_calls[0]
        assert not turn.interrupted
        assert elsewhere.interrupt()
        assert turn.interrupted
        with pytest.raises(Interrupted):
            turn.tool_result(call.id, "Found")
    assert endings(chat) == ["interrupted"]
    assert b"outcome is unknown" in talk(chat, "Never mind").body


def test_a_turn_stopped_before_its_first_request_makes_no_request(chat, elsewhere):
    with chat.turn("Hello") as turn:
        elsewhere.interrupt()
        with pytest.raises(Interrupted):
            turn.request()
    assert texts(chat.messages()) == ["Hello"]


def test_only_the_text_of_a_late_response_enters_the_history(chat, elsewhere):
    with chat.turn("Hello") as turn:
        request = turn.request()
        elsewhere.interrupt()
        with pytest.raises(Interrupted):
            turn.record(Provider().respond("anthropic", request.body, say=calling(text="Let me look", thinking="Hm.")))
    last = elsewhere.messages()[-1]
    assert (last.kind, last.text, list(last.tool_calls)) == ("partial", "Let me look", [])
    assert elsewhere.requests()[0].outcome == "late"
    talk(elsewhere, "Go on")


def test_a_late_response_is_only_logged_once_another_turn_has_begun(chat, elsewhere):
    with chat.turn("First") as turn:
        request = turn.request()
        with elsewhere.turn("Second", interrupt=True) as successor:
            with pytest.raises(Interrupted):
                turn.record(answer_to(request, "Too late"))
            exchange(successor, Say("In time"))
    assert texts(chat.messages()) == ["First", "Second", "In time"]
    assert chat.requests()[0].outcome == "late"


def test_a_late_response_does_not_cost_the_next_turn_its_own(chat, elsewhere):
    with chat.turn("First") as turn:
        late = turn.request()
        with elsewhere.turn("Second", interrupt=True) as successor:
            request = successor.request()
            with pytest.raises(Interrupted):
                turn.record(answer_to(late, "Too late"))
            successor.record(answer_to(request, "In time"))
    assert texts(chat.messages()) == ["First", "Second", "In time"]


# Suspending and rejoining


def test_a_suspended_turn_keeps_its_calls_open_and_never_lapses(database, chat, elsewhere):
    with chat.turn("Refund me") as turn:
        request, reply = exchange(turn, calling())
        turn.suspend()
    database.sql("UPDATE {branches} SET beat = 0")
    for branch in (chat, elsewhere):
        with pytest.raises(BranchBusy, match="suspended"):
            branch.turn("Another")
    with elsewhere.resume() as resumed:
        assert (resumed.id, resumed.open_calls) == (turn.id, list(reply.tool_calls))
        with pytest.raises(BranchBusy):
            chat.turn("Another")
        resumed.tool_result(reply.tool_calls[0].id, "Approved")
        assert compare(request, exchange(resumed)[0]).extends


def test_one_resume_wins(database, chat):
    with chat.turn("Refund me") as turn:
        exchange(turn, calling())
        turn.suspend()
    results = race(*[database.open().branch("chat").resume for _ in range(5)])
    assert sorted(type(result).__name__ for result in results) == ["Conflict"] * 4 + ["Turn"]


def test_interrupt_ends_a_suspended_turn(chat, elsewhere):
    with chat.turn("Refund me") as turn:
        exchange(turn, calling())
        turn.suspend()
    assert elsewhere.interrupt()
    with pytest.raises(Conflict):
        chat.resume()
    talk(chat, "Never mind")


def test_a_token_carries_a_turn_from_store_to_store(chat, elsewhere):
    turn = chat.turn("Hello")
    request = turn.request()
    turn.detach()
    with pytest.raises(Interrupted):
        elsewhere.rejoin("another token")
    with elsewhere.rejoin(turn.token) as rejoined:
        rejoined.record(answer_to(request, "Hi"))
    with pytest.raises(Interrupted):
        chat.rejoin(turn.token)
    assert (texts(chat.messages()), endings(chat)) == (["Hello", "Hi"], ["closed"])


def test_rejoining_renews_the_lease(database, chat, elsewhere):
    turn = chat.turn("Hello")
    turn.detach()
    database.sql("UPDATE {branches} SET beat = 0")
    with chat.rejoin(turn.token), pytest.raises(BranchBusy):
        elsewhere.turn("Second")


# Failures and keys


def test_a_failed_turn_keeps_its_input_and_the_next_continues_from_it(chat, elsewhere):
    with pytest.raises(TimeoutError), chat.turn("Hello") as turn:
        failed = turn.request()
        raise TimeoutError
    with elsewhere.turn() as turn:
        assert exchange(turn, Say("Hi"))[0].body == failed.body
    assert (texts(chat.messages()), endings(chat)) == (["Hello", "Hi"], ["failed", "closed"])


def test_an_exception_in_a_tool_closes_only_the_calls_that_are_open(chat):
    with pytest.raises(OSError), chat.turn("Look up two") as turn:
        turn.tool_result(exchange(turn, calling(2))[1].tool_calls[1].id, "Found")
        raise OSError
    body = chat.payload().body
    assert (body.count(b"outcome is unknown"), body.count(b"Found"), refusal("anthropic", body)) == (1, 1, None)


def test_the_key_of_a_finished_turn_gives_its_reply_and_writes_nothing(chat, elsewhere):
    talk(chat, "Hello", Say("Hi"), key="k")
    with chat.turn("Later"):
        head = chat.head
        with elsewhere.turn("Hello", key="k") as turn:
            assert (turn.done, turn.reply.text, turn.send(None).text) == (True, "Hi", "Hi")
        assert (chat.head, chat.status) == (head, "running")


def test_the_key_of_an_unfinished_turn_resumes_it(chat, elsewhere):
    with pytest.raises(OSError), chat.turn("Look it up", key="k") as first:
        exchange(first, calling())
        raise OSError
    with elsewhere.turn("Look it up", key="k") as turn:
        assert (turn.id, turn.done) == (first.id, False)
        exchange(turn, Say("Done"))
    assert texts(chat.messages()).count("Look it up") == 1
    assert chat.turn("Look it up", key="k").reply.text == "Done"


def test_the_key_of_a_dead_holder_resumes_its_turn(database, brief):
    brief.turn("Hello", key="k").request()
    talk(database.open(wait=10).branch("chat"), "Hello", Say("Hi"), key="k")
    assert texts(brief.messages()) == ["Hello", "Hi"]


def test_a_key_with_other_content_is_a_conflict(chat, elsewhere):
    talk(chat, "Hello", key="turn")
    chat.append("A note", key="note")
    for write, key in [(elsewhere.turn, "turn"), (elsewhere.append, "note"), (elsewhere.append, "turn")]:
        with pytest.raises(Conflict):
            write("Other words", key=key)


def test_retries_that_race_make_one_model_call(database, chat):
    provider = Provider()

    def ask(branch):
        with branch.turn("Hello", key="k") as turn:
            return (turn.reply if turn.done else exchange(turn, provider=provider)[1]).text

    assert race(*[lambda: ask(database.open(wait=30).branch("chat"))] * 4) == ["Reply 1."] * 4
    assert len(provider.received) == 1


def test_appends_that_race_under_one_key_are_stored_once(database, chat):
    results = race(*[lambda: database.open().branch("chat").append("Hello", key="k")[0].point] * 4)
    assert results == [message.point for message in chat.messages()] * 4


def test_of_appends_that_expect_one_head_one_wins(database, chat):
    head = chat.head
    results = race(*[lambda: database.open().branch("chat").append("Hello", expect=head)] * 4)
    assert sorted(type(result).__name__ for result in results) == ["Conflict"] * 3 + ["list"]
    assert texts(chat.messages()) == ["Hello"]


# Beside a live turn


def test_results_from_threads_render_in_call_order(chat, elsewhere):
    with chat.turn("Look up eight") as turn:
        calls = exchange(turn, calling(8))[1].tool_calls
        turn.tool_result(calls[-1].id, "Result 7.")
        race(*[lambda n=n: turn.tool_result(calls[n].id, f"Result {n}.") for n in range(7)])
        body = exchange(turn)[0].body
    places = [body.index(b"Result %d." % n) for n in range(8)]
    assert places == sorted(places)
    assert elsewhere.requests()[-1].body == body


def test_of_threads_that_answer_one_call_one_wins(chat):
    with chat.turn("Look it up") as turn:
        call = exchange(turn, calling())[1].tool_calls[0]
        results = race(*[lambda: turn.tool_result(call.id, "Found")] * 4)
        assert sum(isinstance(result, InvalidInput) for result in results) == 3
        assert exchange(turn)[0].body.count(b"Found") == 1


def test_a_fork_in_mid_tool_is_free_and_the_parent_still_gets_its_result(chat, elsewhere):
    with chat.turn("Look it up") as turn:
        call = exchange(turn, calling())[1].tool_calls[0]
        side = elsewhere.fork(boundary="Aside.")
        turn.tool_result(call.id, "Found")
        assert b"Found" not in talk(side, "Why?").body
        assert b"Found" in exchange(turn)[0].body


def test_a_compaction_during_a_model_call_keeps_the_turn_and_reaches_its_next_request(chat, elsewhere):
    talk(chat, "Old news")
    through = chat.head
    with chat.turn("Look it up") as turn:
        request = turn.request()
        elsewhere.compact("A summary.", through=through)
        reply = turn.record(Provider().respond("anthropic", request.body, say=calling()))
        turn.tool_result(reply.tool_calls[0].id, "Found")
        body = exchange(turn)[0].body
    assert [words in body for words in (b"Old news", b"A summary.", b"Look it up")] == [False, True, True]


def test_a_compaction_through_the_head_of_a_live_turn_leaves_it_sendable(chat, elsewhere):
    with chat.turn("Look up two") as turn:
        first, second = exchange(turn, calling(2))[1].tool_calls
        turn.tool_result(first.id, "Found one")
        elsewhere.compact("A summary.")
        turn.tool_result(second.id, "Found two")
        assert exchange(turn)[0].body.count(b"Found") == 2


def test_a_write_sees_an_erasure_that_did_not_move_its_own_branch(database, chat):
    side = chat.fork(id="side")
    [card] = side.append("My card is 4111")
    [before] = chat.append("Hello")
    head, epoch = chat.head, chat._context.log.tip(chat._ref).epoch
    database.open().branch("side").redact(card.point)
    assert chat.head == head
    chat.append("More")
    assert chat._context.journal.cache.slot(chat._ref).loaded.epoch == epoch + 1
    assert chat.messages()[0] == before
