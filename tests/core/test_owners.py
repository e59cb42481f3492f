"""A signed-out user is often None, and that owner never reaches anyone's chats."""

import pytest

from support.agents import profile
from turnstore import InvalidInput, NotFound


def test_an_owner_of_none_opens_only_a_conversation_that_has_no_owner(memory):
    memory.conversation("ann's", profile(), owner="ann").fork(id="side")
    assert memory.conversation("nobody's", profile(), owner=None).owner is None
    for opening in (memory.branch, memory.conversation):
        assert opening("nobody's", owner=None).id == "nobody's" and opening("ann's").owner == "ann"
        for id in ("ann's", "side"):
            with pytest.raises(NotFound):
                opening(id, profile(), owner=None)


def test_a_query_refuses_an_owner_of_none(memory):
    memory.conversation("c", profile(), owner="ann").append("Classified")
    for query in (memory.conversations, memory.ledger, lambda owner: memory.search("classified", owner=owner)):
        with pytest.raises(InvalidInput, match="`owner` is None"):
            query(owner=None)
