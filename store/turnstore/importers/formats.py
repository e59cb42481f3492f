"""Tells which format a file is in. Another program's file is named for what it is, and never read as one of ours."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from .. import InvalidInput
from ..extend import Json, Object
from ..extend.importing import obj
from . import chatgpt, claude_ai, claude_code, codex, exported, pi, plain
from .outline import Descent, ImportSource, Outline
from .records import FileRecord

SAMPLE = 20  # This many records may come before one that shows the format.

WHAT_IS_READ = (
    "turnstore reads request bodies, lists of messages, its own export of messages, the sessions of Claude Code, "
    "Codex and pi, and the data exports of ChatGPT and Claude.ai."
)


class UnknownFormat(InvalidInput):
    """The file holds no conversation that can be read. In a folder, such a file is passed over."""


class FileFormat(NamedTuple):
    name: str
    recognises: Callable[[Json], bool]
    read: Callable[[Iterable[FileRecord], ImportSource], list[Outline]]
    descent: Callable[[list[Json], Path], Descent] | None = None  # Its sessions may be forks of one another.
    is_export: bool = False  # Its conversations stand apart, so that a bad one keeps out no other.


_FORMATS = (
    FileFormat(exported.NAME, exported.recognises, exported.read, is_export=True),
    FileFormat(claude_code.NAME, claude_code.recognises, claude_code.read, claude_code.descent),
    FileFormat(codex.NAME, codex.recognises, codex.read, codex.descent),
    FileFormat(pi.NAME, pi.recognises, pi.read, pi.descent),
    FileFormat(chatgpt.NAME, chatgpt.recognises, chatgpt.read, is_export=True),
    FileFormat(claude_ai.NAME, claude_ai.recognises, claude_ai.read, is_export=True),
    FileFormat(plain.NAME, plain.recognises, plain.read),
)


def _is_open_webui(record: Object) -> bool:
    history = obj(obj(record.get("chat", record)).get("history"))
    return "currentId" in history or isinstance(history.get("messages"), dict)


def _is_opencode(record: Object) -> bool:
    return "sessionID" in obj(record.get("info", record)) or (
        "id" in obj(record.get("info")) and isinstance(record.get("messages"), list) and _all_have(record, "parts")
    )


def _is_librechat(record: Object) -> bool:
    return "conversationId" in record and ("messagesTree" in record or "endpoint" in record or "exportAt" in record)


def _is_gemini_cli(record: Object) -> bool:
    return "sessionId" in record and ("projectHash" in record or type(record.get("messageId")) is int)


def _is_qwen_code(record: Object) -> bool:
    return "parentUuid" in record and "parts" in obj(record.get("message"))


def _all_have(record: Object, field: str) -> bool:
    return all(field in obj(message) for message in record["messages"])


_OTHER_PROGRAMS = {
    "Open WebUI": _is_open_webui,
    "opencode": _is_opencode,
    "LibreChat": _is_librechat,
    "Gemini CLI": _is_gemini_cli,
    "Qwen Code": _is_qwen_code,
}


def format_of(sample: Sequence[Json]) -> FileFormat:
    """The format of a file that opens with these values."""
    records = [obj(value[0] if isinstance(value, list) and value else value) for value in sample]
    if records and records[0].get("turnstore") == "bundle":
        raise UnknownFormat("It is a bundle from `turnstore export`.", "Load it with `turnstore restore`.")
    for program, wrote in _OTHER_PROGRAMS.items():
        if any(map(wrote, records)):
            raise UnknownFormat(f"It is from {program}, whose format turnstore does not read.", WHAT_IS_READ)
    found = next((format for value in sample for format in _FORMATS if format.recognises(value)), None)
    if found is None:
        raise UnknownFormat("It holds no conversation in a format that turnstore reads.", WHAT_IS_READ)
    return found
