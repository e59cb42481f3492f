"""The real transcripts, against counts that are taken from the files here."""

import json
from datetime import datetime

import pytest

import turnstore
from support import corpus
from support.provider import refusal
from support.transcripts import contents, next_request, write_lines
from turnstore.importers import import_file, import_files
from turnstore_projections.format.events import FLAWED

# The branches of each, from reading the files.
CLAUDE_CODE = {"compaction": 1, "long-thinking": 1, "parallel-tools": 1, "rewind-branch": 2, "sidechain": 2}
CODEX = ("crud", "image")


def branches_of(store, id):
    return [store.branch(node.id) for node in store.branch(id).tree()]


def own_messages(store, id):
    return [m for branch in branches_of(store, id) for m in branch.transcript() if m.branch == branch.id]


def assert_sendable(store, id):
    for branch in branches_of(store, id):
        assert branch.requests() == [], "an imported turn is not a recorded request"
        request = next_request(branch)
        assert refusal(request.wire, request.body) is None


@pytest.mark.parametrize("name", CLAUDE_CODE)
def test_a_claude_code_sample_keeps_its_tree_messages_times_and_usage(memory, name):
    file = f"transcripts/claude-code/{name}.jsonl"
    users = [record for record in corpus.lines(file) if record["type"] == "user"]
    replies = {r["message"]["id"]: r["message"] for r in corpus.lines(file) if r["type"] == "assistant"}
    blocks = [b for r in corpus.lines(file) if r["type"] == "assistant" for b in r["message"]["content"]]

    (imported,) = import_file(memory, corpus.path(file)).conversations

    stored = own_messages(memory, imported.id)
    assistant = [message for message in stored if message.role == "assistant"]
    assert imported.id == users[0]["sessionId"]
    assert len(branches_of(memory, imported.id)) == CLAUDE_CODE[name] == imported.forks + 1
    assert len(stored) == imported.added == len(users) + len(replies)
    assert sorted(json.dumps(b) for m in assistant for b in m.data["content"]) == sorted(map(json.dumps, blocks))
    assert sum(m.kind == "summary" for m in stored) == sum(bool(r.get("isCompactSummary")) for r in users)
    assert {m.kind for m in stored} <= {"message", "summary"}
    assert sorted(m.time for m in stored if m.role != "assistant") == sorted(
        datetime.fromisoformat(record["timestamp"]) for record in users
    )
    assert sum(m.usage.output for m in assistant) == sum(reply["usage"]["output_tokens"] for reply in replies.values())
    assert_sendable(memory, imported.id)


def test_a_rewind_forks_where_the_two_questions_share_their_history(memory):
    (imported,) = import_file(memory, corpus.path("transcripts/claude-code/rewind-branch.jsonl")).conversations
    root, fork = branches_of(memory, imported.id)
    shared = [message for message in fork.transcript() if message.branch == root.id]
    assert shared[-1].text.startswith("Got it. One idea file")
    assert root.transcript()[len(shared)].text.startswith("I actually don't like")
    assert fork.transcript()[len(shared)].text.startswith("I very much like")


@pytest.mark.parametrize("name", CODEX)
def test_a_codex_sample_keeps_its_items_instructions_and_usage(memory, name):
    file = f"transcripts/codex/{name}.jsonl"
    payloads = [record["payload"] for record in corpus.lines(file)]
    items = [record["payload"] for record in corpus.lines(file) if record["type"] == "response_item"]
    inputs = [item for item in items if item.get("role") in ("user", "developer") or item["type"].endswith("_output")]
    totals = [p["info"]["total_token_usage"] for p in payloads if p.get("info")]

    (imported,) = import_file(memory, corpus.path(file)).conversations

    (branch,) = branches_of(memory, imported.id)
    stored = branch.transcript()
    assert [item for message in stored for item in message.items] == items
    assert len(stored) == len(inputs) + len({total["total_tokens"] for total in totals})
    assert branch.profile.system == payloads[0]["base_instructions"]["text"]
    assert branch.profile.model == "gpt-5.2-codex"
    assert sum(m.usage.total_input for m in stored if m.usage) == totals[-1]["input_tokens"]
    assert sum(m.usage.cache_read for m in stored if m.usage) == totals[-1]["cached_input_tokens"]
    assert_sendable(memory, imported.id)


