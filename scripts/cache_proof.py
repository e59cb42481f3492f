"""Prints a model server's own count of cached tokens for forks of a long history, and for a control.

Give a server's URL, with its key in CACHE_PROOF_KEY if it wants one. Or name hosted providers with --hosted, whose
keys their SDKs read as usual: ANTHROPIC_API_KEY, OPENAI_API_KEY, GOOGLE_API_KEY, or AWS's credentials and region.
Each hosted provider is sent about 170,000 tokens, most of them cached, at your expense. There it also runs a tool
loop, and with two or more it moves that conversation to the next provider and back.

It exits with 1 unless every request is accepted, each that extends another reads most of its input from the cache,
and the others read under 10%.

With --context it takes that many turns instead, each with over 2,000 tokens of new context. Each must read from the
cache most of the history that came before the previous turn's context.
"""

import argparse
import os
import random
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple
from uuid import uuid4

import turnstore

SERVER_WIRES = ("anthropic", "openai-chat", "openai-responses")
KEYS = {"anthropic": "ANTHROPIC_API_KEY", "gemini": "GOOGLE_API_KEY"} | dict.fromkeys(
    SERVER_WIRES[1:], "OPENAI_API_KEY"
)
BOUNDARY = "The history above is for reference only."
GOODS = ["lamps", "chairs", "kettles", "books", "boots", "clocks", "plates", "rugs"]
TOWNS = ["Leeds", "Lyon", "Porto", "Graz", "Turin", "Ghent", "Bergen", "Cork"]
TRACK = turnstore.Tool(
    "track",
    "Gives the code of the depot that holds an order now.",
    {"type": "object", "properties": {"order": {"type": "integer"}}, "required": ["order"]},
)
LONGEST_LOOP = 4
CONTEXT_LINES = 256  # of at least 8 tokens each

COLD, WARM = "cold", "warm"  # what a request should find in the cache


class Scale(NamedTuple):
    exchanges: int  # of about 43 tokens each
    answer_tokens: int
    warm_share: float
    pause: float  # seconds after a request, in which a provider's implicit cache can take it in


SERVER = Scale(exchanges=47, answer_tokens=16, warm_share=0.95, pause=0)
# Hosted caches take nothing under 4,096 tokens, may leave the last 2,050 unread, and their models reason first.
HOSTED = Scale(exchanges=350, answer_tokens=4096, warm_share=0.8, pause=3)


class Target(NamedTuple):
    profile: turnstore.Profile
    client: Any


class Unproven(Exception):
    """The run cannot go on, and this says why."""


def history(wire, exchanges, seed):
    rng = random.Random(seed)
    for number in range(exchanges):
        goods, town = rng.choice(GOODS), rng.choice(TOWNS)
        yield f"Where is order {number}, the {goods} for {town}?"
        answer = f"The {goods} left our depot {rng.randint(2, 9)} days ago, and should be in {town} by the weekend."
        yield {
            "openai-responses": {"type": "message", "role": "assistant", "content": answer},  # llama.cpp needs the type
            "bedrock-converse": {"role": "assistant", "content": [{"text": answer}]},
            "gemini": {"role": "model", "parts": [{"text": answer}]},
        }.get(wire, {"role": "assistant", "content": answer})


def context_for(turn):
    """Every turn's has the same lines in another order, and so as many tokens."""
    lines = [f"The {goods} for {town} are on the van." for goods in GOODS for town in TOWNS]
    lines *= CONTEXT_LINES // len(lines)
    return " ".join(["Notes:", *random.Random(turn).sample(lines, len(lines))])


def profile_for(wire, model, provider, scale, tools):
    limit = scale.answer_tokens
    params = {
        "openai-chat": {"max_completion_tokens" if provider == "openai" else "max_tokens": limit},
        "openai-responses": {"max_output_tokens": limit},
        "bedrock-converse": {"inferenceConfig": {"maxTokens": limit}},
        "gemini": {"generationConfig": {"maxOutputTokens": limit}},
    }.get(wire, {"max_tokens": limit})
    # The run's own mark comes first, so that no earlier run can have warmed the cache.
    system = f"{uuid4().hex[:8]}. You are a support agent."
    return turnstore.Profile(
        name=f"{wire}:{model}", wire=wire, model=model, provider=provider, system=system, params=params, tools=tools
    )


