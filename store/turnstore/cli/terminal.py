"""All that the commands print. Every piece of text passes through `safe`, so none can act on the terminal."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import NamedTuple, TextIO

import typer

# Characters that reorder or break a line, which JSON leaves as they are.
_BEYOND_JSON = "\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069"
_UNSAFE = re.compile(f"[\x00-\x1f\ud800-\udfff{_BEYOND_JSON}]")
_UNSAFE_IN_JSON = re.compile(f"[{_BEYOND_JSON}]")


class Styled(NamedTuple):
    """Text in a colour such as "red", or "bold" or "dim"."""

    text: str
    style: str


Piece = str | Styled
Cell = Piece | int | datetime | None


def safe(text: str) -> str:
    """The text on one line, with control and bidirectional characters spelt out. Nothing here reads markup."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def excerpt(text: str, width: int = 60) -> str:
    """The start of a text, its white space folded."""
    start = " ".join(text[: width * 8].split())
    return start if len(start) <= width and len(text) <= width * 8 else start[: width - 1].rstrip() + "…"


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def when(time: datetime) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"


def say(*pieces: Piece) -> None:
    """One line on standard output."""
    say_lines([pieces])


def say_lines(lines: Iterable[Sequence[Piece]]) -> None:
    _write(sys.stdout, lines, "\n")


def note(*pieces: Piece, end: str = "\n") -> None:
    """One line on standard error, for what a script that reads the output should not get."""
    _write(sys.stderr, [pieces], end)


def say_table(headers: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """Aligned columns, numbers to the right. No cell is cut or wrapped, so an id can always be copied."""
    body = list(rows)
    numeric = [any(isinstance(row[index], int) for row in body) for index in range(len(headers))]
    cells = [[Styled(header, "bold") for header in headers], *([_shown(cell) for cell in row] for row in body)]
    widths = [max(_width(cell.text) for cell in column) for column in zip(*cells, strict=True)]

    def line(row: list[Styled]) -> Iterator[Piece]:
        for index, cell in enumerate(row):
            gap = " " * (widths[index] - _width(cell.text))
            yield "  " * (index > 0) + gap * numeric[index]
            yield cell
            yield gap * (not numeric[index])

    say_lines(list(line(row)) for row in cells)


def say_json(value: object) -> None:
    """Plain JSON, or any of the library's values in its JSON shape. A list has one element a line."""
    from turnstore_projections.jsonio import dumps

    from ..serialise import shape

    value = shape(value)
    rows = value if isinstance(value, list) else []
    data = b"[\n" + b",\n".join(map(dumps, rows)) + b"\n]" if rows else dumps(value)
    _write_bytes(_escaped(data) + b"\n")


def say_body(body: bytes) -> None:
    """A request's exact bytes. A terminal gets the same JSON value, with what could act on it escaped."""
    _write_bytes(_escaped(body) + b"\n" if sys.stdout.isatty() else body)


@contextmanager
def progress(description: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on standard error if that is a terminal, and the function to tell how much is done, of how much."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(safe(description), total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def columns() -> int:
    return shutil.get_terminal_size((120, 24)).columns


def _shown(cell: Cell) -> Styled:
    if isinstance(cell, Styled):
        return Styled(safe(cell.text), cell.style)
    if isinstance(cell, datetime):
        return Styled(when(cell), "")
    return Styled("-", "dim") if cell is None else Styled(f"{cell:,}" if isinstance(cell, int) else safe(cell), "")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _painted(piece: Piece, colour: bool) -> str:
    text, style = (piece, "") if isinstance(piece, str) else piece
    if not (colour and style):
        return safe(text)
    weight = style in ("bold", "dim")
    return typer.style(safe(text), None if weight else style, bold=style == "bold" or None, dim=style == "dim" or None)


def _write(stream: TextIO, lines: Iterable[Sequence[Piece]], end: str) -> None:
    colour, encoding = stream.isatty() and not os.environ.get("NO_COLOR"), stream.encoding or "utf-8"
    for pieces in lines:
        line = "".join([_painted(piece, colour) for piece in pieces])
        line = line.rstrip(" ") + end if end else line
        stream.write(line.encode(encoding, "replace").decode(encoding))
    stream.flush()


def _escaped(data: bytes) -> bytes:
    return _UNSAFE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()


def _write_bytes(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
