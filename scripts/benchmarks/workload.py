"""The conversations to time: read from a file, or generated in the shape of a tool-using support agent's."""

import json
import random
import sys


def read_conversations(path):
    """JSON Lines, each a list of openai-chat messages or an object with `messages`."""
    try:
        lines = [json.loads(line) for line in path.read_text("utf-8-sig").split("\n") if line.strip()]
        return [line["messages"] if isinstance(line, dict) else line for line in lines]
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"Cannot read conversations from {path}: {error!r}. Give JSON Lines of openai-chat messages.")


def generated(count=150, seed=1):
    rng = random.Random(seed)
    vocabulary = ["".join(rng.choices("etaoinshrdlucmfwyp", k=rng.randint(2, 9))) for _ in range(5000)]
    weights = [1 / rank for rank in range(1, len(vocabulary) + 1)]

    def text(words):
        return " ".join(rng.choices(vocabulary, weights, k=1 + int(rng.expovariate(1 / words))))

    def tool_use():
        id = f"call_{rng.getrandbits(96):024x}"
        function = {"name": "look_up", "arguments": json.dumps({"query": text(6)})}
        records = [{"id": rng.getrandbits(24), "note": text(10)} for _ in range(rng.randint(1, 12))]
        yield {
            "role": "assistant",
            "content": None,
            "tool_calls": [{"id": id, "type": "function", "function": function}],
        }
        yield {"role": "tool", "tool_call_id": id, "content": json.dumps(records)}

    def conversation():
        yield {"role": "system", "content": system}
        for _ in range(rng.randint(3, 11)):
            yield {"role": "user", "content": text(20)}
            while rng.random() < 0.45:
                yield from tool_use()
            yield {"role": "assistant", "content": text(60)}

    system = " ".join(rng.choices(vocabulary, weights, k=900))
    return [list(conversation()) for _ in range(count)]
