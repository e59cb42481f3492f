"""Token counts are what the provider bills, in one shape."""

import pytest
from genai_prices.data import providers

from support import corpus
from support.provider import framing
from turnstore_projections.wires import WIRES, wire_named
from turnstore_projections.wires.neutral import Usage


def step(kind, fresh, output):
    return {"type": kind, "input_tokens": fresh, "output_tokens": output}


def chat(prompt, completion, total, model="any", reasoning=0, **details):
    counts = {"prompt_tokens": prompt, "completion_tokens": completion, "total_tokens": total}
    counts |= {"prompt_tokens_details": details, "completion_tokens_details": {"reasoning_tokens": reasoning}}
    return "openai-chat", {"model": model, "choices": [{"message": {}}], "usage": counts}


ANTHROPIC = {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300, "output_tokens": 4}
STEPS = [step("message", 1, 4), step("advisor_message", 5000, 60), step("compaction", 70000, 800)]
RESPONSES = {"input_tokens": 21, "output_tokens": 4, "input_tokens_details": {"cached_tokens": 20}}
CONVERSE = {"inputTokens": 1, "cacheReadInputTokens": 20, "outputTokens": 4}
GEMINI = {"prompt_token_count": 21, "cached_content_token_count": 20, "candidates_token_count": 1}
CASES = {
    "Anthropic": ("anthropic", {"content": [], "usage": ANTHROPIC}, (1, 20, 300, 4)),
    "an advisor": ("anthropic", {"content": [], "usage": ANTHROPIC | {"iterations": STEPS}}, (75001, 20, 300, 864)),
    "Chat": (*chat(321, 4, 325, reasoning=3, cached_tokens=20, cache_write_tokens=300), (1, 20, 300, 4)),
    "xAI's reasoning": (*chat(21, 4, 1025, reasoning=1000, cached_tokens=20), (1, 20, 0, 1004)),
    "as much reasoning as cache": (*chat(21, 4, 45, reasoning=20, cached_tokens=20), (1, 20, 0, 24)),
    "thoughts in the total alone": (*chat(21, 4, 1025), (21, 0, 0, 1004)),
    "a cache beside the input": (*chat(1, 4, 25, cached_tokens=20), (1, 20, 0, 4)),
    "OpenRouter's overlap": (*chat(21, 4, 25, cached_tokens=20, cache_write_tokens=20), (1, 20, 0, 4)),
    "a short overlap": (*chat(90, 4, 94, "google/gemini-3", cached_tokens=20, cache_write_tokens=20), (70, 20, 0, 4)),
    "Responses": ("openai-responses", {"output": [], "usage": RESPONSES}, (1, 20, 0, 4)),
    "Converse": ("bedrock-converse", {"output": {"message": {"content": []}}, "usage": CONVERSE}, (1, 20, 0, 4)),
    "Gemini": ("gemini", {"usage_metadata": GEMINI | {"thoughts_token_count": 3}}, (1, 20, 0, 4)),
}


@pytest.mark.parametrize(("wire", "response", "expected"), CASES.values(), ids=CASES)
def test_usage_is_what_the_provider_bills(wire, response, expected):
    assert wire_named(wire).reply(response).usage == Usage(*expected)


EXTRACTORS = {
    "anthropic": ("anthropic", "default"),
    "openai-chat": ("openai", "chat"),
    "openai-responses": ("openai", "responses"),
    "bedrock-converse": ("aws", "default"),
    "gemini": ("google", "default"),
}


@pytest.mark.parametrize("name", WIRES)
def test_real_usage_agrees_with_the_extractors_of_genai_prices(name):
    """What is stored must not depend on whether that optional package is installed, so it serves as the judge."""
    wire, (provider_id, flavor), compared = wire_named(name), EXTRACTORS[name], 0
    [provider] = [provider for provider in providers if provider.id == provider_id]
    for source, exchange in corpus.accepted(name):
        response = exchange["response"] or wire.fold_stream(framing.events_of(name, exchange["stream"]))[0]
        counts = response.get("usage") or response.get("usageMetadata")
        if not counts or len(counts.get("iterations") or ()) > 1:  # Its extractor reads no iterations.
            continue
        ours = wire.reply(response).usage
        _, theirs = provider.extract_usage({"model": "any", **response}, api_flavor=flavor)
        assert (ours.total_input, ours.output) == (theirs.input_tokens or 0, theirs.output_tokens or 0), source
        assert ours.cache_read == (theirs.cache_read_tokens or counts.get("cached_tokens") or 0), source
        compared += 1
    assert compared > 200
