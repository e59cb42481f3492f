"""A request is priced by the provider and the model that answered, and by the kinds of token that it reported."""

import genai_prices
import pytest

from support.provider import Provider, Say, Server, clients
from turnstore import Profile

TOKENS = {"input_tokens": 1000, "output_tokens": 100}
CHAT_TOKENS = {"prompt_tokens": 1000, "completion_tokens": 100}


def listed(model, provider, context=None, **counts):
    usage = genai_prices.Usage(**counts or TOKENS)
    return float(genai_prices.calc_price(usage, model, provider_id=provider, price_context=context).total_price)


@pytest.fixture
def ledger_of(memory):
    """The ledger of one request, whose response has these fields in place of the test provider's."""

    def answer(wire, asked, declared=None, **fields):
        chat = memory.conversation(None, Profile(wire=wire, model=asked, provider=declared))
        with chat.turn("Hi") as turn:
            turn.record(Provider().respond(wire, turn.request().body, model=asked) | fields)
        return chat.ledger()

    return answer


LLAMA, R1 = "meta-llama/llama-3.3-70b-instruct", "deepseek/deepseek-r1"
# The model asked for, the declared provider, the response's own fields, and the price list's model and provider.
ANSWERS = {
    "a deployment": ("mine", None, {"model": "gpt-4o-2024-11-20"}, ("gpt-4o", "openai")),
    "a gateway's alias": ("gpt-5.5", None, {"model": "gpt-4.1-mini"}, ("gpt-4.1-mini", "openai")),
    "a router": ("openrouter/auto", None, {"model": LLAMA, "id": "gen-1"}, (LLAMA, "openrouter")),
    "a declared provider": ("openai/gpt-oss-120b", "groq", {}, ("openai/gpt-oss-120b", "groq")),
    "a provider's mark": ("openai/gpt-oss-120b", None, {"x_groq": {}}, ("openai/gpt-oss-120b", "groq")),
    "a dated version": (
        "mistral-large-latest",
        None,
        {"model": "mistral-large-2411"},
        ("mistral-large-2411", "mistral"),
    ),
    "a service tier": ("gpt-5.5", None, {"service_tier": "flex"}, ("gpt-5.5", "openai", {"service_tier": "flex"})),
}


@pytest.mark.parametrize("case", ANSWERS)
def test_the_price_is_that_of_who_answered(ledger_of, case):
    asked, declared, fields, price = ANSWERS[case]
    ledger = ledger_of("openai-chat", asked, declared, usage=CHAT_TOKENS, **fields)
    assert (ledger[0].cost, ledger.notes) == (pytest.approx(listed(*price)), [])
    assert listed("gpt-5.5", "openai") != ledger[0].cost > 0


@pytest.mark.parametrize(
    ("asked", "declared", "fields", "cost"),
    [
        ("gpt-oss-20b", "vllm", {}, 0),
        ("gpt-4o", None, {"system_fingerprint": "fp_ollama"}, 0),
        ("gpt-4o", None, {"timings": {"predicted_n": 100}}, 0),
        (f"{R1}:free", "openrouter", {"model": R1}, 0),
        ("gpt-oss-20b", None, {}, None),
        ("deepseek-r1:8b", None, {}, None),
        (LLAMA, None, {}, None),
        ("gpt-4o", None, {"model": "qwen3.6-27b"}, None),
    ],
)
def test_a_local_or_free_model_costs_nothing_or_has_no_price(ledger_of, asked, declared, fields, cost):
    ledger = ledger_of("openai-chat", asked, declared, usage=CHAT_TOKENS, **fields)
    assert (ledger[0].cost, ledger.totals.unpriced) == (cost, cost is None)
    assert ["Profile(provider=)" in note for note in ledger.notes] == [True] * (cost is None)


@pytest.mark.parametrize("model", ["claude-opus-5-5", "global.anthropic.claude-opus-5-5"])
def test_claude_through_a_bedrock_client_has_bedrocks_price_for_its_region(memory, model):
    chat = memory.conversation("c", Profile(wire="anthropic", model=model))
    with Server() as server, chat.turn("Hi") as turn:
        response = Provider().respond("anthropic", chat.payload().body) | {"model": "claude-opus-5-5", "usage": TOKENS}
        server.provider.script(Say(response=response))
        turn.send(clients.anthropic_bedrock(server))
    assert chat.ledger()[0].cost == pytest.approx(listed(model, "aws"))
    assert listed("claude-opus-5-5", "aws") > listed("global.anthropic.claude-opus-5-5", "aws")


def test_an_advisors_pass_has_the_advisors_price(ledger_of):
    advice = {"input_tokens": 2564, "output_tokens": 99}
    steps = [{"type": "message", **TOKENS}, {"type": "advisor_message", "model": "claude-fable-5", **advice}]
    steps.append({"type": "compaction", **advice})
    own = listed("claude-sonnet-5", "anthropic") + listed("claude-sonnet-5", "anthropic", **advice)
    ledger = ledger_of("anthropic", "claude-sonnet-5", usage={**TOKENS, "iterations": steps})
    assert ledger[0].cost == pytest.approx(own + listed("claude-fable-5", "anthropic", **advice))
    steps[1]["model"] = "house-advisor"
    ledger = ledger_of("anthropic", "claude-sonnet-5", usage={**TOKENS, "iterations": steps})
    assert ledger[0].cost is None and "house-advisor" in ledger.notes[0]


def test_an_image_that_gemini_draws_has_the_image_rate(ledger_of):
    drawn = {"candidatesTokenCount": 1120, "candidatesTokensDetails": [{"modality": "IMAGE", "tokenCount": 1120}]}
    ledger = ledger_of("gemini", "gemini-3-pro-image-preview", usageMetadata={"promptTokenCount": 10, **drawn})
    assert ledger[0].cost == pytest.approx((10 * 2 + 1120 * 120) / 1e6)


def test_audio_has_the_audio_rates(ledger_of):
    details = {"prompt_tokens_details": {"audio_tokens": 900}, "completion_tokens_details": {"audio_tokens": 80}}
    ledger = ledger_of("openai-chat", "gpt-audio", usage=CHAT_TOKENS | details)
    assert ledger[0].cost == pytest.approx((100 * 2.5 + 900 * 32 + 20 * 10 + 80 * 64) / 1e6)


@pytest.mark.parametrize("said", [[{"modality": "AUDIO", "tokenCount": 800}], []], ids=["reported", "implied"])
def test_cached_audio_saves_at_the_audio_rate(ledger_of, said):
    model, audio = "gemini-3-flash-preview", {"input_tokens": 1000, "input_audio_tokens": 1000}
    usage = {"promptTokenCount": 1000, "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": 1000}]}
    entry = ledger_of(
        "gemini", model, usageMetadata=usage | {"cachedContentTokenCount": 800, "cacheTokensDetails": said}
    )[0]
    cost = listed(model, "google", **audio, cache_read_tokens=800, cache_audio_read_tokens=800)
    assert (entry.cost, entry.saved) == pytest.approx((cost, listed(model, "google", **audio) - cost))
    assert listed(model, "google", **audio) > listed(model, "google", input_tokens=1000)


def test_counts_that_do_not_add_up_are_priced_as_text_with_a_note(ledger_of):
    usage = CHAT_TOKENS | {"completion_tokens_details": {"audio_tokens": 5000}}
    ledger = ledger_of("openai-chat", "gpt-audio", usage=usage)
    assert ledger[0].cost == pytest.approx(listed("gpt-audio", "openai")) and "do not add up" in ledger.notes[0]
