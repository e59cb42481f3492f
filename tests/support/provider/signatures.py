"""Signatures that carry digests of what they are bound to, so that checking one needs no state."""

import hashlib
import json

import orjson

from .exchange import need

_MARK = "tsig"
_MARK_ENCODED_AGAIN = "dHNpZ"
_TAIL = "+/+/"  # a signature is valid base64, and differs between the two alphabets as real ones do
_BINDINGS = ("wire", "account", "model", "content", "prefix", "predecessor", "summary")
_WIDTH = 8
_NOWHERE = (None, None, None)  # prefix, predecessor, summary


def canonical(value, sort=True):
    try:
        return orjson.dumps(value, option=orjson.OPT_SORT_KEYS if sort else None)
    except TypeError:  # an integer of more than 64 bits
        return json.dumps(value, sort_keys=sort).encode()


def digest(value):
    return hashlib.sha256(canonical(value)).hexdigest()[:_WIDTH]


def _digests(request, content, position):
    return map(digest, (request.wire, [request.platform, request.account], request.model, content, *position))


def _held(signature, binding):
    start = len(_MARK) + _BINDINGS.index(binding) * _WIDTH
    return signature[start : start + _WIDTH]


def sign(request, content=None, position=_NOWHERE):
    return _MARK + "".join(_digests(request, content, position)) + _TAIL


def verify(signature, where, request, content=None, position=_NOWHERE, *, ignore=()):
    need(not signature.startswith(_MARK_ENCODED_AGAIN), f"{where}: invalid signature: it was base64-encoded again")
    if not signature.startswith(_MARK):
        return
    need(len(signature) == len(_MARK + _TAIL) + _WIDTH * len(_BINDINGS), f"{where}: invalid signature: it was altered")
    for binding, expected in zip(_BINDINGS, _digests(request, content, position), strict=True):
        holds = _held(signature, binding) == expected
        need(holds or binding in ignore, f"{where}: invalid signature: it is bound to another {binding}")


class Prefix:
    """What Claude's thinking is bound to, read block by block.

    Earlier thinking is linked rather than hashed, because it may be removed from the front, though not from the middle.
    """

    def __init__(self, request, system, tools):
        self._request = request
        self._head = canonical([system, sorted(map(digest, tools))])
        self.restart()

    def restart(self, summary=None):
        """`summary` is the signature of a compaction block, which vouches for thinking made before it."""
        self._summary = summary
        self._hash = hashlib.sha256(self._head)
        self._predecessor = None

    def add(self, role, block):
        self._hash.update(canonical([role, block]))

    def add_thinking(self, text, signature, where, *, bound=True):
        ignore = () if self._predecessor else ("predecessor",)
        if not bound or (self._summary and _held(signature, "summary") != digest(self._summary)):
            ignore = ("prefix", "predecessor", "summary")
        verify(signature, where, self._request, text, self._position(), ignore=ignore)
        self._predecessor = signature

    def sign(self, text):
        return sign(self._request, text, self._position())

    def tag(self):
        """Goes in the ids of calls that follow thinking, to show later that the thinking could have been kept."""
        return digest(self.sign(None))

    def _position(self):
        return self._hash.hexdigest(), self._predecessor, self._summary
