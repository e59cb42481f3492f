"""Checks the ledger against bills and caches that it has no part in, and exits with 1 where they disagree."""

import argparse
import json
import sys
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit
from uuid import uuid4

import turnstore
from support import planted

TOLERANCE = 0.05


def prove_planted(conversations):
    """Half the conversations are clean, and the rest are shared among the releases that each have one fault."""
    faulty = conversations // 2 // (len(planted.HABITS) - 1)
    clean = conversations - faulty * (len(planted.HABITS) - 1)
    print("| Release | Conversations | Findings | Real rise | Waste | Error | Agrees |\n" + "|---" * 7 + "|")
    with TemporaryDirectory() as folder:
        open_store = partial(turnstore.open, Path(folder) / "planted.db")
        releases = []
        with open_store() as store:
            for release in planted.plant(open_store, faulty, clean):
                releases.append(release)
                findings = store.ledger(since=release.since, until=release.until).findings
                found = [(finding.pattern, finding.labels["release"]) for finding in findings]
                waste = sum(finding.wasted for finding in findings)
                error = waste / release.rise - 1 if release.rise else waste
                agrees = found == [(release.pattern, release.name)] * bool(release.pattern) and abs(error) <= TOLERANCE
                named = ", ".join(pattern for pattern, _ in found) or "none"
                money = f"${release.rise:.2f} | ${waste:.2f} | {error:+.1%}"
                yield row(agrees, release.name, faulty if release.pattern else clean, named, money)
            whole = store.ledger()
    named = {finding.pattern for finding in whole.findings} == {release.pattern for release in releases} - {None}
    rise, waste = sum(release.rise for release in releases), sum(finding.wasted for finding in whole.findings)
    money = f"${rise:.2f} | ${waste:.2f} | {waste / rise - 1:+.1%}"
    yield row(named and abs(waste / rise - 1) <= TOLERANCE, "all", conversations, len(whole.findings), money)


def row(agrees, *cells):
    print(f"| {' | '.join(map(str, cells))} | {'yes' if agrees else 'NO'} |", flush=True)
    return agrees


def words(seed, count):
    return " ".join(Random(seed).choices(planted.WORDS, k=count))


def tool(name, description="Use it when asked."):
    return {"type": "function", "function": {"name": name, "description": description, "parameters": {}}}


def replace_in(index, old, new):
    def change(body):
        body["messages"][index] = json.loads(json.dumps(body["messages"][index]).replace(old, new, 1))

    return change


# Each changes the third request of a conversation, and only that one. The fourth should then hit again.
CHANGES = {
    None: lambda body: None,
    "volatile_system": replace_in(0, "10:00", "10:05"),
    "system_changed": replace_in(0, "Be kind", "Be curt"),
    "tools_reordered": lambda body: body["tools"].reverse(),
    "tools_added": lambda body: body["tools"].insert(0, tool("cancel")),
    "tools_changed": lambda body: body["tools"][0]["function"].update(description="Never use it."),
    "keys_reordered": replace_in(2, r"\"query\": \"parcel\", \"limit\": 5", r"\"limit\": 5, \"query\": \"parcel\""),
    "message_rewritten": replace_in(1, "First", "Edited"),
    "tool_result_rewritten": replace_in(3, "Result", "Shortened"),
    "sliding_window": lambda body: body["messages"].__delitem__(slice(1, 5)),
}


def prove_llama(url):
    """llama.cpp counts the prompt's tokens that it took from its cache in `timings`, which the ledger never reads."""
    if urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1"):
        sys.exit("Give the address of a server on this machine.")
    print("| Change | Pattern | Statuses | Cached, by llama.cpp | Lost | Wasted | Agrees |\n" + "|---" * 7 + "|")
    with turnstore.open(":memory:") as store:
        for name, change in CHANGES.items():
            with turnstore.recording(store, str(name), timeout=600) as client:
                timings = list(converse(client, url, change))
            entries = list(store.branch(str(name)).ledger(forks=True))
            sizes = [each["cache_n"] + each["prompt_n"] for each in timings]
            # These statuses come from the counts alone: a hit finds nearly all that the request before it sent.
            lost = [max(before - each["cache_n"], 0) for before, each in zip(sizes, timings[1:], strict=False)]
            expected = [
                "hit" if tokens <= TOLERANCE * size else "miss" for tokens, size in zip(lost, sizes, strict=False)
            ]
            statuses = [entry.status.rpartition(" ")[2] for entry in entries[1:]]
            patterns = [entry.pattern for entry in entries]
            agrees = statuses == expected == ["hit", "miss" if name else "hit", "hit"]
            agrees &= (entries[0].status == "hit") == (timings[0]["cache_n"] >= timings[0]["prompt_n"])
            agrees &= patterns == [None, None, name, None]
            agrees &= [entry.usage.cache_read for entry in entries] == [each["cache_n"] for each in timings]
            cached = ", ".join(f"{each['cache_n']} of {size}" for each, size in zip(timings, sizes, strict=True))
            shown = ", ".join(entry.status for entry in entries)
            yield row(agrees, name or "none", patterns[2] or "none", shown, cached, lost[1], entries[2].wasted_tokens)


def converse(client, url, change):
    """Its prompt opens with a new id, since the server may still have those of an earlier run."""
    call = {"id": "call_1", "type": "function", "function": {"name": "search"}}
    call["function"]["arguments"] = json.dumps({"query": "parcel", "limit": 5})
    messages = [
        {"role": "system", "content": f"{uuid4().hex[:8]}: It is 10:00. Be kind. {words(0, 80)}"},
        {"role": "user", "content": f"First question: {words(1, 30)}"},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": f"Result: {words(2, 40)}"},
        {"role": "assistant", "content": "It is on its way."},
    ]
    body = {"model": "local", "max_tokens": 4, "tool_choice": "auto", "tools": [tool("search"), tool("refund")]}
    body["messages"] = messages
    for turn in range(4):
        messages.append({"role": "user", "content": f"Question {turn}: {words(10 + turn, 130)}"})
        if turn == 2:
            change(body)
        response = client.post(f"{url}/v1/chat/completions", json=body).raise_for_status().json()
        messages.append({"role": "assistant", "content": response["choices"][0]["message"]["content"] or "Yes."})
        yield response["timings"]


def main():
    parser = argparse.ArgumentParser(prog="scripts/ledger-proof", description=__doc__)
    proofs = parser.add_subparsers(dest="proof", required=True)
    plant = proofs.add_parser("planted", help="plant each pattern under a release, on the test provider's cache")
    plant.add_argument("--conversations", type=int, default=5000)
    llama = proofs.add_parser("llama.cpp", help="compare statuses with a llama-server's own counts")
    llama.add_argument("url", help="such as http://127.0.0.1:8080, of a server with one slot (-np 1)")
    args = parser.parse_args()
    results = prove_planted(args.conversations) if args.proof == "planted" else prove_llama(args.url.rstrip("/"))
    sys.exit(0 if all(list(results)) else 1)


if __name__ == "__main__":
    main()
