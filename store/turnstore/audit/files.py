"""The files that audits read and write: given as a path, or as a binary file that is already open."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Literal

from turnstore_projections.errors import InvalidInput

File = str | os.PathLike[str] | IO[bytes]

Kind = Literal["bundle", "seal", "messages"]

_IN_MEMORY = 16 * 1024 * 1024
_SQLITE = b"SQLite format 3\0"


def spool() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY)


@contextmanager
def reading(source: File) -> Iterator[IO[bytes]]:
    """The file, able to seek: a pipe is copied first."""
    if isinstance(source, str | os.PathLike):
        with _naming(source, "read"), open(source, "rb") as file, reading(file) as seekable:
            yield seekable
    elif not hasattr(source, "read") or source.read(0) != b"":
        raise _not_a_file(source)
    elif source.seekable():
        yield source
    else:
        with spool() as copy:
            shutil.copyfileobj(source, copy)
            copy.seek(0)
            yield copy


@contextmanager
def writing(target: File, kind: Kind) -> Iterator[IO[bytes]]:
    """A file at a path appears whole, on disk and private to its owner, or not at all. It replaces only its kind."""
    if not isinstance(target, str | os.PathLike):
        if not hasattr(target, "write") or hasattr(target, "encoding"):
            raise _not_a_file(target)
        yield target
        return
    with _naming(target, "written"):
        path = Path(target).resolve()
        _check_replaceable(path, kind)
        descriptor, draft = tempfile.mkstemp(".part", f".{path.name[:100]}.", path.parent)
        try:
            with open(descriptor, "wb") as file:
                yield file
                file.flush()
                os.fsync(descriptor)
            os.replace(draft, path)
        finally:
            Path(draft).unlink(missing_ok=True)
        _flush_folder(path.parent)


def _check_replaceable(path: Path, kind: Kind) -> None:
    if not path.exists():
        return
    if not path.is_file():
        raise InvalidInput(f"{str(path)!r} is not a regular file.", "Give the path of a file.")
    # A side file, or a database that lies wholly in one, is known only by its name.
    in_use = path.name.endswith(("-wal", "-shm")) or Path(f"{path}-wal").exists()
    if in_use or (opening := _opening(path)).startswith(_SQLITE):
        raise InvalidInput(f"{str(path)!r} is a database, and writing would replace it.", "Give another path.")
    if opening and not re.match(rf'\s*\{{\s*"turnstore"\s*:\s*"{kind}"', json_text(opening)):
        raise InvalidInput(
            f"{str(path)!r} is not a {kind} file, and writing would replace it.",
            "Give another path, or remove that file.",
        )


def _opening(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(256)


def json_text(data: bytes) -> str:
    """In any of JSON's encodings, since PowerShell's `>` writes UTF-16."""
    return data.decode(json.detect_encoding(data), "replace")


def _flush_folder(folder: Path) -> None:
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _naming(path: str | os.PathLike[str], verb: str) -> Iterator[None]:
    if "\0" in os.fspath(path):
        raise InvalidInput("The path holds a NUL.", "Remove it.")
    try:
        yield
    except OSError as error:
        cause = f"{os.fspath(path)!r:.300} cannot be {verb}: {error.strerror}."
        raise InvalidInput(cause, "Check the path, its permissions and the room on the disk.") from error


def _not_a_file(value: object) -> InvalidInput:
    return InvalidInput(
        f"A value of type {type(value).__name__} is not a path or a binary file.", 'Pass a path, or open it with "b".'
    )
