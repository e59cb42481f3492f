"""The ledger of real traffic. The expected statuses are model-labelled, from each recording's requests and usage."""

import pytest

import turnstore
from support import corpus
from support.recorded import play

EXPECTED = {
    "anthropic": {
        "writes_then_reads_the_prompt_cache": ["first write", "hit"],
        "cache_prefix_stable[messages-sonnet-4-6]": ["first write", "hit"],
        "cache_prefix_stable[automatic-sonnet-5]": ["hit", "hit"],  # the provider's own tools inflate the first
        "test_anthropic_to_google_deferred_capability_history_replay": ["uncached", "first write", "hit"],
        "test_inline_system_prompt_cache_prefix_is_reused": ["first write", "hit"],
    },
    "openai-chat": {
        "test_openai_chat_prompt_cache_e2e": ["first write", "hit"],
        "test_deepseek_deferred_capability_with_thinking": ["hit", "avoidable miss", "hit"],  # it adds a tool
        "test_openrouter_cache_messages_anthropic_real_api": ["first write", "hit"],
    },
    "openai-responses": {
        "reuses_the_prompt_cache_with_a_shared_key": ["first write", "hit"],
        "test_openai_responses_prompt_cache_e2e": ["first write", "hit"],
        "test_openai_responses_model_web_search_tool.yaml": ["hit", "hit"],
        "test_openai_responses_thinking_with_code_execution_tool.yaml": ["hit", "uncached"],  # 793 tokens
    },
    "bedrock-converse": {
        "test_bedrock_cache_write_and_read": ["first write", "hit"],
        "test_bedrock_cache_messages_with_image_as_last_content": ["first write", "hit"],
        "test_bedrock_single_tool_choice_preserves_cache[anthropic]": ["hit"] * 4,
    },
    "gemini": {"test_mixed_content_ordering[google_2_5]": ["uncached", "hit"]},
}


@pytest.mark.parametrize("wire", turnstore.WIRES)
def test_statuses_agree_with_what_real_providers_reported(memory, wire):
    labelled = {}
    for number, recording in enumerate(corpus.recordings(wire)):
        ledger = play(memory, f"{number}", wire, recording)[1].ledger(forks=True)
        assert len(ledger) == len(recording["exchanges"])
        labelled |= {name: [e.status for e in ledger] for name in EXPECTED[wire] if name in recording["source"]}
        for entry in ledger:
            read, written = (entry.usage.cache_read, entry.usage.cache_write) if entry.usage else (0, 0)
            if read:
                assert entry.status in ("hit", "partial miss") or (written or entry.usage.input) > read, recording[
                    "source"
                ]
            else:
                assert entry.status not in ("hit", "partial miss", "expired"), recording["source"]
            assert entry.status != "uncached" or not written
            unmarked = entry.pattern in ("caching_off", "marker_misplaced")
            accident = entry.broke and not entry.broke.deliberate
            assert not entry.wasted_tokens or accident or unmarked, recording["source"]
            assert entry.pattern != "caching_off" or not (read or written), recording["source"]
    assert labelled == EXPECTED[wire]
    listed = [listing.usage for listing in memory.conversations()]
    assert memory.ledger().totals.usage[:3] == tuple(map(sum, zip(*listed, strict=True)))[:3]
