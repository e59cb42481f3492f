"""What a person can read of a model's reasoning."""

import pytest

from support.agents import profile, talk
from support.provider import WIRES, Say
from turnstore_projections.wires import wire_named
from turnstore_projections.wires.neutral import Opaque


def reasoning_in(parts):
    return [part.text for part in parts if isinstance(part, Opaque) and part.what == "reasoning"]


@pytest.mark.parametrize("wire", [wire for wire in WIRES if wire != "openai-chat"])
def test_a_replys_reasoning_has_its_text_and_stays_out_of_the_replys_own(memory, wire):
    chat = memory.conversation("thinker", profile(wire))
    talk(chat, "Why?", Say("Because.", thinking="First this.\nThen that."))
    reply = chat.transcript()[-1]
    assert (reasoning_in(reply.parts), reply.text) == (["First this.\nThen that."], "Because.")


@pytest.mark.parametrize(
    "fields",
    [
        {"reasoning_content": "Hmm."},
        {"reasoning": "Hmm.", "reasoning_details": [{"type": "reasoning.text", "text": "Hmm."}]},
        {"reasoning_details": [{"type": "reasoning.encrypted", "data": "x"}, {"summary": "Hmm."}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "Hmm.", "signature": "x"}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hmm."}]}]},
    ],
)
def test_each_chat_providers_form_of_reasoning_is_read_once(fields):
    item = {"role": "assistant", "content": "Because.", **fields}
    assert reasoning_in(wire_named("openai-chat").read([item])) == ["Hmm."]
