"""Streams as bytes: server-sent events, and AWS's binary event streams."""

import base64
import json
import re
import struct
import zlib


def encode(value):
    """Compact UTF-8, except that a lone surrogate, which only a script can put there, goes out escaped."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def is_binary(request):
    return request.wire == "bedrock-converse" or request.platform == "bedrock"


def frames(request, events):
    if request.wire == "bedrock-converse":
        return [_aws_frame(name, fields) for event in events for name, fields in event.items()]
    if request.platform == "bedrock":
        return [_aws_frame("chunk", {"bytes": base64.b64encode(encode(event)).decode()}) for event in events]
    if request.wire == "gemini":
        return [b"data: %s\r\n\r\n" % encode(event) for event in events]
    if request.wire == "openai-chat":
        return [*(b"data: %s\n\n" % encode(event) for event in events), b"data: [DONE]\n\n"]
    return [b"event: %s\ndata: %s\n\n" % (event["type"].encode(), encode(event)) for event in events]


def canned_frames(request, sse):
    if is_binary(request):
        return frames(request, events_of(request.wire, sse))
    return [frame.encode() for frame in re.split(r"(?<=\n\n)|(?<=\r\n\r\n)", sse) if frame]


def events_of(wire, sse):
    """The events in an SSE text. Converse's are given as {name: fields}."""
    events = []
    for frame in sse.replace("\r\n", "\n").split("\n\n"):
        data = "\n".join(re.findall(r"^data: ?(.*)", frame, re.MULTILINE))
        if data and data != "[DONE]":
            name = re.search(r"^event: ?(.*)", frame, re.MULTILINE)
            events.append({name[1]: json.loads(data)} if wire == "bedrock-converse" else json.loads(data))
    return events


def _aws_frame(name, fields):
    kind = "exception" if name.endswith("Exception") else "event"
    named = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH{len(value)}s", len(key), key.encode(), 7, len(value), value.encode())
        for key, value in named.items()
    )
    payload = encode(fields)
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))
