"""Driving the wires without a store: whole bodies from messages, and recorded streams as events."""

import json
from dataclasses import replace

from turnstore_projections.jsonio import dumps
from turnstore_projections.wires.base import RequestHead
from turnstore_projections.wires.neutral import Tool, ToolCall, ToolResult

PNG = b"\x89PNG\r\n\x1a\n" + bytes(16)
PDF = b"%PDF-1.4\n%%EOF"


def events_of(wire, stream):
    """A recorded stream of server-sent events. Bedrock's are wrapped in their names, as boto3 gives them."""
    events, name = [], None
    for line in stream.split("\n"):
        field, _, value = line.strip().partition(":")
        if field == "event":
            name = value.strip()
        elif field == "data" and value.strip() not in ("", "[DONE]"):
            events.append({name: json.loads(value)} if wire.name == "bedrock-converse" else json.loads(value))
    return events


def body_of(wire, model, history, tools=(), **params):
    layout = wire.arrange(RequestHead(model, "Be brief.", tools, params), "key")
    return {**layout.fields, wire.history_key: [*layout.lead, *history]}


def joined(items):
    return dumps(items)[1:-1]


def with_inserts(data, inserts):
    for offset, text in reversed(inserts):
        data = data[:offset] + text.encode() + data[offset:]
    return json.loads(b"[" + data + b"]")


def translated(source, messages, target, model):
    """A request on `target` for messages of `source`, with calls paired and roles bridged as the store would."""
    history, waiting, names, before, made = [], [], set(), None, 0
    for items in messages:
        role, parts = source.inspect(items).role, []
        for part in source.read(items):
            if isinstance(part, ToolCall):
                made += 1
                waiting.append((part.id, f"call_{made}", part.name))
                names.add(part.name)
                part = replace(part, id=f"call_{made}", kind="")
            elif isinstance(part, ToolResult):
                call = next((call for call in waiting if call[0] == part.id), None) or waiting[0]
                waiting.remove(call)
                part = replace(part, id=call[1], name=call[2], kind="")
            parts.append(part)
        role = "user" if role == "system" and not target.takes_system_messages else role
        written, _ = target.write(role, parts)
        if written and target.blocks_key and before == role == "tool":
            history[-1][target.blocks_key] += written.pop(0)[target.blocks_key]
        elif written:
            history += target.bridge(before, role, any(isinstance(part, ToolCall) for part in parts))
            before = role
        history += written
    return body_of(target, model, history, [Tool(name) for name in sorted(names)])
