"""The lines of a bundle, as docs/format.md specifies them. Each holds a row's exact bytes, as text where it can."""

from base64 import b64decode, b64encode

import orjson

from ..errors import CorruptLog, InvalidInput
from ..jsonio import Object, dumps_unlimited, loads
from ..validation import check_count, check_name
from . import codec
from .blobs import NAME_SIZE, Blob
from .conversation import BranchRecord, ConversationRows, EventRow
from .tombstones import TombstoneRecord

OPENINGS = [b'{"turnstore":"bundle","format":%d}' % version for version in range(1, codec.FORMAT + 1)]
OPENING = OPENINGS[-1]
# These are how the lines of each kind start.
CONVERSATION, BLOB, TOMBSTONE, CLOSING = b'{"conversation":', b'{"blob":"', b'{"tombstone":', b'{"sha256":'
UNREADABLE = (ValueError, TypeError, LookupError, AttributeError, InvalidInput, CorruptLog)

_BODY = 1 + codec.SALT_SIZE
_OPAQUE = {codec.COMPRESSED: "zlib", codec.SHARING: "sharing", codec.ENCRYPTED: "encrypted"}  # These are in base64.


def closing(checksum: str) -> bytes:
    return b'%s"%s"}' % (CLOSING, checksum.encode())


def conversation_line(conversation: ConversationRows, records: list[BranchRecord], wrapped_key: bytes | None) -> bytes:
    branches = [{**record._asdict(), "hash": record.hash.hex()} for record in records]
    key = {"key": b64encode(wrapped_key).decode()} if wrapped_key else {}
    return orjson.dumps({"conversation": conversation.id, "tenant": conversation.tenant, "branches": branches, **key})


def conversation_in(line: bytes) -> tuple[str, str, list[BranchRecord], bytes | None]:
    """The tenant, the id, the branches, and any wrapped key."""
    fields = orjson.loads(line)
    records = [_record(branch) for branch in fields["branches"]]
    if len({record.id for record in records}) != len(records):
        raise ValueError("a branch is listed twice")
    key = b64decode(fields["key"]) if "key" in fields else None
    return check_name(fields["tenant"], "tenant"), check_name(fields["conversation"], "id"), records, key


def _record(branch: Object) -> BranchRecord:
    parent = None if branch["parent"] is None else check_name(branch["parent"], "id")
    points = check_count(branch["forked_at"], "point"), check_count(branch["head"], "point")
    return BranchRecord(
        check_name(branch["id"], "id"),
        parent,
        *points,
        bytes.fromhex(branch["hash"]),
        branch["status"],
        check_count(branch.get("life", 0), "life"),
    )


def tombstone_line(tombstone: TombstoneRecord) -> bytes:
    return orjson.dumps({"tombstone": tombstone.packed().decode()})


def tombstone_in(line: bytes) -> TombstoneRecord:
    tombstone = TombstoneRecord.unpacked(orjson.loads(line)["tombstone"].encode())
    check_name(tombstone.tenant, "tenant")
    return tombstone


def blob_line(blob: Blob) -> bytes:
    return b'%s%s","base64":"%s"}' % (BLOB, blob.name.hex().encode(), b64encode(blob.data))


def blob_name_in(line: bytes) -> bytes:
    return bytes.fromhex(line[len(BLOB) : len(BLOB) + 2 * NAME_SIZE].decode())


def blob_in(line: bytes) -> bytes:
    return b64decode(loads(line)["base64"])


def event_line(branch: str, row: EventRow) -> bytes:
    point, topic, state = row
    envelope, _, content = state[codec.HASH_SIZE :].partition(b"\n")
    line: Object = {"branch": branch, "point": point, "topic": topic, "envelope": envelope.decode()}
    if content[:1] == codec.DESTROYED:
        line["erased"] = content[1:].hex()
    else:
        line.update(_body(content), salt=content[1:_BODY].hex())
    line["hash"] = state[: codec.HASH_SIZE].hex()
    return dumps_unlimited(line)


def _body(content: bytes) -> Object:
    if name := _OPAQUE.get(content[:1]):
        return {name: b64encode(content[_BODY:]).decode()}
    fields, _, rest = content[_BODY:].partition(b"\n")
    try:
        return {"fields": fields.decode(), "text": rest.decode()}
    except UnicodeDecodeError:
        return {"fields": fields.decode(), "base64": b64encode(rest).decode()}


def event_in(text: bytes) -> tuple[str, EventRow]:
    line = loads(text)
    content: tuple[bytes, ...]
    if "erased" in line:
        content = (codec.DESTROYED, bytes.fromhex(line["erased"]))
    elif form := next((form for form, name in _OPAQUE.items() if name in line), None):
        content = (form, bytes.fromhex(line["salt"]), b64decode(line[_OPAQUE[form]]))
    else:
        rest = line["text"].encode() if "text" in line else b64decode(line["base64"])
        content = (codec.PLAIN, bytes.fromhex(line["salt"]), line["fields"].encode(), b"\n", rest)
    if (type(line["branch"]), type(line["point"]), type(line["topic"])) != (str, int, str):
        raise TypeError("a field has the wrong type")
    state = b"".join((bytes.fromhex(line["hash"]), line["envelope"].encode(), b"\n", *content))
    return line["branch"], (line["point"], line["topic"], state)
