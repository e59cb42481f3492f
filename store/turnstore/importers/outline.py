"""What each format's reader makes of a file: conversations, each a tree of entries."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from .. import InvalidInput, Profile, Usage
from ..extend import Json, Object

UNKNOWN_MODEL = "unknown"


@dataclass(slots=True)
class SourceEntry:
    """One record of a transcript. A record that has no message only links its children to its parent.

    Its `key` is the same in every later copy of the file. Keys outlast a redaction, so none is made from content.
    """

    key: str
    parent: str | None
    where: str  # An error names this place in the file.
    message: Json = None  # This is a dict, a list of items, or a summary's text.
    time: datetime | None = None
    profile: Profile | None = None
    usage: Usage | None = None  # It counts the whole group, as far as this entry.
    stop_reason: str | None = None
    group: str | None = None  # Neighbouring entries with the same group are the pieces of one message.
    calls: tuple[str, ...] = ()
    answers: str | None = None
    context: bool = False  # A program added this entry, so among tool results it starts no branch.
    aside: bool = False  # If this entry is a root, it starts a fork and never the conversation's own branch.


@dataclass(slots=True)
class Outline:
    """One conversation. Its own branch leads to the entry `current`, or else to the last."""

    id: str
    profile: Profile
    entries: list[SourceEntry]
    metadata: Object = field(default_factory=dict)
    current: str | None = None
    prompt_known: bool = False  # Its signed reasoning was made under `profile`, and so can be sent again.
    by_position: bool = False  # Its keys are only positions, so another file may have the same ones.


@dataclass(frozen=True, slots=True)
class Imported:
    """What an import did to one conversation."""

    id: str
    added: int  # This counts messages, summaries included.
    forks: int
    present: int  # An earlier import stored this many of the messages.


@dataclass(slots=True)
class Report:
    """What came of one file. `left_out` counts by reason; `error` is set where the file was refused."""

    file: str
    format: str | None = None
    conversations: list[Imported] = field(default_factory=list)
    left_out: Counter[str] = field(default_factory=Counter)
    notes: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True, slots=True)
class ImportSource:
    """A file that is being read, and what the user said of it."""

    path: Path
    report: Report
    id: str | None
    wire: str | None
    model: str | None

    def leave_out(self, reason: str, count: int = 1) -> None:
        self.report.left_out[reason] += count

    def profiles(self, wire: str, system: Json = None) -> Callable[[str, str], Profile]:
        """Returns a function that gives the profile for an agent's name and a model, and makes each only once."""
        if self.wire not in (None, wire):
            raise InvalidInput(f"This file's format is on the wire {wire}, not {self.wire}.", "Leave the wire out.")

        @cache
        def profile(name: str, model: str) -> Profile:
            return Profile(name=name, wire=wire, model=self.model or model or UNKNOWN_MODEL, system=system)

        return profile


def first_profile(entries: list[SourceEntry], otherwise: Profile) -> Profile:
    return next(
        (entry.profile for entry in entries if entry.profile and entry.profile.name == otherwise.name), otherwise
    )


def time_of(value: Json) -> datetime | None:
    """Reads seconds since 1970, or ISO 8601 text. Text that names no zone is taken as UTC."""
    if value is None:
        return None
    try:
        time = datetime.fromisoformat(value) if isinstance(value, str) else datetime.fromtimestamp(value, UTC)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, TypeError, OverflowError, OSError) as error:
        raise InvalidInput(f"{value!r:.60} is not a time.", "Write it as ISO 8601, or remove it.") from error
