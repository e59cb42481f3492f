"""A call for a title or the like is a helper fork, and the list shows the conversation that the user had."""

import pytest

from support.agents import texts
from support.provider import Say
from support.recorded import Program, replayed, user

MAIN = {"system": "You are a coding agent.", "tools": [{"name": "lookup", "input_schema": {"type": "object"}}]}
SIDE_CALLS = {
    "a title": ("Fix the bug", {"system": "You are a title generator. You output ONLY a thread title."}),
    "a title, asked by the user": ("Write a title for this conversation: Fix the bug", {}),
    "a probe": ("quota", {"max_tokens": 1, "system": ""}),
}


def shape(store, id="chat"):
    return [(node.id, node.helper) for node in store.conversation(id).tree()]


def talk(program, *questions, history=(), **fields):
    history = list(history)
    for question in questions:
        history.append(user(question))
        history.append(program.ask(history, Say("Done."), **fields))
    return history


@pytest.mark.parametrize("first", [True, False])
@pytest.mark.parametrize("call", SIDE_CALLS)
def test_a_side_call_is_a_helper_whether_or_not_it_comes_first(memory, call, first):
    program, (text, fields) = Program(memory, "chat", strict=True), SIDE_CALLS[call]
    history = [] if first else talk(program, "Fix the bug", **MAIN)
    talk(program, text, **fields)
    talk(program, *["Fix the bug"] * first, "And test it", history=history, **MAIN)
    chat, [listing] = memory.conversation("chat"), memory.conversations()
    assert shape(memory) == [("chat", False), ("chat~1", True)]
    assert texts(chat.transcript())[::2] == ["Fix the bug", "And test it"]
    assert (listing.title, listing.latest_branch, chat.ledger(forks=True).breaks) == ("Fix the bug", "chat", [])
    assert replayed(memory, chat) == program.sent


@pytest.mark.parametrize("named", [["chat"], []])
def test_a_call_for_a_title_that_holds_the_whole_history_is_a_helper_too(memory, named):
    program, asked = Program(memory, *named), "Write a title for this conversation."
    history = talk(program, "Fix the bug", **MAIN)
    talk(program, asked, history=history)
    talk(program, asked, history=history, **MAIN)  # This time the user asks.
    [listing] = memory.conversations()
    assert [helper for _, helper in shape(memory, listing.id)] == [False, True]
    assert texts(memory.conversation(listing.id).transcript())[::2] == ["Fix the bug", asked]


def test_a_first_side_call_of_an_unknown_kind_does_not_name_the_conversation(memory):
    program = Program(memory, "chat")
    talk(program, "Is this safe? Fix the bug", system="You are a guard.")
    talk(program, "Fix the bug", "And test it", **MAIN)
    [listing] = memory.conversations()
    assert (listing.title, listing.latest_branch) == ("Fix the bug", "chat~1")


def test_a_program_whose_work_is_titles_keeps_its_root(memory):
    talk(Program(memory, "chat"), "A novel about whales", system="You write titles for books.")
    talk(Program(memory), SIDE_CALLS["a title, asked by the user"][0])
    assert [listing.branches for listing in memory.conversations()] == [1, 1]


def test_a_conversation_that_was_taken_for_a_side_call_moves_to_the_root_when_it_goes_on(memory):
    talk(Program(memory, "chat"), "Suggest a title for my chat show", "Another, please")
    assert len(memory.conversation("chat").transcript()) == 4


def test_an_edited_first_message_is_no_helper_but_a_subagent_is(memory):
    program = Program(memory, "chat")
    talk(program, "Fix the bug", **MAIN)
    history = talk(program, "Mend it", **MAIN)
    for number in range(10):
        talk(program, f"Search {number}", **MAIN | {"system": "You search files, and report what you find."})
    talk(Program(memory, "chat"), "Go on", history=history, **MAIN)
    assert [helper for _, helper in sorted(shape(memory), key=lambda n: (len(n[0]), n))] == [False] * 2 + [True] * 10
    assert texts(memory.branch("chat~1").transcript())[::2] == ["Mend it", "Go on"]


@pytest.mark.parametrize(
    "opening",
    [
        [user("<system-reminder>\nToday is Monday.\n</system-reminder>\n\nFix the bug")],
        [user("<environment_context>\n<cwd>/a</cwd>\n</environment_context>"), user("Fix the bug")],
        [user("# AGENTS.md instructions for /a\n\n<INSTRUCTIONS>\nBe tidy.\n</INSTRUCTIONS>"), user("Fix the bug")],
    ],
)
def test_the_list_shows_what_the_user_typed_and_not_what_the_agent_put_first(memory, opening):
    Program(memory).ask(opening, **MAIN)
    assert memory.conversations()[0].title == "Fix the bug"
