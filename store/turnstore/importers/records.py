"""Reads a file that holds one JSON value or JSON Lines, and gives each value with its line."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import BinaryIO, NamedTuple

from .. import InvalidInput
from ..extend import Json

_CHUNK = 1 << 20
_HALF_A_TOKEN = re.compile(r"[\w\\.+-]{0,12}")
_BLANK = " \t\n\ufeff"  # Files that were joined have a byte order mark at each seam.
_SEAM = re.compile(f"[{_BLANK}]*(?={{)")

_decoder = json.JSONDecoder()


class FileRecord(NamedTuple):
    where: str  # This is a phrase such as "line 7".
    value: Json


@contextmanager
def at(where: str) -> Iterator[None]:
    """Names the place in the file of any input that is refused within."""
    try:
        yield
    except InvalidInput as error:
        raise InvalidInput(f"At {where}: {error.cause}", error.remedy) from error


def records_in(file: BinaryIO, notes: list[str], on_read: Callable[[int], None]) -> Iterator[FileRecord]:
    """A last line that was cut short is named in `notes`. Any other damage is an error."""
    numbered = enumerate(_lines(file, on_read), 1)
    filled = ((number, text) for number, line in numbered if (text := line.strip(_BLANK)))
    first = True
    for number, text in filled:
        start = 0
        try:
            while start < len(text):  # A writer at times leaves out the newline between two records.
                value, start = _value_at(text, start, number)
                yield FileRecord(f"line {number:,}", value)
                first = False
        except json.JSONDecodeError as error:
            if first:  # The file is not JSON Lines, then, but one value over many lines.
                yield _whole("\n".join(chain([text], (line for _, line in numbered))), number)
            elif _cut_short(text, start, error) and next(filled, None) is None:
                notes.append(f"The last line, {number:,}, is cut short, and was left out.")
            else:
                raise _damaged(error, number) from error
            return


def _whole(text: str, line: int) -> FileRecord:
    try:
        text = text.rstrip(_BLANK)
        value, stop = _value_at(text, 0, line)
        if stop < len(text):
            raise json.JSONDecodeError("Extra data", text, stop)
        return FileRecord(f"line {line:,}", value)
    except json.JSONDecodeError as error:
        raise _damaged(error, line + error.lineno - 1) from error


def _value_at(text: str, start: int, line: int) -> tuple[Json, int]:
    """A value, and where the next one starts. Only an object may follow another on its line."""
    try:
        value, stop = _decoder.raw_decode(text, start)
    except json.JSONDecodeError:
        raise
    except (ValueError, RecursionError) as error:
        raise InvalidInput(
            f"At line {line:,}: a value nests too deeply, or has too many digits.", "Remove it."
        ) from error
    if stop == len(text):
        return value, stop
    if not (isinstance(value, dict) and (seam := _SEAM.match(text, stop))):
        raise json.JSONDecodeError("Extra data", text, stop)
    return value, seam.end()


def _cut_short(text: str, start: int, error: json.JSONDecodeError) -> bool:
    within_last_token = error.msg != "Extra data" and bool(_HALF_A_TOKEN.fullmatch(text, error.pos))
    return text[start] in "{[" and (error.msg.startswith("Unterminated string") or within_last_token)


def _damaged(error: json.JSONDecodeError, line: int) -> InvalidInput:
    problem = error.msg.removesuffix(" at").removesuffix(" starting")
    cause = f"At line {line:,}, column {error.colno:,}: this is not valid JSON ({problem})."
    return InvalidInput(cause, "Mend it, or remove that record.")


def _lines(file: BinaryIO, on_read: Callable[[int], None]) -> Iterator[str]:
    """Half a character at the very end is dropped, which leaves its line to be judged as cut short."""
    chunk = file.read(_CHUNK)
    encoding = json.detect_encoding(chunk)
    decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(encoding)(), translate=True)
    unfinished: list[str] = []
    count = 0
    while chunk:
        try:
            *ended, rest = decoder.decode(chunk).split("\n")
        except UnicodeDecodeError as error:
            line = count + error.object[: error.start].count(b"\n") + 1
            cause = f"At line {line:,}: this is not {error.encoding.upper()} text."
            raise InvalidInput(cause, "Save the file as UTF-8; if it is an archive, unpack it.") from error
        for text in ended:
            yield "".join([*unfinished, text])
            unfinished = []
        unfinished.append(rest)
        count += len(ended)
        on_read(len(chunk))
        chunk = file.read(_CHUNK)
    yield "".join(unfinished)
