import json
import re
import shutil
import subprocess
import sys
from hashlib import sha256
from pathlib import Path

import pytest

import turnstore
from support import histories
from support.agents import talk
from support.provider import Server
from turnstore.audit.bundle import Bundle
from turnstore_projections.format import events as ev

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures" / "format-1"
BUNDLE = FIXTURES / "bundle.jsonl"


def digests_in(text):
    return {id: digest for digest, id in map(str.split, text.splitlines())}


def digests_of(bodies):
    return {id: sha256(body).hexdigest() for id, body in bodies.items()}


def check_bundle(*arguments):
    """With no site packages, so that it can use nothing but the standard library."""
    script = ROOT / "scripts" / "check_bundle.py"
    return subprocess.run([sys.executable, "-I", "-S", script, *arguments], capture_output=True, check=False)


@pytest.fixture
def expected():
    return digests_in((FIXTURES / "requests.sha256").read_text())


def test_the_page_lists_each_topics_fields_in_order():
    rows = re.findall(r"^\| `(\w+)` \|([^|]*)\|([^|]*)\|([^|]*)\|", (ROOT / "docs/format.md").read_text("utf-8"), re.M)
    listed = {topic: [re.findall(r"`(\w+)`", cell) for cell in cells] for topic, *cells in rows}
    for kind, topic in ev.TOPICS.items():
        content = kind._field_defaults
        blobs = [name for name, default in content.items() if isinstance(default, bytes)]
        envelope = [name for name in kind._fields[4:] if name not in content]
        assert listed.pop(topic) == [envelope, [name for name in content if name not in blobs], blobs], topic
    assert not listed


def test_the_fixture_has_every_topic_and_encoding():
    events = [line for line in map(json.loads, BUNDLE.read_bytes().splitlines()) if "topic" in line]
    assert {event["topic"] for event in events} == set(ev.TOPICS.values()) - {"metadata"}  # Format 1 lacks that.
    assert {"erased", "zlib", "text", "base64"} <= {key for event in events for key in event}
    assert any('"marks"' in event.get("fields", "") for event in events)


def test_a_database_of_format_1_still_replays_and_carries_on(expected, tmp_path):
    with turnstore.open(shutil.copy(FIXTURES / "store.sqlite", tmp_path)) as store:
        assert digests_of(histories.bodies(store)) == expected
        talk(store.branch("side"), "And now?")
        assert store.verify(seal=FIXTURES / "seal.json").ok


def test_a_bundle_of_format_1_still_replays(expected, store):
    assert Bundle(BUNDLE).verify(seal=FIXTURES / "seal.json").ok
    store.restore(BUNDLE)
    assert digests_of(histories.bodies(store)) == expected


def test_an_outsider_can_verify_and_replay_a_bundle(expected, memory, tmp_path):
    assert digests_in(check_bundle(BUNDLE).stdout.decode()) == expected
    histories.build(memory)
    memory.export(path := tmp_path / "new.jsonl")
    assert digests_in(check_bundle(path).stdout.decode()) == digests_of(histories.bodies(memory))
    assert check_bundle(path, "ticket@5").stdout == memory.replay("ticket@5").body

    changed = b"".join(path.read_bytes().replace(b"my order", b"my odour").splitlines(keepends=True)[:-1])
    path.write_bytes(changed + b'{"sha256":"%s"}\n' % sha256(changed).hexdigest().encode())
    assert b"the hash of ticket@4" in check_bundle(path).stderr
    assert [(problem.branch, problem.point) for problem in Bundle(path).verify().problems][:1] == [("ticket", 4)]


def test_an_outsider_can_replay_what_the_recording_client_kept(memory, tmp_path):
    marked = {"role": "user", "content": [{"type": "text", "text": "Née", "cache_control": {"type": "ephemeral"}}]}
    said = [{"role": "user", "content": "One"}, {"role": "assistant", "content": "Two"}]
    with Server() as server, turnstore.recording(memory, "seen") as client:
        for messages, indent in ((said[:1], None), ([*said, marked], 2)):
            body = json.dumps({"messages": messages, "model": "claude-opus-5-5", "max_tokens": 9}, indent=indent)
            client.post(f"{server.url}/v1/messages", content=body, headers={"x-api-key": "key"}).raise_for_status()
        sent = [received.body for received in server.provider.received]
    memory.export(path := tmp_path / "recorded.jsonl")
    ids = [entry.request for entry in memory.branch("seen").ledger(forks=True)]
    assert [check_bundle(path, id).stdout for id in ids] == sent
