"""Runs the `turnstore` command in this process, through its real entry point."""

import io
import json
import sys
from dataclasses import dataclass
from unittest.mock import patch

from turnstore.cli import main


class _Stream(io.TextIOWrapper):
    def __init__(self, terminal, data=b""):
        super().__init__(io.BytesIO(data), encoding="utf-8", write_through=True)
        self.terminal = terminal

    def isatty(self):
        return self.terminal


@dataclass
class Result:
    status: int
    bytes: bytes
    err: str

    @property
    def out(self):
        return self.bytes.decode()

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.bytes)


def run(*arguments, stdin=b"", terminal=False):
    """With `terminal`, all three streams say that they are one."""
    streams = {"stdin": _Stream(terminal, stdin), "stdout": _Stream(terminal), "stderr": _Stream(terminal)}
    with patch.multiple(sys, **streams):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            return Result(end.code, streams["stdout"].buffer.getvalue(), streams["stderr"].buffer.getvalue().decode())


def naming(database):
    """The options that name one of the `database` fixture's databases."""
    return ["--db", database.url, *(["--schema", database.options["schema"]] if database.options else [])]