def test_the_chatgpt_sample_has_a_branch_for_each_leaf_and_the_current_one_first(memory):
    file = corpus.path("transcripts/chatgpt/conversations.json")
    given = json.loads(file.read_bytes())

    report = import_file(memory, file)

    assert [each.id for each in report.conversations] == [conversation["id"] for conversation in given]
    for conversation in given:
        nodes, id = conversation["mapping"], conversation["id"]
        roles = {key: node["message"] and node["message"]["author"]["role"] for key, node in nodes.items()}
        counted = [
            key
            for key, node in nodes.items()
            if node["message"]
            and node["message"]["content"].get("parts") != [""]
            and not roles[key] == roles[node["parent"]] == "tool"
        ]
        assert len(own_messages(memory, id)) == len(counted)
        assert len(branches_of(memory, id)) == sum(not node["children"] for node in nodes.values())
        last, current = memory.branch(id).transcript()[-1], nodes[conversation["current_node"]]["message"]
        assert last.text == current["content"]["parts"][0]
        assert last.time.timestamp() == pytest.approx(current["create_time"], abs=1e-3)
        assert max(m.time.timestamp() for m in own_messages(memory, id)) <= conversation["update_time"] + 1
        assert memory.branch(id).metadata["title"] == conversation["title"]
        assert_sendable(memory, id)


def test_importing_every_sample_again_changes_nothing(store):
    first = import_files(store, corpus.path("transcripts"))
    before = contents(store)
    again = import_files(store, corpus.path("transcripts"))
    assert [report.error for report in first] == [None] * 8
    assert [(c.added, c.present) for r in again for c in r.conversations] == [
        (0, c.added) for r in first for c in r.conversations
    ]
    assert contents(store) == before
    assert store.verify().ok


@pytest.mark.parametrize("name", ["claude-code/parallel-tools", "claude-code/long-thinking", "codex/image"])
def test_a_sample_imported_as_it_grows_holds_the_same_blocks_and_stays_sendable(memory, tmp_path, name):
    records, file = corpus.lines(f"transcripts/{name}.jsonl"), tmp_path / "growing.jsonl"
    for count in (*range(7, len(records), 7), len(records)):
        (imported,) = import_file(memory, write_lines(file, records[:count])).conversations

    def parts(store):
        return sorted(repr(p) for m in own_messages(store, imported.id) for p in m.tool_calls + m.tool_results)

    with turnstore.open(":memory:") as whole:
        import_file(whole, file)
        assert parts(memory) == parts(whole)
    assert len(branches_of(memory, imported.id)) == 1
    assert {message.kind for message in own_messages(memory, imported.id)} == {"message"}
    assert_sendable(memory, imported.id)


def test_every_trajectory_comes_back_equal_with_its_key_order(memory):
    for name in ("tau-bench-airline", "swe-smith"):
        file = f"trajectories/{name}.jsonl"
        report = import_file(memory, corpus.path(file), model="gpt-4o")
        for line, imported in zip(corpus.lines(file), report.conversations, strict=True):
            branch = memory.branch(imported.id)
            body = json.loads(branch.payload().body)
            assert json.dumps(body["messages"]) == json.dumps(line["messages"])
            assert "source" not in body
            assert branch.metadata["source"] == line["source"]


@pytest.mark.parametrize("wire", turnstore.WIRES)
def test_recorded_request_bodies_are_detected_and_extended_by_their_payloads(memory, tmp_path, wire):
    """One in five, for speed. Passed over: bodies with results whose calls only the provider has, and with
    messages that their wire mends before sending, such as blank ones."""
    checked = 0
    for number, (_, exchange) in enumerate(corpus.accepted(wire)[::5]):
        body, file = exchange["request"], tmp_path / f"{number}.json"
        file.write_text(json.dumps(body))
        report = import_file(memory, file, model=exchange["model"])
        if not report.conversations or any("no call" in reason for reason in report.left_out):
            continue
        payload = memory.branch(str(number)).payload()
        assert payload.wire == wire
        if any(message.event.traits & FLAWED for message in memory.branch(str(number)).transcript()):
            continue
        key = {name: value for name, value in json.loads(payload.body).items() if name == "prompt_cache_key"}
        comparison = turnstore.compare(key | body, payload.body, wire=wire)
        assert comparison.extends, comparison
        checked += 1
    assert checked > 30
