"""Text as words: what is indexed, what a query asks for, and where a message holds it.

Folded text has only words and spaces. In scripts that put no space between words, each character stands alone, and
two that were adjacent are exactly two spaces apart. So whatever is sought is a plain substring of folded text.
"""

import re
import struct
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from hashlib import blake2s
from heapq import nlargest
from itertools import accumulate, repeat
from zlib import crc32

from ..errors import InvalidInput
from ..jsonio import Json, parse
from ..wires.neutral import Document, Part, Text, ToolCall, ToolResult

MAX_WORDS = 64  # of a query; the longest count
MAX_TERMS = 1_000_000  # of a message; to index more in one transaction would hold up other writers
SNIPPET, LEAD = 200, 60  # characters: in all, and before the first match

_UNSPACED = (  # Thai, Lao, Myanmar, Khmer, kana, Han, and Hangul, whose words take particles
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u312f\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
)
_IS_UNSPACED = re.compile(_UNSPACED).fullmatch
_PAIRS = re.compile(f" (?=({_UNSPACED}  {_UNSPACED}))")
_SOUGHT = re.compile(f"{_UNSPACED}(?:  {_UNSPACED}){{0,63}}|[^ ]+")
_PIECES = re.compile(".{1,500000}[^ ]*")
# Accents, the vowel points of Hebrew and Arabic, soft hyphens and variation selectors.
_IGNORED = re.compile("[\xad\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u065f\ufe00-\ufe0f]")
_STROKED = str.maketrans({"ø": "o", "ł": "l", "đ": "d", "ħ": "h", "ı": "i", "æ": "ae", "œ": "oe"})
_BLOCK = 256

_Hashing = Callable[[Iterable[bytes]], Iterable[int]]


class _Folding(dict[int, str]):
    def __missing__(self, code: int) -> str:
        character = chr(code)
        if unicodedata.category(character) == "So":  # an emoji is a word, and a trade mark no part of one
            folded = f" {character} "
        else:
            bare = _IGNORED.sub("", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold()))
            folded = "".join(map(_spaced, unicodedata.normalize("NFC", bare.translate(_STROKED))))
        self[code] = folded
        return folded


def _spaced(character: str) -> str:
    if unicodedata.category(character)[0] not in "LMN":
        return " "
    return f" {character} " if _IS_UNSPACED(character) else character


_FOLDING = _Folding()
_ASCII_FOLDING = "".join(_FOLDING[code] for code in range(128)).encode().ljust(256)


def fold(text: str) -> str:
    return text.encode().translate(_ASCII_FOLDING).decode() if text.isascii() else text.translate(_FOLDING)


def searchable(parts: Iterable[Part]) -> str:
    """A message's text, tool calls and results."""
    return unicodedata.normalize("NFC", "\n".join(_texts(parts)))


def _texts(parts: Iterable[Part]) -> Iterator[str]:
    for part in parts:
        match part:
            case Text():
                yield part.text
            case ToolCall():
                yield f"{part.name}({_flattened(part.arguments)})"
            case ToolResult():
                yield from map(_unescaped, _texts(part.content))
            case Document(name=str(name)):
                yield name


def _unescaped(text: str) -> str:
    """Undoes JSON's escapes in a tool's answer, since they would hide the words next to them."""
    if text.startswith(("{", "[", '"')) and "\\" in text:
        with suppress(InvalidInput, RecursionError):
            return _flattened(parse(text, "result")).encode(errors="replace").decode()
    return text


def _flattened(value: Json) -> str:
    if isinstance(value, dict):
        return ", ".join([f"{key}: {_flattened(item)}" for key, item in value.items()])
    if isinstance(value, list):
        return ", ".join(map(_flattened, value))
    return "null" if value is None else str(value)


