"""What describes a branch. It is no part of the fold, so no fork inherits it and no rewind undoes it."""

from turnstore_projections.errors import CorruptLog
from turnstore_projections.format import events as ev

from ..log import landmarks
from .reader import Reader


def metadata_of(reader: Reader) -> bytes:
    """Each update holds the whole of the metadata, so only the latest is read."""
    ref = reader.ref
    event = reader.event(landmarks.latest_update(reader.log.database, ref, reader.tip.head) or ref.forked_at + 1)
    if not isinstance(event, ev.ConversationCreated | ev.BranchForked | ev.MetadataUpdated):
        raise CorruptLog(f"The record of branch {ref.id!r} does not match its first event.")
    return event.metadata


def is_helper(first: ev.LogEvent) -> bool:
    """Whether a branch's first event makes it a helper."""
    return type(first) is ev.BranchForked and bool(first.helper)
