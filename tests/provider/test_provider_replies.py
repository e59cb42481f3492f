"""What the test provider says, and what its prompt cache reports."""

import pytest

from support.provider import MODELS, OTHER_MODELS, WIRES, Provider, Refused, Say, schema_problems

MARKED = ("anthropic", "bedrock-converse")


def body(wire, *texts, marks=(-1,), **fields):
    """Alternating messages, with cache markers on those at `marks` where the wire has markers."""
    messages = []
    for at, text in enumerate(texts):
        role, is_marked = ("user", "assistant")[at % 2], at in marks or at - len(texts) in marks
        content = {
            "anthropic": [
                {"type": "text", "text": text} | ({"cache_control": {"type": "ephemeral"}} if is_marked else {})
            ],
            "bedrock-converse": [{"text": text}] + [{"cachePoint": {"type": "default"}}] * is_marked,
        }.get(wire, text)
        as_gemini = {"role": role.replace("assistant", "model"), "parts": [{"text": text}]}
        messages.append(as_gemini if wire == "gemini" else {"role": role, "content": content})
    name = {"gemini": "contents", "openai-responses": "input"}.get(wire, "messages")
    return {name: messages, **({"max_tokens": 9} if wire == "anthropic" else {}), **fields}


def cache_read(provider, wire, request, **options):
    match provider.respond(wire, request, **{"model": MODELS[wire]} | options):
        case {"usageMetadata": counts}:
            return counts.get("cachedContentTokenCount", 0)
        case {"usage": {"cache_read_input_tokens": read} | {"cacheReadInputTokens": read}}:
            return read
        case {"usage": {"prompt_tokens_details": details} | {"input_tokens_details": details}}:
            return details["cached_tokens"]


LONG = "word " * 800  # 1,000 tokens


@pytest.mark.parametrize("wire", WIRES)
def test_only_the_same_prefix_account_and_model_read_the_cache(wire):
    provider, longer = Provider(), body(wire, LONG, "Yes.", "And?")
    assert cache_read(provider, wire, body(wire, LONG)) == 0
    assert cache_read(provider, wire, body(wire, LONG + "!", "Yes.", "And?")) == 0
    assert cache_read(provider, wire, longer, account="other") == 0
    assert cache_read(provider, wire, longer, model=OTHER_MODELS[wire]) == 0
    assert 1000 <= cache_read(provider, wire, longer) < 1015
    provider.cache.clear()
    assert cache_read(provider, wire, longer) == 0


@pytest.mark.parametrize("wire", WIRES)
def test_a_prompt_under_the_minimum_is_not_cached(wire):
    provider = Provider(cache_minimum=2000)
    assert [cache_read(provider, wire, body(wire, LONG)) for _ in range(2)] == [0, 0]


@pytest.mark.parametrize("wire", MARKED)
@pytest.mark.parametrize(
    ("first", "added", "second", "hits"),
    [
        ((), 2, (-1,), False),
        ((0,), 2, (), False),
        ((0,), 18, (-1,), True),
        ((0,), 20, (-1,), False),
        ((0,), 20, (0,), True),
    ],
)
def test_a_hit_needs_a_marker_within_twenty_blocks_of_an_earlier_one(wire, first, added, second, hits):
    provider = Provider()
    cache_read(provider, wire, body(wire, LONG, marks=first))
    assert bool(cache_read(provider, wire, body(wire, LONG, *["More."] * added, marks=second))) == hits


def test_anthropics_top_level_marker_marks_the_end_and_input_excludes_what_is_cached():
    request = body("anthropic", LONG, marks=(), cache_control={"type": "ephemeral"})
    usage = Provider().respond("anthropic", request, model="claude")["usage"]
    assert usage["input_tokens"] == 0
    assert usage["cache_creation_input_tokens"] == usage["cache_creation"]["ephemeral_5m_input_tokens"] > 1000


