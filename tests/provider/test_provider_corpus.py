"""The test provider against what real providers accepted and refused."""

import re

import pytest

from support import corpus
from support.provider import WIRES, refusal, schema_problems

# Rules kept although some server was seen to let the body through: (models, reason).
STRICT_SIDE = {
    "anthropic": [("claude", "tool_use ids must be unique")],
    "openai-chat": [("mistral", "empty array"), ("anthropic/", "image_url parts are not permitted in tool")],
    "openai-responses": [],
    "bedrock-converse": [("claude", "must start with a user"), ("claude", "no document or video beside tool results")],
    "gemini": [
        ("gemini", "no text beside function responses"),  # Vertex refuses it
        ("gemini", "text must be non-empty"),
        ("gemini", "0 function responses for 1 calls"),  # two model turns of calls, answered together
    ],
}
# Refusals that owe nothing to the structure of the history.
NOT_STRUCTURAL = re.compile(
    "too long|maximum context|context window|Tokens Exceeded|exceeds the maximum number of tokens"
    "|does not exist|identifier is invalid|API key|Cannot fetch|file type you uploaded"
    "|effort level|'temperature'|Web search options|tool_use_failed"
)
# Where real clients go beyond the SDK's types, and the server lets them.
BEYOND_THE_TYPES = {
    "anthropic": r"body\.temperature",
    "openai-chat": r"(?!)",
    "openai-responses": r"\.(id|strict): required|'output_text' is not|status: None",
    "bedrock-converse": r"video\.format",
    "gemini": r"body\.tools: ",
}


@pytest.mark.parametrize("wire", WIRES)
def test_what_was_accepted_passes_but_for_the_strict_side_rules(wire):
    accepted, refused = corpus.accepted(wire), 0
    for source, exchange in accepted:
        if why := refusal(wire, exchange["request"], model=exchange["model"]):
            refused += 1
            assert any(model in exchange["model"] and rule in why for model, rule in STRICT_SIDE[wire]), (source, why)
    assert refused < len(accepted) / 20


@pytest.mark.parametrize("wire", ["openai-chat", "openai-responses", "bedrock-converse"])
def test_what_was_refused_for_its_structure_is_refused(wire):
    exchanges = [exchange for recording in corpus.recordings(wire) for exchange in recording["exchanges"]]
    structural = [e for e in exchanges if e["status"] == 400 and not NOT_STRUCTURAL.search(str(e["response"]))]
    assert structural
    for exchange in structural:
        assert refusal(wire, exchange["request"], model=exchange["model"]), exchange["response"]


@pytest.mark.parametrize("wire", WIRES)
def test_what_was_accepted_fits_the_sdks_types(wire):
    for source, exchange in corpus.accepted(wire):
        if wire != "openai-chat" or exchange["model"].startswith("gpt-"):  # compatible servers add fields of their own
            problems = schema_problems(wire, exchange["request"], exchange["model"])
            assert [found for found in problems if not re.search(BEYOND_THE_TYPES[wire], found)] == [], source
