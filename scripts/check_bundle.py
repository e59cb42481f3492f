"""Verifies a bundle and replays its requests, from docs/format.md and the standard library alone.

python scripts/check_bundle.py BUNDLE            prints the SHA-256 of each request's body, and its id
python scripts/check_bundle.py BUNDLE REQUEST    prints that request's body

Of an encrypted conversation it checks the hashes, links, blobs and erasures, and replays nothing.
"""

import json
import sys
import zlib
from base64 import b64decode
from hashlib import sha256


def require(holds, what):
    if not holds:
        sys.exit(f"Damaged: {what}.")


def conversations(path):
    """Each conversation's line with its event lines by branch, and the blobs by name."""
    with open(path, "rb") as file:
        text = file.read().removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    *lines, closing = [line for line in text.split(b"\n") if line.strip()]
    require(lines[0] in (b'{"turnstore":"bundle","format":%d}' % version for version in (1, 2)), "the opening line")
    require(closing == b'{"sha256":"%s"}' % sha256(b"\n".join(lines) + b"\n").hexdigest().encode(), "the checksum")
    found, blobs = [], {}
    for line in map(json.loads, lines[1:]):
        if "conversation" in line:
            found.append((line, {branch["id"]: [] for branch in line["branches"]}))
        elif "blob" in line:
            blobs[bytes.fromhex(line["blob"])] = b64decode(line["base64"])
        elif "tombstone" in line:
            checksum, record = line["tombstone"][:64], line["tombstone"][64:]
            require(sha256(record.encode()).hexdigest() == checksum, "a tombstone")
        else:
            found[-1][1][line["branch"]].append(line)
    return found, blobs


def unpacked(packed):
    return zlib.decompress(packed[1:]) if packed[:1] == b"z" else packed[1:]


def shared(stored, tenant, blobs):
    """The blobs that content names, each checked against its name, and what follows the names."""
    end = 2 + 32 * int.from_bytes(stored[:2])
    names = [stored[start : start + 32] for start in range(2, end, 32)]
    for name in names:
        require(sha256(f"{tenant}\n".encode() + blobs.get(name, b"")).digest() == name, f"the blob {name.hex()}")
    return [blobs[name] for name in names], stored[end:]


def content_of(line, tenant, blobs):
    """The letter of the content's form, its stored bytes after the salt, and its body unless that is encrypted."""
    if "zlib" in line:
        return b"z", (stored := b64decode(line["zlib"])), zlib.decompress(stored)
    if "encrypted" in line:
        shared(stored := b64decode(line["encrypted"]), tenant, blobs)
        return b"e", stored, None
    if "sharing" in line:
        parts, inner = shared(stored := b64decode(line["sharing"]), tenant, blobs)
        cuts, _, body = unpacked(inner).partition(b"\n")
        for part, (offset, _) in reversed(list(zip(parts, json.loads(cuts), strict=True))):
            body = body[:offset] + unpacked(part) + body[offset:]
        return b"s", stored, body
    stored = line["fields"].encode() + b"\n" + (line["text"].encode() if "text" in line else b64decode(line["base64"]))
    return b"p", stored, stored


def opened(line, previous, tenant, blobs):
    """The event in a line, once its hash is right. An erased or encrypted one has no `fields` or `bytes`."""
    event = {"topic": line["topic"], "envelope": json.loads(line["envelope"]), "hash": bytes.fromhex(line["hash"])}
    event["erased"] = "erased" in line
    if event["erased"]:
        digest = bytes.fromhex(line["erased"])
    else:
        form, stored, body = content_of(line, tenant, blobs)
        digest = sha256(form + bytes.fromhex(line["salt"]) + stored).digest()
        if body is not None:
            fields, _, rest = body.partition(b"\n")
            event["fields"] = json.loads(fields)
            split = event["fields"].pop() if line["topic"] in ("profile", "message", "request") else 0
            event["bytes"] = [rest[:split], rest[split:]]  # Where a topic has only one such field, it is the last.
    hashed = previous + f"{line['topic']}\n{line['envelope']}\n".encode() + digest
    require(sha256(hashed).digest() == event["hash"], f"the hash of {line['branch']}@{line['point']}")
    return event