def server_client(wire, url):
    import anthropic
    import openai

    key = os.environ.get("CACHE_PROOF_KEY") or "none"  # never the providers' own variables: this is another server
    if wire == "anthropic":
        return anthropic.Anthropic(base_url=url, api_key=key)
    return openai.OpenAI(base_url=f"{url}/v1", api_key=key)


def hosted_client(wire):
    import anthropic
    import boto3
    import openai
    from google import genai

    if wire == "bedrock-converse":
        if not (session := boto3.Session()).region_name:
            raise Unproven("Bedrock needs a region. Set AWS_DEFAULT_REGION.")
        return session.client("bedrock-runtime")
    if not os.environ.get(KEYS[wire]):
        raise Unproven(f"The {wire} wire needs a key. Set {KEYS[wire]}.")
    return {"anthropic": anthropic.Anthropic, "gemini": genai.Client}.get(wire, openai.OpenAI)()


class Proof:
    """Sends the requests, and prints a row for each."""

    def __init__(self, scale):
        self.scale, self.failures = scale, 0

    def forks(self, target, database):
        with turnstore.open(database) as store:
            chat = store.conversation("proof", target.profile)
            # Each target has a history of its own, so that a switch to it cannot warm the cache for this one.
            chat.append(*history(target.profile.wire, self.scale.exchanges, seed=target.profile.name))
            self.ask(target, chat, "Which order is next?", "first request", COLD)
            fork = chat.fork(boundary=BOUNDARY)
            self.ask(target, fork, "Which town came up most?", "fork", WARM)
            self.ask(target, fork.fork(boundary=BOUNDARY), "Which came up least?", "fork of that fork", WARM)
        with turnstore.open(database) as store:
            chat = store.conversation("proof")
            self.ask(target, chat, "Is anything late?", "turn after reopening the store", WARM)
            control = chat.fork(profile=replace(target.profile, system=f"{target.profile.system} {BOUNDARY}"))
            self.ask(target, control, "Which town came up most?", "control: boundary in the system prompt", COLD)

    def contexts(self, target, chat, turns):
        """The context's size is the server's own count: that of the first request, less that of the same without it."""
        chat.append(*history(target.profile.wire, self.scale.exchanges, seed=target.profile.name))
        bare = self.ask(target, chat.fork(), "Where is order 0?", "turn 1 with no context", COLD).usage.total_input
        size = reusable = 0
        for number in range(turns):
            with chat.turn(f"Where is order {number}?", context=context_for(number)) as turn:
                name = f"turn {number + 1}, against the {reusable or bare} tokens before the last context"
                total = self.send(target, chat, turn, name, WARM, reusable or bare).usage.total_input
            size = size or total - bare
            reusable = total - size

    def tool_loop(self, target, chat):
        """The model can learn the depot's code from the tool alone, so its answer shows that the result reached it."""
        code = uuid4().hex[:6]
        with chat.turn("Use the track tool to find the depot that holds order 7, and tell me its code.") as turn:
            reply = self.send(target, chat, turn, "tool loop: the question", WARM)
            for _ in range(LONGEST_LOOP):
                if turn.done:
                    break
                for call in reply.tool_calls:
                    turn.tool_result(call.id, {"depot": code})
                reply = self.send(target, chat, turn, "tool loop: the result", WARM)
        self.row(target, "tool loop: the answer quotes the result", "| | |", code in reply.text.lower())

    def switch(self, home, away, chat):
        """`chat` holds a tool loop of the home provider's, with any reasoning that was signed there."""
        self.ask(away, chat, "Which order did you track?", f"switch from {home.profile.name}", COLD)
        self.ask(away, chat, "And at which depot was it?", "switch: the next turn", WARM)
        self.ask(home, chat, "Thank you. Is that all?", f"switch back from {away.profile.name}", WARM)

    def ask(self, target, branch, question, name, expected):
        at_home = branch.profile.name == target.profile.name
        with branch.turn(question, profile=None if at_home else target.profile) as turn:
            return self.send(target, branch, turn, name, expected)

    def send(self, target, branch, turn, name, expected, reusable=None):
        """`reusable` is how many tokens the cache could hold, where that is not the whole request."""
        try:
            reply = turn.send(target.client)
        except Exception as error:
            # The stored error holds no credential, which the SDK's own text may quote.
            latest = next((request for request in reversed(branch.requests()) if request.turn == turn.id), None)
            why = (latest and latest.error) or repr(error)
            raise Unproven(f"On {target.profile.name}, the request '{name}' failed: {why}") from None
        if not (usage := reply.usage) or not usage.total_input:
            raise Unproven(f"The server reports no token counts on {target.profile.name}. Choose another wire.")
        share = usage.cache_read / (reusable or usage.total_input)
        good = share < 0.1 if expected == COLD else share >= self.scale.warm_share
        self.row(target, name, f"| {usage.total_input} | {usage.cache_read} | {share:.1%}", good)
        time.sleep(self.scale.pause)
        return reply

    def row(self, target, name, figures, good):
        self.failures += not good
        print(f"| {target.profile.name} | {name} {figures} | {'ok' if good else 'FAILED'} |", flush=True)


