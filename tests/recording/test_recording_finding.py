"""A request that names no conversation finds its own, from its session or from the history that it continues."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import turnstore
from support.agents import profile, texts
from support.provider import MODELS, Provider, Say, clients
from support.recorded import Program, assistant, marked, user

LONG = "I am sorry, but that is not something that I can help with. Is there anything else that you need today?"


class Person:
    """Keeps a history of its own, and sends it with its own headers."""

    def __init__(self, store, key="key-1", shape=list, **settings):
        self.history, self.shape = [], shape
        self.program = Program(store, headers={"x-api-key": key, **settings.pop("headers", {})}, **settings)

    def say(self, text, reply="Hello!", **fields):
        self.history.append(user(text))
        self.history.append(self.program.ask(self.shape(self.history), Say(reply), **fields))
        return self


def questions(store):
    """What users said on each branch of each conversation."""
    trees = (store.conversation(listing.id).tree() for listing in store.conversations())
    branches = ([store.branch(node.id).transcript() for node in tree] for tree in trees)
    return sorted([[m.text for m in transcript if m.role == "user"] for transcript in tree] for tree in branches)


def clues(store):
    return store._context.database.query("SELECT kind, clue FROM {clues}", {})


def test_two_people_who_say_the_same_and_are_told_the_same_are_not_merged(database):
    ann, bob = Person(store := database.open()), Person(database.open())
    for text in ("hi", "thanks"):
        ann.say(text), bob.say(text)
    bob.say("I am Bob"), ann.say("I am Ann")
    assert questions(store) == [[["hi", "thanks", "I am Ann"]], [["hi", "thanks", "I am Bob"]]]
    assert store.verify().ok


def test_many_who_open_alike_are_kept_apart_under_a_system_prompt_that_keeps_changing(memory):
    people = [Person(memory).say("hi", system="It is noon.") for _ in range(20)]
    for number, person in enumerate(people):
        person.say(f"I am {number:02}", system="It is one o'clock.")
    assert questions(memory) == [[["hi", f"I am {number:02}"]] for number in range(20)]


def test_people_who_differ_only_in_their_system_prompts_keep_their_own(memory):
    people = {name: Person(memory).say("hi", system=f"You serve {name}.") for name in ("Ann", "Bob")}
    for name, person in people.items():
        person.say("thanks", system=f"You serve {name}.")
    assert [memory.conversation(listing.id).ledger().breaks for listing in memory.conversations()] == [[], []]


def test_people_who_go_on_at_the_same_moment_each_keep_a_conversation(database):
    people = [Person(store := database.open()).say("hi") for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda person: person.say("thanks"), people))
    assert questions(store) == [[["hi", "thanks"]]] * 4


@pytest.mark.parametrize("other", [{"key": "key-2"}, {"owner": "bob"}, {"headers": {"x-portkey-virtual-key": "b"}}])
def test_a_history_is_not_continued_under_another_credential_or_owner(memory, other):
    ann, bob = Person(memory).say("hi", LONG), Person(memory, **other)
    bob.history = ann.history[:]
    bob.say("mine")
    assert questions(memory) == [[["hi"]], [["hi", "mine"]]]


def test_a_conversation_that_was_only_told_the_same_is_not_taken_for_ones_own(memory):
    Person(memory).say("Hello, my name is Ann", LONG)
    bob = Person(memory)
    bob.history = [user("Hello, my name is Bob"), assistant(LONG)]
    bob.say("Why not?")
    assert questions(memory) == [[["Hello, my name is Ann"]], [["Hello, my name is Bob", "Why not?"]]]


def test_calls_that_share_their_examples_are_separate_conversations(memory):
    for review in ("Lovely.", "Lovely.", "Grand."):
        Program(memory).ask([user("Lovely."), assistant("positive"), user(review)], Say("positive"))
    assert [len(tree) for tree in questions(memory)] == [1, 1, 1]


SHAPES = {
    "keeps a window": lambda history: history[-3:],
    "moves its marker": lambda history: [*history[:-1], marked(history[-1])],
    "keeps the first and the last": lambda history: history[:1] + history[1:][-2:],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_program_that_reshapes_its_history_is_still_followed(memory, shape):
    people = {name: Person(memory, shape=SHAPES[shape]) for name in ("ann", "bob")}
    for number in range(5):
        for name, person in people.items():
            person.say(f"{name} {number}", f"{name}, {number}: {LONG}", system=f"It is {number}:00.")
    assert questions(memory) == [[[f"{name} {number}" for number in range(5)]] for name in people]


def test_an_edit_of_an_earlier_question_is_a_fork_and_a_repeat_replaces_the_reply(memory):
    ann = Person(memory).say("one", "1").say("two", "2").say("three", "3")
    ann.history[2:] = []
    ann.say("second", "2nd").history[2:] = []
    ann.say("second", "2nd, again").say("third")
    assert questions(memory) == [[["one", "two", "three"], ["one", "second", "third"]]]


def test_a_retry_joins_the_request_that_failed(memory):
    program, body = Program(memory), {"model": "m", "messages": [user("hi")]}
    for status in (429, 529, 200, 200):
        program.post(body, None if status == 200 else {"error": "Busy."}, status)
    assert sorted(listing.requests for listing in memory.conversations()) == [1, 3]


@pytest.mark.parametrize("wire", turnstore.WIRES)
def test_tool_calls_are_followed_on_every_wire(memory, wire):
    """Another store builds the requests, as a program would."""
    tools, provider = [turnstore.Tool("lookup", "", {"type": "object", "properties": {}})], Provider()
    with turnstore.open(":memory:") as own:
        profile = turnstore.Profile(name="a", wire=wire, model=MODELS[wire], system="Be brief.", tools=tools)
        turns = [own.conversation(name, profile).turn("hi") for name in "ab"]
        for say in (Say(calls=[("lookup", {})] * 2, thinking="Hm."), Say(calls=[("lookup", {})]), Say("Done.")):
            for name, turn in zip("ab", turns, strict=True):
                body = turn.request().body
                response = provider.respond(wire, body, model=MODELS[wire], say=say)
                for call in turn.record(Program(memory, wire=wire).post(body, response).content).tool_calls:
                    turn.tool_result(call.id, f"for {name}")
        assert [(listing.branches, listing.requests) for listing in memory.conversations()] == [(1, 3)] * 2
        found = [texts(memory.conversation(listing.id).transcript()) for listing in memory.conversations()]
        assert sorted(("for a" in "".join(said), "for b" in "".join(said)) for said in found) == [(0, 1), (1, 0)]


@pytest.mark.parametrize("field", ["previous_response_id", "conversation"])
def test_a_history_that_the_provider_holds_is_followed_by_its_id(memory, field):
    program, provider = Program(memory, wire="openai-responses"), Provider()
    held = {name: {"conversation": f"conv_{name}"} if field == "conversation" else {} for name in "ab"}
    for text in ("hi", "{} again"):
        for name in "ab":
            body = {"model": "gpt-5.6", "input": text.format(name)}
            id = program.post(body | held[name], provider.respond("openai-responses", body)).json()["id"]
            held[name] = held[name] if field == "conversation" else {field: id}
    assert questions(memory) == [[["hi", "a again"]], [["hi", "b again"]]]


@pytest.mark.parametrize("header", ["X-Claude-Code-Session-Id", "session-id", "x-session-id", "session_id"])
def test_a_session_is_one_conversation_under_its_own_id(database, header):
    Person(database.open(), headers={header: "s-1"}).say("hi").say("more")
    Person(store := database.open(), headers={header: "s-1"}).say("afresh")
    assert questions(store) == [[["hi", "more"], ["afresh"]]]
    assert store.conversation("s-1").metadata == {"session": "s-1"}


def test_a_session_id_merges_no_two_credentials_but_outlasts_a_refreshed_token(memory):
    session = {"x-session-id": "1"}
    ann, bob = Person(memory, "ann", headers=session).say("I am Ann"), Person(memory, "bob", headers=session)
    bob.say("I am Bob").say("Bob again")
    refreshed = Person(memory, "ann-2", headers=session)
    refreshed.history = ann.history
    refreshed.say("Ann again")
    assert questions(memory) == [[["I am Ann", "Ann again"]], [["I am Bob", "Bob again"]]]


def test_a_session_does_not_write_into_a_conversation_that_only_has_its_id(memory):
    Program(memory, "chat").ask([user("private")])
    Person(memory, headers={"x-session-id": "chat"}).say("hi").say("more")
    assert questions(memory) == [[["hi", "more"]], [["private"]]]


@pytest.mark.parametrize("method", ["send", "stream"])
def test_a_turn_that_sends_through_a_recording_client_makes_no_second_conversation(memory, server, method):
    client = clients.anthropic(server, http_client=turnstore.recording(memory))
    with memory.conversation("chat", profile()).turn("Hello") as turn:
        if method == "send":
            turn.send(client)
        else:
            with turn.stream(client) as stream:
                list(stream)
    assert [listing.id for listing in memory.conversations()] == ["chat"]


def test_a_header_names_the_conversation_ahead_of_all_else(memory):
    program = Program(memory, "other", headers={"Turnstore-Conversation": "café".encode(), "x-session-id": "s"})
    program.ask([user("hi")])
    assert [listing.id for listing in memory.conversations()] == ["café"]
    with pytest.raises(turnstore.InvalidInput, match="Turnstore-Conversation"):
        Program(memory, headers={"Turnstore-Conversation": ""}).ask([user("hi")])


@pytest.mark.parametrize("action", ["redact", "delete", "erase"])
def test_erasure_leaves_no_clue_to_confirm_a_guess_by(store, action):
    Person(store).say("My card is 4111.", LONG).say("Thanks.")
    Person(store, headers={"session-id": "s-1"}).say("My card is 4111.")
    assert {kind for kind, _ in clues(store)} == {"session", "reply", "end"}
    for chat in [store.conversation(listing.id) for listing in store.conversations()]:
        if action == "redact":
            chat.redact(chat.transcript()[0].point)
        elif action == "delete":
            chat.delete()
        else:
            store.erase(chat.id)
    assert [kind for kind, _ in clues(store)] == ["session"] * (action == "redact")


@pytest.mark.parametrize("status", [200, 500])
def test_a_request_that_is_redacted_on_its_way_leaves_no_clue(memory, status):
    program = Program(memory)

    def redact_and_answer(request):
        chat = memory.conversation(memory.conversations()[0].id)
        chat.redact(chat.transcript()[0].point)
        return answer(request)

    transport = program.client._transport
    answer, transport.handler = transport.handler, redact_and_answer
    program.post({"model": "m", "messages": [user("My card is 4111.")]}, status=status)
    assert clues(memory) == []


def test_an_encrypted_stores_clues_confirm_no_guess():
    def clues_under(**keying):
        with turnstore.open(":memory:", **keying) as store:
            Person(store).say("hi"), Person(store, headers={"session-id": "s"}).say("hi")
            return set(clues(store))

    assert clues_under() == clues_under()
    assert clues_under(key=bytes(32)).isdisjoint(clues_under() | clues_under(key=bytes(32)))


def test_a_forged_clue_leads_no_history_into_another_conversation(database):
    Person(store := database.open()).say("I am Ann")
    bob = Person(store).say("I am Bob")
    [(key,)] = database.sql("SELECT conversation FROM {clues} WHERE kind = 'end' ORDER BY made LIMIT 1")
    database.sql("DELETE FROM {clues} WHERE conversation = :key", key=key)
    # Citus lets no UPDATE change a row's conversation.
    database.sql("INSERT INTO {clues} SELECT :key, stream, kind, point, slot, clue, made FROM {clues}", key=key)
    database.sql("DELETE FROM {clues} WHERE conversation <> :key", key=key)
    bob.say("Bob again")
    assert questions(store) == [[["I am Ann"]], [["I am Bob"]], [["I am Bob", "Bob again"]]]
