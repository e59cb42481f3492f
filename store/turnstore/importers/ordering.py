"""Finds the files to import, and puts each session after those that it was forked or continued from."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from .. import InvalidInput
from .formats import SAMPLE, format_of
from .outline import Descent
from .records import records_in

_SUFFIXES = (".json", ".jsonl", ".ndjson")


def files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    found = (file for file in path.rglob("*") if file.suffix.lower() in _SUFFIXES and file.is_file())
    return sorted((file for file in found if not file.name.startswith("._")), key=lambda f: (len(f.parts), f))


def parents_first(files: list[Path]) -> dict[Path, list[str]]:
    """The files in the order to import them, each with the other sessions whose files begin as it does."""
    descents = {file: _descent(file) for file in files} if len(files) > 1 else {}
    named: dict[str, Path] = {}
    for rank in (0, 1):  # A file's first name is surely its own. Its second may be an ancestor's.
        for file, descent in descents.items():
            if descent.names[rank:]:
                named.setdefault(descent.names[rank], file)
    families: dict[bytes, list[Path]] = defaultdict(list)
    for file, descent in descents.items():
        if descent.origin:
            families[descent.origin].append(file)
    earlier = {file: [named[name] for name in descents[file].follows if name in named] for file in descents}
    relatives: dict[Path, list[str]] = {}
    for family in (family for family in families.values() if len(family) > 1):
        # Where no file names another, the one that was left first is taken for the original.
        family.sort(key=lambda file: (any(other != file for other in earlier[file]), file.stat().st_mtime))
        names = list(dict.fromkeys(name for file in family for name in descents[file].names))
        for file in family:
            earlier[file].append(family[0])
            relatives[file] = names
    return {file: relatives.get(file, []) for file in _in_order(files, earlier)}


def _in_order(files: list[Path], earlier: dict[Path, list[Path]]) -> Iterable[Path]:
    """Each file after its `earlier` ones, as far as no loop forbids that."""
    ordered: dict[Path, None] = {}
    opened: set[Path] = set()
    pending = files[::-1]
    while pending:
        if (file := pending[-1]) in opened:
            ordered[pending.pop()] = None
        else:
            opened.add(file)
            pending += (other for other in earlier.get(file, ()) if other not in opened)
    return ordered


def _descent(file: Path) -> Descent:
    """Only sessions descend from one another, and each is JSON Lines. Whatever is wrong is reported on importing."""
    if file.suffix.lower() != ".json" and file.is_file():
        with suppress(OSError, InvalidInput), file.open("rb") as opened:
            sample = [record.value for record in islice(records_in(opened, [], lambda size: None), SAMPLE)]
            if descent := format_of(sample).descent:
                return descent(sample, file)
    return Descent([], [])
