"""Small transcripts in other programs' formats, for the importers' tests and benchmark."""

import json
from datetime import UTC, datetime, timedelta

START = datetime(2025, 3, 1, 9, tzinfo=UTC)


def write_lines(path, records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), "utf-8")
    return path


def text(words):
    return {"type": "text", "text": words}


def thinking():
    return {"type": "thinking", "thinking": "Hm.", "signature": "c2lnbmVk"}


def use(id):
    return {"type": "tool_use", "id": id, "name": "Read", "input": {"path": id}}


class Session:
    """Claude Code's records. Each method returns the new record's uuid; `parent` is the last record unless given."""

    def __init__(self, id="s1", prefix="r", **fields):
        self.fields, self.prefix, self.records = {"sessionId": id, **fields}, prefix, []

    def add(self, type, parent=..., **fields):
        if parent is ...:
            parent = self.records[-1]["uuid"] if self.records else None
        uuid, time = f"{self.prefix}{len(self.records)}", START + timedelta(seconds=len(self.records))
        head = {"parentUuid": parent, "type": type, "uuid": uuid, "timestamp": time.isoformat()}
        self.records.append(head | self.fields | fields)
        return uuid

    def user(self, content, **fields):
        return self.add("user", message={"role": "user", "content": content}, **fields)

    def reply(self, block, id=None, model="claude-sonnet-4-5", output=5, **fields):
        usage = {"input_tokens": 3, "cache_read_input_tokens": 100, "output_tokens": output}
        content = [text(block) if isinstance(block, str) else block]
        message = {"id": id or f"m{len(self.records)}", "role": "assistant", "model": model, "content": content}
        return self.add("assistant", message=message | {"usage": usage}, **fields)

    def result(self, id, content="ok", **fields):
        return self.user([{"tool_use_id": id, "type": "tool_result", "content": content}], **fields)

    def compact(self, summary):
        self.add("system", None, subtype="compact_boundary", logicalParentUuid=self.records[-1]["uuid"])
        return self.user(summary, isCompactSummary=True)

    def save(self, path, through=None):
        return write_lines(path, self.records[:through])


def busy_session():
    """A bit of everything: parallel and interleaved calls, a rewind, a subagent, a compaction and a change of model."""
    s = Session()
    s.user("first question é😀")
    s.reply(thinking(), id="one")
    a = s.reply(use("a"), id="one")
    s.reply(use("b"), id="one", output=9)
    s.result("b", "result b")
    s.result("a", "result a", parent=a)
    s.reply(use("c"), id="two")
    s.result("c", "result c")
    s.reply(use("d"), id="two", output=9)
    s.result("d", "result d")
    answer = s.reply("first answer")
    s.user("abandoned question")
    s.reply("abandoned answer")
    s.user("subagent task", parent=None, isSidechain=True)
    s.reply("subagent answer", isSidechain=True, model="claude-haiku-4-5")
    s.user("second question", parent=answer)
    s.reply("second answer")
    s.compact("the summary")
    s.user("third question")
    s.reply("third answer", model="claude-opus-4-5")
    return s


def rollout(*records, id="c1"):
    """Codex's records, from pairs of a type and a payload."""
    meta = ("session_meta", {"id": id, "base_instructions": {"text": "You are Codex."}})
    context = ("turn_context", {"model": "gpt-5.2-codex"})
    return [{"timestamp": START.isoformat(), "type": t, "payload": p} for t, p in (meta, context, *records)]


def codex_turn(question, answer):
    said = [("user", "input_text", question), ("assistant", "output_text", answer)]
    asked, answered = (
        ("response_item", {"type": "message", "role": role, "content": [{"type": kind, "text": words}]})
        for role, kind, words in said
    )
    return [asked, ("event_msg", {"type": "user_message", "message": question}), answered]


def chatgpt(id, nodes, current=None):
    """One conversation, from each node's id, parent, role and text."""
    mapping = {"root": {"parent": None, "message": None}}
    for key, parent, role, words in nodes:
        content = {"content_type": "text", "parts": [words]}
        message = {"author": {"role": role}, "content": content, "create_time": START.timestamp(), "recipient": "all"}
        mapping[key] = {"parent": parent, "message": message}
    return {"id": id, "title": "A title", "default_model_slug": "gpt-4o", "mapping": mapping, "current_node": current}


def contents(store):
    """All that imports put in a store, but for the times of writing: for comparing two of them."""
    return {
        node.id: (node.parent, node.forked_at, [(m.point, m.kind, m.data, m.usage) for m in branch.transcript()])
        for listing in store.conversations()
        for node in store.branch(listing.latest_branch).tree()
        if not node.deleted and (branch := store.branch(node.id))
    }


def texts(branch):
    return [message.text for message in branch.transcript()]


def next_request(branch):
    with branch.turn("And then?") as turn:
        return turn.request()


class PiSession:
    """pi's entries. Each method returns the new entry's id; `parent` is the last entry unless given."""

    def __init__(self, id="p1", api="anthropic-messages", model="claude-sonnet-4-5", **header):
        self.api, self.model, self.prefix = api, model, id
        self.records = [
            {"type": "session", "version": 3, "id": id, "timestamp": START.isoformat(), "cwd": "/w", **header}
        ]

    def add(self, type, parent=..., **fields):
        if parent is ...:
            parent = self.records[-1]["id"] if self.records[1:] else None
        id, time = f"{self.prefix}-{len(self.records)}", START + timedelta(seconds=len(self.records))
        self.records.append({"type": type, "id": id, "parentId": parent, "timestamp": time.isoformat(), **fields})
        return id

    def user(self, content, **fields):
        return self.add("message", message={"role": "user", "content": content}, **fields)

    def reply(self, *blocks, stop="stop"):
        content = [text(block) if isinstance(block, str) else block for block in blocks]
        usage = {"input": 3, "output": 5, "cacheRead": 100, "cacheWrite": 0}
        made_by = {"api": self.api, "model": self.model, "usage": usage, "stopReason": stop}
        return self.add("message", message={"role": "assistant", "content": content, **made_by})

    def result(self, id, words):
        result = {"toolCallId": id, "toolName": "bash", "content": [text(words)], "isError": False}
        return self.add("message", message={"role": "toolResult", **result})

    def save(self, path):
        return write_lines(path, self.records)


def claude_ai(id, *messages, **fields):
    """One conversation, from each message's id, parent, sender and blocks."""
    chat = [
        {"uuid": key, "sender": sender, "text": "", "created_at": START.isoformat(), "attachments": [], "files": []}
        | {"content": [text(block) if isinstance(block, str) else block for block in blocks]}
        | {"parent_message_uuid": parent or "00000000-0000-4000-8000-000000000000"}
        for key, parent, sender, *blocks in messages
    ]
    return {"uuid": id, "name": "A title", "chat_messages": chat, **fields}
