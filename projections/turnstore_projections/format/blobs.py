"""Shared content. A long system prompt, list of tools or attachment is cut out of its event, and stored once as a blob.

What is cut is only a matter of space: decoding puts back the very bytes, so any choice of spans would be correct.
"""

import json
import re
import string
from collections.abc import Iterator
from hashlib import sha256
from typing import NamedTuple

from .events import LogEvent, MessageAdded, ProfileStored, RenditionStored, RequestIssued

NAME_SIZE = 32

LEAST_SHARED = 1024  # A shorter prompt or list of tools would save less than its blob costs.
_LEAST_BASE64 = 4096
_LEAST_TEXT = 65536  # Shorter texts are mostly tools' results, which seldom repeat.

_HEAD_FIELD = re.compile(r'"(?:system|instructions|system_?[iI]nstruction|tools|content)"\s*:\s*')
_IN_BASE64 = bytes(chr(byte) in string.ascii_letters + string.digits + "+/-_=" for byte in range(256))
_IN_TEXT = bytes(byte != ord('"') for byte in range(256))
_decode_value = json.JSONDecoder().raw_decode

Span = tuple[int, int]


class Blob(NamedTuple):
    """A piece of shared content, under the name by which rows refer to it."""

    name: bytes
    data: bytes  # This is as stored: perhaps compressed, and perhaps encrypted.


def name_of(tenant: str, data: bytes) -> bytes:
    """The tenant is part of the name, so that no two tenants share a blob."""
    hasher = sha256(f"{tenant}\n".encode())
    hasher.update(data)
    return hasher.digest()


def shared_spans(event: LogEvent, body: bytes) -> list[Span]:
    """The parts of an event's body that are worth a blob, in order."""
    if (
        type(event) is ProfileStored or type(event) is RequestIssued
    ):  # A recorded request may have its tools in its tail.
        return list(_head_values(body, len(body)))
    if type(event) is not MessageAdded and type(event) is not RenditionStored:
        return []
    data_at = len(body) - len(event.data)
    # Some providers echo the system prompt and the tools in every response.
    echoes = type(event) is MessageAdded and event.cuts is not None and len(event.attachment) >= LEAST_SHARED
    spans = list(_head_values(body, data_at)) if echoes else []
    return spans + list(_attachments(body, spans[-1][1] if spans else 0))


def _head_values(body: bytes, stop: int) -> Iterator[Span]:
    """The long values of the fields in which any wire keeps a system prompt or tools."""
    text, done = body[:stop].decode("latin-1"), 0  # Each byte becomes one character, so offsets carry over.
    while field := _HEAD_FIELD.search(text, done):
        try:
            done = _decode_value(text, field.end())[1]
        except (ValueError, RecursionError):  # The message was cut out of this value.
            done = field.end()
        if done - field.end() >= LEAST_SHARED:
            yield field.end(), done


def _attachments(body: bytes, start: int) -> Iterator[Span]:
    """Runs of base64, which every wire wraps in its own way, and very long strings of any other text."""
    if len(body) - start < _LEAST_BASE64:
        return
    for run in [*_runs(body.translate(_IN_BASE64), _LEAST_BASE64, start, len(body)), None]:
        stop = run[0] if run else len(body)
        if stop - start >= _LEAST_TEXT:
            unescaped = body[start:stop].replace(b"\\\\", b"..").replace(b'\\"', b"..").translate(_IN_TEXT)
            yield from ((start + a, start + b) for a, b in _runs(unescaped, _LEAST_TEXT, 0, len(unescaped)))
        if run:
            yield run
            start = run[1]


def _runs(mask: bytes, least: int, start: int, stop: int) -> Iterator[Span]:
    """The runs of ones that are at least so long. Probes that lie `least` apart cannot miss one."""
    probe = start + least - 1
    while probe < stop:
        end = probe
        if mask[probe]:
            first = max(mask.rfind(0, start, probe) + 1, start)
            end = stop if (gap := mask.find(0, probe, stop)) < 0 else gap
            if end - first >= least:
                yield first, end
        probe = end + least
