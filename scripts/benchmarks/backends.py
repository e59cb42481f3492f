"""Timing a framework on each of its stores. A contender is made with the bench, a kind and a history, and has:

`turn()`, which runs a question, a tool call and an answer on a model that takes no time; `restore()`, which gives the
seconds that a process with nothing cached takes to read the history; `close()`; `clock`, for its storage calls; and
`reads_first`, if the first of those is a read of the history.
"""

import os
from collections import defaultdict
from functools import wraps
from inspect import iscoroutinefunction
from statistics import median
from time import perf_counter

from .harness import seconds

TARGETS = {"Storage calls of a turn": 2, "Its read": 2, "Whole run": 1, "Cold restore": None}


class Clock:
    def __init__(self):
        self.calls = []  # the seconds of each

    def timed(self, function):
        @wraps(function)
        def call(*arguments, **options):
            start = perf_counter()
            result = function(*arguments, **options)
            self.calls.append(perf_counter() - start)
            return result

        @wraps(function)
        async def call_async(*arguments, **options):
            start = perf_counter()
            result = await function(*arguments, **options)
            self.calls.append(perf_counter() - start)
            return result

        return call_async if iscoroutinefunction(function) else call


def chat_history(bench, length):
    """At least so many openai-chat messages, ending with an answer. Call ids are made unique."""
    messages, steps = [], bench.steps()
    while len(messages) < length or messages[-1].get("tool_calls"):
        inputs, reply = next(steps)
        messages += [*inputs, reply]
    for place, message in enumerate(messages):
        if message.get("tool_calls"):
            made = place
            messages[place] = {
                **message,
                "tool_calls": [{**c, "id": f"{c['id']}_{made}"} for c in message["tool_calls"]],
            }
        elif message["role"] == "tool":
            messages[place] = {**message, "tool_call_id": f"{message['tool_call_id']}_{made}"}
    return messages


def contest(bench, ours, peers):
    """Rows against each peer that runs on the same kind of database. The contenders take turns."""
    for kind in bench.kinds:
        for length in [100] if bench.quick else [20, 1000]:
            history = chat_history(bench, length)
            contenders = [maker(bench, kind, history) for maker in (ours, *peers) if kind in maker.kinds]
            for work, times in _measure(contenders, 3 if bench.quick else 21).items():
                mine = median(times.pop(ours.name))
                for name, spent in times.items():
                    target = TARGETS[work] if length == 1000 else None
                    bench.versus(f"{work}, {length:,} messages", kind, mine, {name: median(spent)}, target)
            for contender in contenders:
                contender.close()


def _measure(contenders, rounds):
    times = defaultdict(lambda: defaultdict(list))
    for contender in contenders:
        contender.turn()
    for round in range(rounds):
        for contender in contenders:
            os.sync()  # so that no store's flush pays for another's writes
            contender.clock.calls.clear()
            times["Whole run"][contender.name].append(seconds(contender.turn))
            times["Storage calls of a turn"][contender.name].append(sum(contender.clock.calls))
            if contender.reads_first:
                times["Its read"][contender.name].append(contender.clock.calls[0])
            if round % 4 == 0:
                times["Cold restore"][contender.name].append(contender.restore())
    return times
