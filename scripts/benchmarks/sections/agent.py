"""An agent's calls, on a short branch and a long one."""

from itertools import count

import turnstore

from ..harness import PROFILE, Driver, duration, response_for, seconds, timed

PASSAGE = "The lamps left our depot on Monday. " * 250  # about 2,000 tokens
RESPONSE = response_for({"role": "assistant", "content": "It has shipped."})


def model(_request):
    return RESPONSE


def run(bench):
    for kind in bench.kinds:
        for messages in (20, 100 if bench.quick else 1000):
            place = bench.place(kind)
            with place.open() as store, place.open() as other:
                chat = store.conversation("chat", PROFILE)
                Driver(chat).grow(bench.steps(), messages)
                times = _times(store, chat, other.branch("chat"))
            bench.row(database=kind, messages=messages, **{name: duration(time) for name, time in times.items()})


def _times(store, chat, elsewhere):
    turns, request = count(), chat.requests(limit=1, reverse=True)[0]
    other_model = turnstore.Profile(wire="openai-chat", model="gpt-5.5")

    def steered():
        chat.enqueue("And the chairs?")
        chat.ask(model, "Where is it?")

    return {
        "ask": timed(lambda: chat.ask(model, "Where is it?")),
        "with_context": timed(lambda: chat.ask(model, "Where is it?", context=f"{next(turns)}. {PASSAGE}")),
        "with_queued_input": timed(steered),
        "two_workers_in_turn": timed(lambda: (chat, elsewhere)[next(turns) % 2].ask(model, "Where is it?")),
        "estimate": timed(lambda: chat.payload().estimated_tokens),
        "replay_as": timed(lambda: store.replay_as(request.id, other_model), runs=5),
        "clear_results": seconds(lambda: chat.clear_results("Cleared.")),
    }
