"""An empty or missing value in a query never selects everyone's conversations."""

import re

import pytest

from support.agents import profile
from support.serving import client_for


@pytest.fixture
def client(memory):
    for owner in ("ana", "bo"):
        memory.conversation(owner, profile(), owner=owner).append("classified")
    return client_for(memory)


@pytest.mark.parametrize(
    ("query", "ids"),
    [("all=true", ["ana", "bo"]), ("owner=bo", ["bo"]), ("conversation=ana", ["ana"]), ("owner=nobody", [])],
)
def test_an_export_holds_what_was_selected(client, query, ids):
    response = client.get(f"/v1/export?{query}")
    assert (response.status_code, re.findall(r'{"conversation":"(\w+)"', response.text)) == (200, ids)


@pytest.mark.parametrize(
    "route",
    [
        *("export", "export?all=false", "export?owner=", "export?conversation=", "export?all=true&owner=ana"),
        *("conversations?owner=", "search?q=classified&owner=", "search?q=classified&conversation="),
        *("branch?branch=ana&owner=", "verify?conversation="),
    ],
)
def test_an_empty_selection_is_refused(client, route):
    assert client.get(f"/v1/{route}").json()["error"]["type"] == "InvalidInput"


@pytest.mark.parametrize("body", [{}, {"owner": None}, {"owner": ""}, {"conversation": ""}])
def test_an_erasure_of_nobody_destroys_nothing(client, memory, body):
    assert client.post("/v1/erase", json=body).json()["error"]["type"] == "InvalidInput"
    assert len(memory.conversations()) == 2
