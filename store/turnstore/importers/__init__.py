"""Imports request bodies, lists of messages, agents' sessions and chat products' exports.

`records` reads a file's JSON, `formats` tells whose it is, and that format's module makes an `outline` of it. `kinship`
finds what `earlier` imports stored of it, `planning` works out the rest, and `storing` writes that.
"""

import os
from pathlib import Path

from .. import Store
from ..extend.importing import Progress
from .files import Importer
from .outline import Imported, Report

__all__ = ["Imported", "Report", "import_file", "import_files"]


def import_file(
    store: Store,
    file: str | os.PathLike[str],
    *,
    id: str | None = None,
    wire: str | None = None,
    model: str | None = None,
    owner: str | None = None,
    progress: Progress | None = None,
) -> Report:
    """Stores what the store lacks of the file's conversations. A file with anything wrong in it stores nothing.

    An account's export is the exception: its good conversations are stored, and the report's `refused` names the rest.
    """
    return Importer(store, wire, model, owner, progress).one(file, id)


def import_files(
    store: Store,
    *paths: str | os.PathLike[str],
    wire: str | None = None,
    model: str | None = None,
    owner: str | None = None,
    progress: Progress | None = None,
) -> list[Report]:
    """Imports these files, and the JSON files in and below these folders. A refused file stops no other."""
    return Importer(store, wire, model, owner, progress).many([Path(path) for path in paths])
