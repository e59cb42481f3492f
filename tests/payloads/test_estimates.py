"""`Payload.estimated_tokens`. With `-s`, the test on the corpus prints the table of docs/agents.md."""

import re
from statistics import median, quantiles

import pytest

import turnstore
from support import corpus
from support.agents import exchange, profile, talk
from support.provider import WIRES
from support.recorded import play
from turnstore_projections.tokens import counted_input, estimate

MEDIA = re.compile(rb'"(image|document|video|file|image_url|input_(image|file|audio)|inline_?[dD]ata|file_?[dD]ata)"')


def answered_with(turn, tokens):
    turn.request()
    usage = {"input_tokens": 7, "cache_read_input_tokens": tokens - 7, "output_tokens": 1}
    content = [{"type": "text", "text": "Yes."}]
    turn.record({"role": "assistant", "content": content, "stop_reason": "end_turn", "usage": usage})


def test_it_starts_from_the_last_reported_usage_in_any_process(database, store):
    chat = store.conversation("c", profile())
    with chat.turn("One") as turn:
        answered_with(turn, 50_000)
    chat.append("word " * 800)
    assert 50_900 < chat.payload().estimated_tokens == database.open().branch("c").payload().estimated_tokens < 51_100
    assert chat.fork().payload().estimated_tokens == chat.payload().estimated_tokens
    chat.compact("So far.")
    assert chat.payload().estimated_tokens < 200


def test_context_that_has_left_is_not_counted(memory):
    chat = memory.conversation("c", profile())
    with chat.turn("One", context="word " * 8000) as turn:
        answered_with(turn, 50_000)
    assert 39_900 < chat.payload().estimated_tokens < 40_100


def test_another_models_count_is_not_used(memory):
    chat = memory.conversation("c", profile())
    with chat.turn("One") as turn:
        answered_with(turn, 50_000)
    assert chat.payload(profile=profile("gemini")).estimated_tokens < 200


@pytest.mark.parametrize("wire", WIRES)
def test_an_image_is_not_counted_by_its_bytes(memory, wire):
    chat = memory.conversation("c", profile(wire))
    talk(chat, "One")
    with chat.turn(turnstore.Image(b"\x89PNG\r\n\x1a\n" + bytes(400_000), "image/png")) as turn:
        assert 900 < exchange(turn)[0].payload.estimated_tokens < 1400


@pytest.mark.parametrize("wire", WIRES)
def test_the_error_on_recorded_traffic(memory, wire):
    errors = {"text": [], "media": [], "uncounted": []}
    for number, recording in enumerate(corpus.recordings(wire)):
        tree = play(memory, f"{number}", wire, recording)[1].tree()
        for request in (request for node in tree for request in memory.branch(node.id).requests()):
            # A provider that ran tools itself reports the sum of several prompts, which is no measure of this one.
            if request.reply and (true := counted_input(request.usage, request.reply.event.data)):
                payload = memory.branch(request.branch).payload(at=request.point)
                kind = "media" if MEDIA.search(payload.body) else "text"
                kind = "uncounted" if payload.estimated_tokens == estimate(payload.body) else kind
                errors[kind].append((abs(payload.estimated_tokens - true), true))
    print(f"\n| `{wire}` |", " | ".join(map(described, errors.values())), "|")
    assert median(error for error, _ in errors["text"]) < 100


def described(errors):
    """The median error, in tokens and as a share of its request, and the 90th percentile."""
    tokens, sizes = zip(*errors, strict=True)
    share = median(error / size for error, size in errors)
    ninetieth = quantiles(tokens, n=10, method="inclusive")[-1]
    return f"{median(tokens):,.0f} ({share:.0%}), {ninetieth:,.0f}; {len(sizes)} requests"