def check_branch(conversation, branch, lines, inherited, blobs):
    """The branch's events by point, inherited ones too."""
    id, first = branch["id"], branch["forked_at"] + 1
    events = {point: inherited[point] for point in range(1, first)}
    require([line["point"] for line in lines] == list(range(first, branch["head"] + 1)), f"the points of {id}")
    for line in lines:
        previous = events[line["point"] - 1]["hash"] if events else bytes(32)
        events[line["point"]] = opened(line, previous, conversation["tenant"], blobs)
    require(events[branch["head"]]["hash"].hex() == branch["hash"], f"the head of {id}")
    opening = ["forked", id, branch["parent"]] if branch["parent"] else ["created", conversation["tenant"], id]
    require([events[first]["topic"], *events[first]["envelope"][1:3]] == opening, f"the first event of {id}")
    own = {point: event for point, event in events.items() if point >= first}
    erasures = [event["envelope"] for event in own.values() if event["topic"] == "erasure"]
    destroyed = {point for erasure in erasures for start, end in erasure[3] for point in range(start, end + 1)}
    require(destroyed == {point for point, event in own.items() if event["erased"]}, f"the erasures of {id}")
    actions = {erasure[1] for erasure in erasures}
    status = "erased" if "erase" in actions else "deleted" if "delete" in actions else "live"
    require(branch["status"] == status, f"the status of {id}")
    return events


def items_of(request, events):
    base, parts = request["envelope"][3:5]
    items = []
    for part in parts:
        items += events[base]["items"][part[0] : part[1]] if isinstance(part, list) and len(part) == 2 else [part]
    return items


def bytes_of(item, events):
    if isinstance(item, str):
        return item.encode()
    point, front, back = item if isinstance(item, list) else (item, 0, 0)
    data = events[point]["bytes"][-1]
    return data[front : len(data) - back]


def body_of(id, request, events):
    extra, (digest, tail) = request["fields"][2] or {}, request["bytes"]
    history = extra.get("separator", ",").encode().join(filter(None, (bytes_of(i, events) for i in request["items"])))
    require(sha256(history).digest() == digest, f"the digest of {id}")
    for offset, text in reversed(extra.get("marks", [])):
        history = history[:offset] + text.encode() + history[offset:]
    head, own_tail = events[request["envelope"][2]]["bytes"]
    around, split = head + (tail or own_tail), len(head)
    for start, stop, text in reversed(extra.get("edits", [])):
        around = around[:start] + text.encode() + around[stop:]
        split += len(text.encode()) - (stop - start) if start < len(head) else 0
    return around[:split] + history + around[split:]


def requests(path):
    """The id and body of each request that is not erased."""
    found, blobs = conversations(path)
    for conversation, lines in found:
        checked = {None: {}}
        for branch in conversation["branches"]:
            id = branch["id"]
            events = checked[id] = check_branch(conversation, branch, lines[id], checked[branch["parent"]], blobs)
            for point in (line["point"] for line in lines[id] if line["topic"] == "request"):
                events[point]["items"] = items_of(events[point], events)
                if "fields" in events[point]:
                    life = "".join(f".{life}" for life in events[point]["envelope"][5:6] if life)
                    yield f"{id}@{point}{life}", body_of(f"{id}@{point}{life}", events[point], events)


def main(path, wanted=None):
    found = [(id, body if wanted else sha256(body).hexdigest()) for id, body in requests(path) if wanted in (None, id)]
    if wanted and len(found) != 1:
        sys.exit(f"{len(found)} requests in the bundle have that id and can be replayed.")
    for id, value in found:
        sys.stdout.buffer.write(value if wanted else f"{value}  {id}\n".encode())


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except OSError as error:
        sys.exit(f"Cannot read the bundle: {error}.")
    except (ValueError, LookupError, TypeError, zlib.error) as error:
        sys.exit(f"Damaged: {error!r}.")
