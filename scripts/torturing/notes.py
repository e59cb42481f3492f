"""What the workers were told, kept outside the store. One shared file gives a true order with no clock."""

import json
import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

QUEUED = "Queued by "  # how the text of queued input starts
_MARK = re.compile(r"<<([\w-]+)/([\w-]+)>>")


class Note(NamedTuple):
    kind: str
    branch: str
    turn: str
    detail: object


def mark(turn, part):
    """Text that names one message of one turn, wherever it turns up."""
    return f"<<{turn}/{part}>>"


def marks_in(text):
    return _MARK.findall(text)


class Notes:
    def __init__(self, path: Path):
        self.path, self._read, self._offset = path, [], 0
        self._by_kind = defaultdict(list)
        path.touch()

    def add(self, kind, branch="", turn="", detail=None):
        """A line starts with its break, so that one torn by a kill spoils no other."""
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        try:
            os.write(file, f"\n{json.dumps([kind, branch, turn, detail])};".encode())
        finally:
            os.close(file)

    def all(self):
        with self.path.open("rb") as file:
            file.seek(self._offset)
            fresh = file.read()
        fresh = fresh[: fresh.rfind(b"];") + 2] if b"];" in fresh else b""
        self._offset += len(fresh)
        for note in (Note(*json.loads(line[:-1])) for line in fresh.split(b"\n") if line.endswith(b"];")):
            self._read.append(note)
            self._by_kind[note.kind].append(note)
        return self._read

    def of(self, kind):
        self.all()
        return self._by_kind[kind]
