import json

import pytest

import turnstore
from support import corpus
from support.recorded import compact, play, replayed


def history_first(body):
    key = next((key for key in ("messages", "input", "contents") if key in body), None)
    return compact({key: body[key], **body} if key else body)


SPELLINGS = [
    lambda body: json.dumps(body).encode(),
    lambda body: json.dumps(body, indent="\t", separators=(" ,", " :  ")).replace("\n", "\r\n").encode() + b"\n",
    history_first,
]


@pytest.mark.parametrize("wire", turnstore.WIRES)
def test_every_exchange_replays_byte_for_byte_however_it_is_spelt(memory, wire):
    for number, recording in enumerate(corpus.recordings(wire)):
        for name, spell in enumerate([compact, SPELLINGS[number % 3]]):
            sent, chat = play(memory, f"{number}-{name}", wire, recording, spell)
            assert replayed(memory, chat) == sent, recording["source"]
            assert all(isinstance(message.text, str) for message in chat.transcript())
    assert memory.verify().ok
