"""What each format's reader makes of a file: conversations, each a tree of entries."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Json, Object
from turnstore_projections.payloads.profile import Profile
from turnstore_projections.wires.neutral import Usage

UNKNOWN_MODEL = "unknown"


@dataclass(slots=True)
class Entry:
    """One record of a transcript. Without a message it only links its children to its parent."""

    key: str  # the same in every later copy of the file; it outlives redaction, so never made from content
    parent: str | None
    where: str
    message: Json = None  # a dict, a list of items, or a summary's text
    time: datetime | None = None
    profile: Profile | None = None
    usage: Usage | None = None  # of its whole group, so far
    stop_reason: str | None = None
    group: str | None = None  # entries that follow each other in one group are the pieces of one message
    calls: tuple[str, ...] = ()
    answers: str | None = None
    context: bool = False  # a program added it, so among tool results it starts no branch
    aside: bool = False  # as a root, it starts a fork and leaves the conversation's own branch to another


@dataclass(slots=True)
class Outline:
    """One conversation. Its own branch leads to the entry `current`, or else to the last."""

    id: str
    profile: Profile
    entries: list[Entry]
    metadata: Object = field(default_factory=dict)
    current: str | None = None
    prompt_known: bool = False  # its signed reasoning was made under `profile`, and so can be sent again
    by_position: bool = False  # its keys are only positions, so another file's may be the same


@dataclass(frozen=True, slots=True)
class Imported:
    """What an import did to one conversation."""

    id: str
    added: int  # messages, summaries included
    forks: int
    present: int  # messages that an earlier import stored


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
class Reading:
    """A file that is being read, and what the user said of it."""

    path: Path
    report: Report
    id: str | None
    wire: str | None
    model: str | None

    def leave_out(self, reason: str, count: int = 1) -> None:
        self.report.left_out[reason] += count

    def profiles(self, wire: str, system: Json = None) -> Callable[[str, str], Profile]:
        """Makes a transcript's profile for an agent's name and a model, once each."""
        if self.wire not in (None, wire):
            raise InvalidInput(f"This file's format is on the wire {wire}, not {self.wire}.", "Leave the wire out.")

        @cache
        def profile(name: str, model: str) -> Profile:
            return Profile(name=name, wire=wire, model=self.model or model or UNKNOWN_MODEL, system=system)

        return profile


def first_profile(entries: list[Entry], otherwise: Profile) -> Profile:
    return next(
        (entry.profile for entry in entries if entry.profile and entry.profile.name == otherwise.name), otherwise
    )


def time_of(value: Json) -> datetime | None:
    """ISO 8601 text, taken as UTC if it names no zone, or seconds since 1970."""
    if value is None:
        return None
    try:
        time = datetime.fromisoformat(value) if isinstance(value, str) else datetime.fromtimestamp(value, UTC)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, TypeError, OverflowError, OSError) as error:
        raise InvalidInput(f"{value!r:.60} is not a time.", "Write it as ISO 8601, or remove it.") from error