@pytest.mark.parametrize("wire", ["openai-chat", "openai-responses"])
def test_cache_keys_do_not_share(wire):
    provider = Provider()
    hits = [bool(cache_read(provider, wire, body(wire, LONG, prompt_cache_key=key))) for key in "aba"]
    assert hits == [False, False, True]


def test_the_script_comes_before_the_brain_and_a_refusal_uses_neither():
    provider = Provider()

    def ask(*texts):
        return provider.respond("openai-chat", body("openai-chat", *texts), model="m")["choices"][0]["message"][
            "content"
        ]

    assert [ask("Hi"), ask("Hi")] == ["Reply 1.", "Reply 2."]
    provider.script(Say("Scripted."))
    provider.brain = lambda received: Say(received.json["messages"][-1]["content"].upper())
    with pytest.raises(Refused):
        ask()
    assert [ask("Hi"), ask("Hi")] == ["Scripted.", "HI"]
    assert (len(provider.received), len(provider.refusals)) == (5, 1)


@pytest.mark.parametrize("wire", WIRES)
def test_a_stream_without_a_socket_stops_at_its_cut(wire):
    def events(say):
        return Provider().stream_events(wire, body(wire, "Hi"), model=MODELS[wire], say=say)

    assert events(Say("One two three.", cut_after=2)) == events(Say("One two three."))[:2]


@pytest.mark.parametrize("stop", [None, "length", "refusal"])
@pytest.mark.parametrize("wire", ["anthropic", "openai-chat", "openai-responses", "gemini"])
def test_a_response_fits_the_sdks_own_type(wire, stop):
    from anthropic.types.beta import BetaMessage
    from google.genai.types import GenerateContentResponse
    from openai.types.chat import ChatCompletion
    from openai.types.responses import Response

    types = {"anthropic": BetaMessage, "openai-chat": ChatCompletion, "openai-responses": Response}
    say = Say("Yes.", calls=[("f", {"a": 1})], thinking="Hm.", compaction="So far.", stop=stop)
    response = Provider().respond(wire, body(wire, "Hi"), model=MODELS[wire], say=say)
    assert types.get(wire, GenerateContentResponse).model_validate(response)


@pytest.mark.parametrize(
    ("wire", "message", "problem"),
    [
        ("anthropic", {"role": "user", "content": [{"type": "text", "text": 1}]}, "content[0].text: 1 is not str"),
        ("anthropic", {"role": "user", "content": [{"type": "tool_result"}]}, "tool_use_id: required"),
        ("anthropic", {"role": "user", "content": [{"type": "text", "text": "", "odd": 1}]}, "odd: unknown"),
        ("openai-chat", {"role": "tool", "content": "x"}, "tool_call_id: required"),
        ("openai-chat", {"role": "user", "content": [{"type": "image_url", "image_url": "x"}]}, "image_url: 'x'"),
        ("openai-responses", {"type": "function_call", "call_id": "a", "name": "f", "arguments": {}}, "arguments"),
        ("bedrock-converse", {"role": "robot", "content": []}, "is not one of"),
        ("bedrock-converse", {"role": "user", "content": [{"text": "x", "odd": 1}]}, "odd: unknown"),
        ("bedrock-converse", {"role": "user", "content": [{"toolUse": {"toolUseId": "a b"}}]}, "does not match"),
        ("bedrock-converse", {"role": "user", "content": [{"image": {"source": {"bytes": "?"}}}]}, "not base64"),
        ("gemini", {"role": "user", "parts": [{"odd": 1}]}, "parts.0.odd"),
        ("gemini", {"role": "user", "parts": [{"executableCode": {"language": "COBOL"}}]}, "COBOL"),
    ],
)
def test_a_fault_deep_in_a_body_is_a_schema_problem(wire, message, problem):
    request = body(wire, "Hi")
    assert schema_problems(wire, request, MODELS[wire]) == []
    next(iter(request.values())).append(message)
    assert problem in " ".join(schema_problems(wire, request, MODELS[wire]))
