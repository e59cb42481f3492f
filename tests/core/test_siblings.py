"""The versions of a message, behind a chat's "< 2/3 >"."""

import random
from itertools import count

import pytest

import turnstore
from support.agents import profile, talk
from support.provider import Say
from turnstore import Sibling


@pytest.fixture
def chat(store):
    chat = store.conversation("chat", profile())
    talk(chat, "Q1", Say("A1"))
    talk(chat, "Q2", Say("A2"))
    return chat


def point_of(branch, text):
    return next(message.point for message in branch.transcript() if message.text == text)


def versions(store, branch, text):
    return [store.branch(each.branch).message(each.point).text for each in branch.siblings(point_of(branch, text))]


def edit(branch, old, new, **options):
    fork = branch.fork(before=point_of(branch, old), **options)
    talk(fork, new, Say(f"{new} answered"))
    return fork


def test_edits_of_edits_are_versions_of_one_question(store, chat):
    second = edit(chat, "Q2", "Q2b")
    third = edit(second, "Q2b", "Q2c")
    for branch, text in ((chat, "Q2"), (second, "Q2b"), (third, "Q2c")):
        assert versions(store, branch, text) == ["Q2", "Q2b", "Q2c"]
        assert list(branch.all_siblings()) == [point_of(branch, text)]
    assert chat.siblings(point_of(chat, "A1")) == [Sibling("chat", point_of(chat, "A1"))]


def test_a_regeneration_is_a_version_of_the_answer_even_with_context(store, chat):
    again = chat.fork(at=point_of(chat, "Q1"))
    with again.turn(context="It is noon.") as turn:
        turn.append({"role": "assistant", "content": "A1b"})
    assert versions(store, chat, "A1") == versions(store, again, "A1b") == ["A1", "A1b"]


def test_a_version_opens_where_the_conversation_last_went_on_from_it(store, chat):
    later = edit(chat, "Q2", "Q2b", id="later")
    afresh = edit(later, "Q1", "Q1b", id="afresh")
    assert [each.branch for each in afresh.siblings(point_of(afresh, "Q1b"))] == ["later", "afresh"]
    assert [each.branch for each in chat.siblings(point_of(chat, "Q1"))] == ["chat", "afresh"]
    talk(chat, "Q3")
    assert [each.branch for each in afresh.siblings(point_of(afresh, "Q1b"))] == ["chat", "afresh"]


def test_helpers_deleted_forks_and_silent_forks_are_no_versions(chat):
    edit(chat, "Q2", "Write a title.", helper=True)
    edit(chat, "Q2", "A mistake").delete()
    chat.fork(before=point_of(chat, "Q2"), boundary="For reference.")
    assert chat.all_siblings() == {}


def test_the_arrows_cost_one_query_however_many_forks(store, chat, monkeypatch):
    branch, point = chat, point_of(chat, "Q2")
    for number in range(40):
        branch = branch.fork(before=point)
        point = branch.append(f"Edit {number}")[0].point
    database, asked = store._context.database, []
    query = database.query
    monkeypatch.setattr(database, "query", lambda *given: asked.append(given) or query(*given))
    assert [len(found) for found in branch.all_siblings().values()] == [41] and len(asked) == 1


def test_a_point_with_no_message_and_a_branch_that_is_gone_are_refused(store, chat):
    with pytest.raises(turnstore.NotFound):
        chat.siblings(2)
    (fork := chat.fork()).delete()
    with pytest.raises(turnstore.NotFound, match="deleted"):
        fork.all_siblings()
    store.erase("chat")
    with pytest.raises(turnstore.Erased):
        chat.all_siblings()


@pytest.mark.parametrize("rewinds", [False, True])
def test_they_agree_with_reading_every_branch(store, rewinds):
    for seed in range(4):
        rng, numbers = random.Random(seed), count()
        branches = [store.conversation(f"c{seed}", profile())]
        for _ in range(50):
            branch, step = rng.choice(branches), rng.random()
            if step < 0.25:
                branches.append(branch.fork(rng.randint(2, branch.head), helper=step < 0.04))
            elif step < 0.33 and rewinds:
                branch.rewind(rng.randint(2, branch.head))
            elif step > 0.95 and len(branches) > 2:
                branch.delete()
                branches.remove(branch)
            else:
                branch.append(f"m{next(numbers)}", state={"step": step} if step < 0.6 else None)
        said = {branch.id: branch.transcript() for branch in branches}
        for branch in branches:
            shown, own = [said[other.id] for other in branches if other is branch or not other.helper], said[branch.id]
            expected = {}
            for at, message in enumerate(own):
                same = {other[at].text for other in shown if other[:at] == own[:at] and other[at:]}
                expected[message.point] = sorted(same, key=lambda text: int(text[1:]))
            found = {
                point: [next(m.text for m in said[each.branch] if m.point == each.point) for each in siblings]
                for point, siblings in branch.all_siblings().items()
            }
            assert found == {point: same for point, same in expected.items() if len(same) > 1}