def wire_and_model(text):
    wire, _, model = text.strip().partition(":")
    if wire.lower() not in turnstore.WIRES or not model:
        raise argparse.ArgumentTypeError(f"write WIRE:MODEL, where WIRE is one of {', '.join(turnstore.WIRES)}")
    return wire.lower(), model


def arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/cache-proof", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("url", nargs="?", help="the server, such as http://127.0.0.1:8080")
    where.add_argument("--hosted", type=wire_and_model, action="append", metavar="WIRE:MODEL", help="may be repeated")
    server = parser.add_argument_group("with a URL")
    server.add_argument("--model", default="default", help="its name there, if the server has several")
    server.add_argument("--wire", choices=SERVER_WIRES, action="append", help="all three by default")
    server.add_argument("--provider", help="as on a Profile, such as openrouter")
    server.add_argument(
        "--tools", action="store_true", help="run as for a hosted provider, switching between the wires"
    )
    parser.add_argument("--context", type=int, metavar="TURNS", help="prove turns with context, and not forks")
    parser.add_argument("--exchanges", type=int, help=f"the history's length: {SERVER[0]}, or hosted {HOSTED[0]}")
    parser.add_argument("--pause", type=float, help=f"seconds between requests: none, or hosted {HOSTED.pause}")
    return parser.parse_args()


def targets_of(args, scale, tools):
    if args.hosted:
        return [
            Target(profile_for(wire, model, "openai" if "openai" in wire else None, scale, tools), hosted_client(wire))
            for wire, model in dict.fromkeys(args.hosted)
        ]
    url = args.url.strip().rstrip("/").removesuffix("/v1")
    return [
        Target(profile_for(wire, args.model, args.provider, scale, tools), server_client(wire, url))
        for wire in dict.fromkeys(args.wire or SERVER_WIRES)
    ]


def prove(args, folder):
    """Returns how many rows failed."""
    with_tools = bool(args.hosted or args.tools)
    given = {name: value for name in ("exchanges", "pause") if (value := getattr(args, name)) is not None}
    proof = Proof((HOSTED if with_tools else SERVER)._replace(**given))
    targets = targets_of(args, proof.scale, [TRACK] if with_tools else [])
    print("| Target | Request | Input tokens | From the cache | Share | Verdict |\n|---|---|---|---|---|---|")
    for index, target in enumerate(targets):
        database, following = folder / f"{index}.db", targets[(index + 1) % len(targets)]
        if args.context:
            with turnstore.open(database) as store:
                proof.contexts(target, store.conversation("proof", target.profile), args.context)
            continue
        proof.forks(target, database)
        if with_tools:
            with turnstore.open(database) as store:
                proof.tool_loop(target, chat := store.conversation("proof"))
                if following is not target:
                    proof.switch(target, following, chat)
    if with_tools and len(targets) == 1 and not args.context:
        print("\nNo switch was checked: that takes a second provider.")
    return proof.failures


def main():
    args = arguments()
    try:
        with TemporaryDirectory() as folder:
            sys.exit(bool(prove(args, Path(folder))))
    except (Unproven, turnstore.TurnstoreError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
