"""An SDK that turnstore cannot use is refused before anything is recorded, with the versions that it can."""

import tomllib
from pathlib import Path

import pytest

from support.agents import profile
from support.provider import clients
from turnstore import MissingExtra, extras
from turnstore.clients import sdks

EXTRAS = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def refusal(memory, wire, client):
    chat = memory.conversation("c", profile(wire))
    with pytest.raises(MissingExtra) as raised, chat.turn("Hi") as turn:
        turn.send(client)
    assert not chat.requests()
    return raised.value


def test_an_sdk_below_its_extras_bound_is_refused_with_that_bound(memory, sdk, monkeypatch):
    monkeypatch.setattr(extras, "_installed", lambda _: "0.1.0")
    sdks._transport_class.cache_clear()
    error = refusal(memory, sdk.wire, sdk.client())
    (requirement,) = EXTRAS[sdk.wire.partition("-")[0]]
    assert "0.1.0 is too old" in error.cause and f"'{requirement.partition(',')[0]}," in error.remedy


def test_google_genai_without_a_private_name_is_refused(memory, server, monkeypatch):
    client = clients.gemini(server)
    monkeypatch.delattr("google.genai._api_client.BaseApiClient._request_once")
    assert "lacks _request_once" in refusal(memory, "gemini", client).cause


def test_anthropic_without_a_private_name_is_refused(memory, server, monkeypatch):
    monkeypatch.delattr("anthropic._constants.MODEL_NONSTREAMING_TOKENS")
    assert "'anthropic>=" in refusal(memory, "anthropic", clients.anthropic(server)).remedy
