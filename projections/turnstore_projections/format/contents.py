"""One conversation's codec. It adds format 2's two forms of content to those that `codec` knows by itself.

    content = "s", salt, names, inner   or   "e", salt, names, AES-GCM(inner)
    names   = a count in two bytes, then so many names of blobs
    inner   = "p", rest   or   "z", zlib(rest)
    rest    = cuts, "\\n", the body without its blobs

The names are outside the ciphertext, so that a blob can be checked, exported and released with no key.
"""

import zlib
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import orjson

from ..jsonio import MAX_BYTES
from . import blobs, codec
from .blobs import NAME_SIZE, Blob
from .codec import COMPRESSED, ENCRYPTED, PLAIN, SALT_SIZE, SHARING
from .events import LogEvent

NONCE_SIZE = 12

_NAMES_AT = 1 + SALT_SIZE + 2
_NO_NAMES, _NO_CUTS = bytes(2), b"[]\n"
_SAMPLE = 16384  # If so much of a blob does not shrink by a third, it is stored as it is.


class Cipher(Protocol):
    """AES-GCM under one key. `decrypt` raises ValueError for what that key did not encrypt."""

    key: bytes

    def encrypt(self, nonce: bytes, data: bytes, associated: bytes, /) -> bytes: ...

    def decrypt(self, nonce: bytes, data: bytes, associated: bytes, /) -> bytes: ...


class BlobKeys(Protocol):
    """A blob's key follows from its bytes and a secret, so that equal blobs are stored once even when encrypted."""

    def key_for(self, tenant: str, packed: bytes) -> bytes: ...

    def cipher(self, key: bytes) -> Cipher: ...


class SharedPart(NamedTuple):
    """A part of an event's body, made into a blob."""

    blob: Blob
    key: bytes  # It is empty where the blob is not encrypted.


class BlobMemory(Protocol):
    """Remembers blobs that were packed or read, since most conversations have the same few."""

    def packed(self, tenant: str, part: bytes, pack: Callable[[], SharedPart]) -> SharedPart: ...

    def read(self, name: bytes, read: Callable[[], bytes]) -> bytes: ...


class EncodedRow(NamedTuple):
    """An event as it is stored, with the blobs that must be stored beside it."""

    topic: str
    state: bytes
    blobs: Sequence[Blob] = ()


class Encryption(NamedTuple):
    """What an encrypted conversation needs. With no `cipher` it is locked, and only its envelopes can be read."""

    cipher: Cipher | None = None
    blob_keys: BlobKeys | None = None


