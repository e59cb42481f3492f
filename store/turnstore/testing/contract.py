"""What every backend must do, as a pytest suite that its author subclasses."""

import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Protocol

import pytest

from turnstore_projections.errors import Erased, NotFound

from ..branch import Branch
from ..store import Store, open

OpenStore = Callable[..., Store]

_PATIENCE = 30  # seconds


class ContractAgent(Protocol):
    """One live agent of the framework, on one conversation. Its model's replies are of no account."""

    @property
    def branch(self) -> Branch:
        """The conversation's branch, as it is now."""

    def say(self, text: str, meanwhile: Callable[[], object] | None = None) -> list[Any]:
        """Runs a turn, and returns the messages that the model was last shown, in any form whose `repr` has their text.

        It calls `meanwhile` at some time after the framework has read the history, and before the turn ends.
        """

    def fork(self) -> str:
        """Forks the conversation as it is now, and returns the fork's name."""

    def summarise(self) -> None:
        """Has the framework replace at least the first of two turns with something that holds the word SUMMARY."""

    def delete(self) -> None:
        """Deletes the conversation in the framework's way, or else with `branch.delete()`."""


class BackendContract:
    """Subclass it under a name that starts with `Test`, and write `agent`. Override `open_store` for PostgreSQL."""

    def agent(self, store: Store, name: str, owner: str | None = None) -> ContractAgent:
        """A new agent, on a new backend, for the conversation of this name."""
        raise NotImplementedError

    @pytest.fixture
    def open_store(self, tmp_path: Path) -> Iterator[OpenStore]:
        """A function that opens another store on one empty database. It takes the options of `turnstore.open`."""
        with ExitStack() as stores:
            yield lambda **options: stores.enter_context(open(tmp_path / "contract.db", **options))

    def _after_two_turns(self, store: Store, owner: str | None = None) -> ContractAgent:
        agent = self.agent(store, "chat", owner)
        agent.say("alpha?")
        agent.say("bravo?")
        return agent

    def test_after_a_restart_the_history_goes_on_and_has_each_message_once(self, open_store: OpenStore) -> None:
        before = self.agent(open_store(), "chat").say("alpha?")
        restarted = self.agent(store := open_store(), "chat")
        assert restarted.say("bravo? \0 é")[: len(before)] == before
        assert _questions(restarted.branch) == ["alpha?", "bravo? \0 é"]
        assert restarted.branch.status == "idle"
        assert store.verify().ok

    def test_a_fork_copies_nothing_and_neither_side_sees_the_other(self, open_store: OpenStore) -> None:
        parent = self.agent(open_store(), "chat")
        before = parent.say("alpha?")
        name = parent.fork()
        parent.say("bravo?")
        fork = self.agent(open_store(), name)
        assert not [event for event in fork.branch.events() if event.topic == "message"]
        shown = fork.say("aside?")
        assert shown[: len(before)] == before and "bravo?" not in repr(shown)
        assert "aside?" not in repr(parent.say("charlie?"))
        assert _questions(fork.branch) == ["alpha?", "aside?"]

    def test_two_live_agents_share_one_history(self, open_store: OpenStore) -> None:
        one, other = self.agent(open_store(), "chat"), self.agent(open_store(), "chat")
        first = one.say("alpha?")
        assert "alpha?" in repr(other.say("bravo?"))
        third = one.say("charlie?")
        assert third[: len(first)] == first and "bravo?" in repr(third)
        assert _questions(one.branch) == ["alpha?", "bravo?", "charlie?"]

    def test_of_two_processes_at_once_one_may_be_refused_but_no_turn_is_lost(self, open_store: OpenStore) -> None:
        if "fork" not in multiprocessing.get_all_start_methods():
            pytest.skip("This platform cannot fork a process.")
        processes = multiprocessing.get_context("fork")
        go, finished = processes.Event(), processes.Event()

        def rival() -> None:
            go.wait(_PATIENCE)
            with suppress(Exception):
                self.agent(open_store(wait=0), "chat").say("quick?")
                finished.set()

        def overtaken() -> None:
            go.set()
            child.join(_PATIENCE)

        slow, acknowledged = self.agent(open_store(), "chat"), []
        slow.say("alpha?")
        (child := processes.Process(target=rival)).start()
        try:
            with suppress(Exception):
                slow.say("slow?", overtaken)
                acknowledged.append("slow?")
            assert go.is_set() and child.exitcode == 0
        finally:
            child.kill()
        acknowledged += ["quick?"] if finished.is_set() else []
        shown = repr(self.agent(open_store(), "chat").say("charlie?"))
        assert acknowledged and all(text in shown for text in ["alpha?", *acknowledged])
        assert {"alpha?", *acknowledged} <= set(_questions(slow.branch))

    def test_the_frameworks_summary_is_a_compaction_of_the_branch(self, open_store: OpenStore) -> None:
        agent = self._after_two_turns(open_store())
        agent.summarise()
        branch = open_store().branch(agent.branch.id)
        assert "summary" in [message.kind for message in branch.messages()]
        for shown in (branch.payload().body, self.agent(open_store(), "chat").say("charlie?"), agent.say("delta?")):
            assert "SUMMARY" in repr(shown) and "alpha?" not in repr(shown)
        assert _questions(branch) == ["alpha?", "bravo?", "charlie?", "delta?"]

    def test_the_branchs_own_compaction_reaches_a_live_agent(self, open_store: OpenStore) -> None:
        agent = self._after_two_turns(open_store())
        branch = open_store().branch(agent.branch.id)
        branch.compact("In short.", _point_of(branch, "bravo?") - 1)
        for shown in (agent.say("charlie?"), self.agent(open_store(), "chat").say("delta?")):
            assert "In short." in repr(shown[0]) and "alpha?" not in repr(shown) and "bravo?" in repr(shown)

    def test_an_exclusion_reaches_a_live_agent(self, open_store: OpenStore) -> None:
        agent = self._after_two_turns(open_store())
        branch = open_store().branch(agent.branch.id)
        for message in reversed(branch.messages()):
            if "bravo?" in repr(message.data):
                branch.exclude(message.point)
        for shown in (agent.say("charlie?"), self.agent(open_store(), "chat").say("delta?")):
            assert "alpha?" in repr(shown) and "bravo?" not in repr(shown)

    def test_a_rewind_reaches_a_live_agent(self, open_store: OpenStore) -> None:
        agent = self.agent(open_store(), "chat")
        agent.say("alpha?")
        branch = open_store().branch(agent.branch.id)
        point = branch.head
        agent.say("bravo?")
        branch.rewind(point)
        for shown in (agent.say("charlie?"), self.agent(open_store(), "chat").say("delta?")):
            assert "alpha?" in repr(shown) and "bravo?" not in repr(shown)

    def test_a_redaction_reaches_a_live_agent_its_summary_and_every_copy(self, open_store: OpenStore) -> None:
        agent = self._after_two_turns(store := open_store())
        agent.summarise()
        branch = open_store().branch(agent.branch.id)
        for message in branch.transcript():
            if "alpha?" in repr(message.data):
                branch.redact(message.point)
        shown = repr(agent.say("charlie?"))
        assert "alpha?" not in shown and "SUMMARY" not in shown and "bravo?" in shown
        assert "alpha?" not in repr(branch.events()) and "SUMMARY" not in repr(branch.events())
        assert store.verify().ok

    def test_erasing_an_owner_reaches_their_forks_and_live_agents_alone(self, open_store: OpenStore) -> None:
        agent, bystander = self._after_two_turns(store := open_store(), "ada"), self.agent(open_store(), "other", "bob")
        self.agent(open_store(), agent.fork(), "ada").say("alpha? again")
        bystander.say("charlie?")
        open_store().erase(owner="ada")
        with suppress(Erased, NotFound):  # The agent may be refused, or start afresh.
            assert "alpha?" not in repr(agent.say("delta?"))
        assert not store.search("alpha") and store.verify().ok
        assert "charlie?" in repr(bystander.say("echo?"))

    def test_an_erased_name_starts_afresh_under_its_own_id_even_for_a_live_agent(self, open_store: OpenStore) -> None:
        agent = self._after_two_turns(store := open_store())
        agent.summarise()
        id = agent.branch.id
        open_store().erase(id)
        assert "bravo?" not in repr(self.agent(open_store(), "chat").say("charlie?"))
        shown = repr(agent.say("delta?"))
        assert "charlie?" in shown and "bravo?" not in shown and "SUMMARY" not in shown
        store.erase(id)
        assert "delta?" not in repr(agent.say("echo?"))
        assert agent.branch.id == id and _questions(agent.branch) == ["echo?"]
        assert "SUMMARY" not in repr(agent.branch.events()) and store.verify().ok

    @pytest.mark.parametrize("used_again", [False, True])
    def test_a_run_that_is_erased_under_way_writes_nothing_back(self, open_store: OpenStore, used_again: bool) -> None:
        agent = self._after_two_turns(store := open_store())
        id = agent.branch.id

        def erase() -> None:
            open_store().erase(id)
            if used_again:
                with ThreadPoolExecutor(1) as elsewhere:  # The framework may be running an event loop on this thread.
                    elsewhere.submit(self.agent(open_store(), "chat").say, "delta?").result()

        with pytest.raises(Exception):  # noqa: B017 (Each framework has its own error for this.)
            agent.say("charlie?", erase)
        assert store.status(id) == ("live" if used_again else "erased")
        if used_again:
            assert _questions(store.branch(id)) == ["delta?"] and "charlie?" not in repr(store.branch(id).events())

    def test_the_history_outlasts_the_redaction_of_the_backends_own_state(self, open_store: OpenStore) -> None:
        agent = self._after_two_turns(store := open_store())
        branch = store.branch(agent.branch.id)
        states = [event.point for event in branch.events() if event.topic == "state"]
        for number, point in enumerate(states[len(states) // 2 :][:1] + states[:1] + states[-1:]):
            branch.redact(point)
            for each in (agent, self.agent(open_store(), "chat")):
                before = _questions(branch)
                shown = each.say(question := f"charlie {number} {len(before)}?")
                assert _questions(branch) == [*before, question]
                assert all(text in repr(shown) for text in before) and len(shown) < len(branch.messages())

    def test_a_deleted_name_starts_afresh_and_erasing_it_reaches_that_too(self, open_store: OpenStore) -> None:
        first = self._after_two_turns(store := open_store())
        id, fork = first.branch.id, first.fork()
        first.delete()
        assert "alpha?" not in repr(self.agent(open_store(), "chat").say("secret?"))
        assert "secret?" in repr(self.agent(open_store(), "chat").say("charlie?"))
        assert "alpha?" in repr(self.agent(open_store(), fork).say("delta?"))
        store.erase(id)
        assert not store.search("secret")

    def test_a_name_that_looks_like_a_reuse_is_a_conversation_of_its_own(self, open_store: OpenStore) -> None:
        first, lookalike = self.agent(store := open_store(), "order"), self.agent(open_store(), "order#2")
        first.say("alpha?")
        lookalike.say("bravo?")
        id = first.branch.id
        first.delete()
        assert "bravo?" not in repr(self.agent(open_store(), "order").say("secret?"))
        store.erase(id)
        assert not store.search("secret")
        assert "bravo?" in repr(self.agent(open_store(), "order#2").say("charlie?"))


def _questions(branch: Branch) -> list[str]:
    return [message.text for message in branch.transcript() if message.role == "user" and not message.notice]


def _point_of(branch: Branch, question: str) -> int:
    return next(message.point for message in branch.messages() if message.text == question)