def terms_of(folded: str, tenant: str, secret: bytes = b"") -> str:
    """A short hash of each distinct word, and of each pair of unspaced characters. Tenants' hashes differ.

    With a `secret` the hash is a keyed one, which tells nothing of a word to someone who lacks it.
    """
    hashed, hashes = _keyed_hashing(tenant, secret) if secret else _plain_hashing(tenant), set[int]()
    for piece in _PIECES.finditer(folded):
        hashes.update(hashed(piece[0].encode().split()))
        if not folded.isascii():
            pairs = _PAIRS.findall(folded, piece.start(), piece.end() + 3)
            hashes.update(hashed(map(str.encode, pairs)))
        if len(hashes) >= MAX_TERMS:
            break
    return struct.pack(f">{len(hashes)}I", *hashes).hex(" ", 4)


def _plain_hashing(tenant: str) -> _Hashing:
    return lambda words: map(crc32, words, repeat(crc32(tenant.encode())))


def _keyed_hashing(tenant: str, secret: bytes) -> _Hashing:
    key = blake2s(tenant.encode(), key=secret).digest()
    return lambda words: (int.from_bytes(blake2s(word, key=key, digest_size=4).digest()) for word in set(words))


def sought(query: str) -> list[str]:
    """A query's words and unspaced phrases, folded."""
    words = dict.fromkeys(match[0] for match in _SOUGHT.finditer(fold(unicodedata.normalize("NFC", query))))
    return nlargest(MAX_WORDS, words, key=len)


def snippet(text: str, words: list[str]) -> tuple[str, tuple[tuple[int, int], ...]] | None:
    """The text around the longest word, and where the words lie in that. None unless the text holds them all."""
    folded = _FoldedCharacters(text)
    if not all(f" {word} " in folded.padded for word in words):
        return None
    first, last = next(folded.spans(words[0]))
    start = max(0, min(first - LEAD, len(text) - SNIPPET))
    stop = min(len(text), max(start + SNIPPET, min(last, first + SNIPPET)))
    if start and (gap := text.find(" ", start, first)) >= 0:
        start = gap + 1
    if stop < len(text) and (gap := text.rfind(" ", last, stop)) >= 0:
        stop = gap
    shown = f"{'…' if start else ''}{text[start:stop]}{'…' if stop < len(text) else ''}"
    shift, within = bool(start) - start, _FoldedCharacters(shown)
    anchor = (first + shift, min(last, stop) + shift)
    return shown, _merged([anchor, *(span for word in words for span in within.spans(word))])


def first_spans(text: str, words: list[str]) -> dict[str, tuple[int, int]]:
    """Where the text first has each of the words that it holds, in the order of the words."""
    folded = _FoldedCharacters(text)
    return {word: span for word in words if (span := next(folded.spans(word), None))}


def _merged(spans: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    merged: list[tuple[int, int]] = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1]:
            start, end = merged.pop()
            stop = max(stop, end)
        merged.append((start, stop))
    return tuple(merged)


class _FoldedCharacters:
    """Folded text that can say where in the original a word came from."""

    def __init__(self, text: str) -> None:
        self.text, self.ascii = text, text.isascii()
        blocks = [text] if self.ascii else (text[at : at + _BLOCK] for at in range(0, len(text), _BLOCK))
        folded = list(map(fold, blocks))
        self.starts = list(accumulate(map(len, folded), initial=0))
        self.padded = f" {''.join(folded)} "

    def spans(self, word: str) -> Iterator[tuple[int, int]]:
        at = -1
        while (at := self.padded.find(f" {word} ", at + 1)) >= 0:
            yield self._source(at), self._source(at + len(word) - 1) + 1

    def _source(self, offset: int) -> int:
        if self.ascii:
            return offset
        block = bisect_right(self.starts, offset) - 1
        characters = self.text[block * _BLOCK : (block + 1) * _BLOCK]
        ends = list(accumulate(len(_FOLDING[code]) for code in map(ord, characters)))
        return block * _BLOCK + bisect_right(ends, offset - self.starts[block])