class ContentCodec:
    """Encodes and decodes the rows of one conversation. `fetch` gives a stored blob by its name."""

    def __init__(
        self,
        tenant: str,
        fetch: Callable[[bytes], bytes | None],
        memory: BlobMemory,
        encryption: Encryption | None = None,
    ) -> None:
        self.tenant, self.fetch, self.memory, self.encryption = tenant, fetch, memory, encryption
        self.named: set[bytes] = set()  # These are the blobs that the rows decoded so far have named.

    @property
    def locked(self) -> bool:
        return self.encryption is not None and self.encryption.cipher is None

    def encode(self, event: LogEvent, previous: bytes, salt: bytes) -> EncodedRow:
        topic, envelope, body = codec.taken_apart(event)
        spans = blobs.shared_spans(event, body) if len(body) >= blobs.LEAST_SHARED else []
        if not spans and self.encryption is None:
            return EncodedRow(topic, codec.chained(previous, topic, envelope, codec.plain_content(event, body, salt)))
        parts = [self._shared(body[start:stop]) for start, stop in spans]
        names = b"".join((len(parts).to_bytes(2), *(part.blob.name for part in parts))) if parts else _NO_NAMES
        rest = _without(body, spans, parts) if parts else _NO_CUTS + body
        inner = COMPRESSED + zlib.compress(rest, 1) if codec.is_boilerplate(event, len(rest)) else PLAIN + rest
        if self.encryption is None:
            content = b"".join((SHARING, salt, names, inner))
        else:
            assert self.encryption.cipher is not None
            position = codec.position(previous, topic, envelope) + names
            content = b"".join(
                (ENCRYPTED, salt, names, self.encryption.cipher.encrypt(salt[:NONCE_SIZE], inner, position))
            )
        return EncodedRow(topic, codec.chained(previous, topic, envelope, content), [part.blob for part in parts])

    def decode(self, point: int, branch: str, topic: str, state: bytes, previous: bytes) -> LogEvent:
        """As `codec.decode`. A locked conversation's events have only their envelopes."""
        return codec.decode(point, branch, topic, state, previous, self._body, self.encryption is None)

    def _body(self, content: bytes, position: bytes) -> bytes | None:
        if content[:1] != (SHARING if self.encryption is None else ENCRYPTED):
            raise ValueError("it is not encrypted" if self.encryption else "its encoding is unknown, or needs a key")
        names = _names(content)
        inner_at = _NAMES_AT + NAME_SIZE * len(names)
        inner, new = content[inner_at:], {*names} - self.named if names else ()
        self.named.update(new)
        if self.encryption is not None:
            if (cipher := self.encryption.cipher) is None:
                for name in new:
                    self.stored_blob(name)
                return None
            inner = cipher.decrypt(content[1 : 1 + NONCE_SIZE], inner, position + content[1 + SALT_SIZE : inner_at])
        cuts, _, rest = _unpacked(inner).partition(b"\n")
        if not names:
            return rest
        pieces, done = list[bytes](), 0
        for name, (offset, key) in zip(names, orjson.loads(cuts), strict=True):
            pieces += (rest[done:offset], self._part(name, bytes.fromhex(key)))
            done = offset
        return b"".join((*pieces, rest[done:]))

    def _shared(self, part: bytes) -> SharedPart:
        def pack() -> SharedPart:
            data, key = _packed(part), b""
            if self.encryption and (keys := self.encryption.blob_keys):
                key = keys.key_for(self.tenant, data)
                data = keys.cipher(key).encrypt(bytes(NONCE_SIZE), data, b"")  # No other bytes ever get this key.
            return SharedPart(Blob(blobs.name_of(self.tenant, data), data), key)

        return self.memory.packed(self.tenant, part, pack)

    def _part(self, name: bytes, key: bytes) -> bytes:
        def read() -> bytes:
            data = self.stored_blob(name)
            if self.encryption and (keys := self.encryption.blob_keys):
                data = keys.cipher(key).decrypt(bytes(NONCE_SIZE), data, b"")
            return _unpacked(data)

        return self.memory.read(name, read)

    def stored_blob(self, name: bytes) -> bytes:
        """A blob as it is stored. Raises ValueError unless it is the one that was given this name."""
        if (data := self.fetch(name)) is None:
            raise ValueError("a blob that it names is missing")
        if blobs.name_of(self.tenant, data) != name:
            raise ValueError("a blob that it names is damaged")
        return data


def names_in(state: bytes) -> list[bytes]:
    """The blobs that a row names, with no check of its hash."""
    content = state.find(b"\n", codec.HASH_SIZE) + 1
    return _names(state, content) if state[content : content + 1] in (SHARING, ENCRYPTED) else []


def _names(data: bytes, content: int = 0) -> list[bytes]:
    first = content + _NAMES_AT
    stop = min(first + NAME_SIZE * int.from_bytes(data[first - 2 : first]), len(data))
    return [data[start : start + NAME_SIZE] for start in range(first, stop, NAME_SIZE)]


def _without(body: bytes, spans: Sequence[blobs.Span], parts: Sequence[SharedPart]) -> bytes:
    """The cuts, each an offset in what is left and a blob's key, and then what is left."""
    pieces, cuts, done, size = [], [], 0, 0
    for (start, stop), part in zip(spans, parts, strict=True):
        pieces.append(body[done:start])
        done, size = stop, size + start - done
        cuts.append((size, part.key.hex()))
    return b"".join((orjson.dumps(cuts), b"\n", *pieces, body[done:]))


def _packed(part: bytes) -> bytes:
    sample = zlib.compress(part[:_SAMPLE], 1)
    if 3 * len(sample) > 2 * min(len(part), _SAMPLE):
        return PLAIN + part
    return COMPRESSED + (sample if len(part) <= _SAMPLE else zlib.compress(part, 1))


def _unpacked(packed: bytes) -> bytes:
    if packed[:1] == COMPRESSED:
        return codec.inflated(packed[1:], 2 * MAX_BYTES)
    if packed[:1] != PLAIN:
        raise ValueError("its encoding is unknown")
    return packed[1:]
