"""Prints a model server's own count of cached tokens for forks of a long history, and for a control.

It exits with 1 unless each fork, and a turn after reopening the store, reads at least 95% of its input from the
cache, while the control reads under 10%. The key, if the server wants one, is taken from CACHE_PROOF_KEY.
"""

import argparse
import os
import random
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

import anthropic
import openai

import turnstore

WIRES = {"anthropic": "max_tokens", "openai-chat": "max_tokens", "openai-responses": "max_output_tokens"}
BOUNDARY = "The history above is for reference only."
CONTROL = "control: boundary in the system prompt"
FIRST = "first request"
GOODS = ["lamps", "chairs", "kettles", "books", "boots", "clocks", "plates", "rugs"]
TOWNS = ["Leeds", "Lyon", "Porto", "Graz", "Turin", "Ghent", "Bergen", "Cork"]


def history(wire, exchanges):
    """About 43 tokens an exchange."""
    rng, typed = random.Random(1), {"type": "message"} if wire == "openai-responses" else {}  # llama.cpp needs it
    for number in range(exchanges):
        goods, town = rng.choice(GOODS), rng.choice(TOWNS)
        yield {"role": "user", "content": f"Where is order {number}, the {goods} for {town}?"}
        answer = f"The {goods} left our depot {rng.randint(2, 9)} days ago, and should be in {town} by the weekend."
        yield {**typed, "role": "assistant", "content": answer}


def client_for(wire, url):
    key = os.environ.get("CACHE_PROOF_KEY") or "none"  # never the providers' own variables: this is another server
    if wire == "anthropic":
        return anthropic.Anthropic(base_url=url, api_key=key)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key)


def measure(wire, client, model, exchanges, database):
    """Each request's name and usage, in order."""

    def ask(branch, question):
        with branch.turn(question) as turn:
            return turn.send(client).usage

    # The run's own mark comes first, so that no earlier run can have warmed the cache.
    system = f"{uuid4().hex[:8]}. You are a support agent."
    agent = turnstore.Profile(wire=wire, model=model, system=system, params={WIRES[wire]: 16})
    with turnstore.open(database) as store:
        chat = store.conversation("proof", agent)
        chat.append(*history(wire, exchanges))
        yield FIRST, ask(chat, "Which order is next?")
        fork = chat.fork(boundary=BOUNDARY)
        yield "fork", ask(fork, "Which town came up most?")
        yield "fork of that fork", ask(fork.fork(boundary=BOUNDARY), "Which came up least?")
    with turnstore.open(database) as store:
        chat = store.conversation("proof")
        yield "turn after reopening the store", ask(chat, "Is anything late?")
        control = chat.fork(profile=replace(agent, system=f"{system} {BOUNDARY}"))
        yield CONTROL, ask(control, "Which town came up most?")


def report(wire, name, usage):
    """Prints a row, and returns whether it is as it should be."""
    if not usage or not usage.total_input:
        sys.exit(f"The server reports no token counts on the {wire} wire. Choose another with --wire.")
    share = usage.cache_read / usage.total_input
    good = share < 0.1 if name in (FIRST, CONTROL) else share >= 0.95
    verdict = "ok" if good else "FAILED"
    print(f"| {wire} | {name} | {usage.total_input} | {usage.cache_read} | {share:.1%} | {verdict} |", flush=True)
    return good


def main():
    parser = argparse.ArgumentParser(prog="scripts/cache-proof", description=__doc__)
    parser.add_argument("url", help="the server, such as http://127.0.0.1:8080")
    parser.add_argument("--model", default="default", help="its name there, if the server has several")
    parser.add_argument("--wire", choices=WIRES, action="append", help="all three by default")
    parser.add_argument("--exchanges", type=int, default=47, help="the history's length; 47 is about 2,000 tokens")
    args = parser.parse_args()
    url, results = args.url.strip().rstrip("/").removesuffix("/v1"), []
    print("| Wire | Request | Input tokens | From the cache | Share | Verdict |\n|---|---|---|---|---|---|")
    with TemporaryDirectory() as folder:
        for wire in dict.fromkeys(args.wire or WIRES):
            try:
                rows = measure(wire, client_for(wire, url), args.model, args.exchanges, Path(folder, f"{wire}.db"))
                results += [report(wire, name, usage) for name, usage in rows]
            except (anthropic.APIError, openai.APIError, turnstore.TurnstoreError) as error:
                sys.exit(f"The {wire} request to {url} failed: {error}\nCheck the server, or choose with --wire.")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
