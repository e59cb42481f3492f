"""Real traffic, which is kept outside the project: in `TURNSTORE_CORPUS`, or else `../shared/corpus`."""

import json
import os
from functools import cache
from pathlib import Path

import pytest

ROOT = Path(os.environ.get("TURNSTORE_CORPUS") or Path(__file__).resolve().parents[3] / "shared" / "corpus")


def path(relative):
    found = ROOT / relative
    if not found.exists():
        pytest.skip(f"the corpus has no {relative}; set TURNSTORE_CORPUS to a folder of recorded traffic")
    return found


@cache
def lines(relative):
    return [json.loads(line) for line in path(relative).read_bytes().splitlines()]


def recordings(wire):
    """Each is {"source", "exchanges": [{"model", "request", "response", "stream", "status"}]}."""
    return lines(f"exchanges/{wire}.jsonl")


def accepted(wire):
    """Every exchange that the provider accepted, with the name of its recording."""
    return [
        (r["source"], exchange) for r in recordings(wire) for exchange in r["exchanges"] if exchange["status"] == 200
    ]


def trajectories():
    """Each is {"source", "messages"}, in the openai-chat form."""
    return lines("trajectories/tau-bench-airline.jsonl") + lines("trajectories/swe-smith.jsonl")
