import json

import anthropic
import pytest

import turnstore
from support.provider import Say

SUPPORT = turnstore.Profile(name="support", wire="anthropic", model="claude-sonnet-5-5")


def ask(branch, text):
    with branch.turn(text) as turn, anthropic.Anthropic() as client:
        turn.send(client)


@pytest.fixture
def chat(provider, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with turnstore.open("chats.db") as store:
        chat = store.conversation("ticket", SUPPORT)
        ask(chat, "Hello")
        yield store, chat


@pytest.fixture(params=["chats.db", "bundle.jsonl"])
def audit(request, chat, example, capsys):
    def run(seal):
        seal.save("seal.json")
        chat[0].export("bundle.jsonl")
        status = example("audit_replay").main([request.param, "seal.json", "ticket"])
        out, err = capsys.readouterr()
        return status, [json.loads(line) for line in out.splitlines()], err

    return run


def test_every_request_is_shown_as_it_was_sent_or_as_erased(chat, audit, provider):
    store, root = chat
    provider.script(Say(status=400))
    with pytest.raises(anthropic.BadRequestError):
        ask(root.fork(), "Aside")
    ask(root, "My card is 4111-1111.")
    seal = store.seal()
    root.redact(root.messages()[2].point, reason="card number")

    status, (first, failed, erased), findings = audit(seal)
    assert status == 0 and "card number" in findings
    assert [first["sent"].encode(), failed["sent"].encode()] == [sent.body for sent in provider.received[:2]]
    assert first["received"]["content"][0]["text"] == "Reply 1."
    assert failed["outcome"] == "failed" and "400" in failed["error"]
    assert erased["erased"] and erased["sent"] is None and "4111-1111" not in str(erased)


def test_a_history_that_differs_from_its_seal_is_not_shown(audit, memory):
    ask(memory.conversation("ticket", SUPPORT), "What was really said")
    status, shown, findings = audit(memory.seal())
    assert (status, shown) == (1, []) and "seal" in findings


def test_a_seal_without_the_conversation_proves_nothing(audit, memory):
    memory.conversation("another", SUPPORT)
    status, shown, findings = audit(memory.seal())
    assert (status, shown) == (1, []) and "Not covered" in findings


def test_what_a_fork_inherits_from_a_deleted_branch_is_shown(chat, audit):
    store, root = chat
    side = root.fork(id="side")
    ask(side, "Aside")
    side.fork()
    side.delete()
    root.delete()
    status, shown, findings = audit(store.seal())
    assert status == 0 and "delete" in findings
    assert [exchange["request"].split("@")[0] for exchange in shown] == ["ticket", "side"]


def test_an_erased_conversation_leaves_only_its_record(chat, audit):
    store, _ = chat
    seal = store.seal()
    store.erase("ticket", reason="request 2291")
    status, shown, findings = audit(seal)
    assert (status, shown) == (0, []) and "request 2291" in findings
