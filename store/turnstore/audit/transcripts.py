"""Export as readable JSON Lines: a line for each branch that a chat's UI shows, with its whole transcript."""

import json
import shutil
from contextlib import suppress
from functools import partial
from typing import IO

from turnstore_projections.audit.verification import Problem
from turnstore_projections.errors import CorruptLog, Erased, NotFound
from turnstore_projections.format import events as ev
from turnstore_projections.history.transcripts import readable_messages
from turnstore_projections.jsonio import Json, loads

from ..engine.context import Context
from ..engine.metadata import is_helper, metadata_of
from ..engine.pages import Span, standing_ranges
from ..engine.reader import Reader, StaleRead
from ..log.branches import BranchRef, Log
from ..log.conversations import StoredConversation
from ..progress import Progress
from .files import File, spool, writing
from .scope import Meter, Scope
from .transfer import Transfer

_WHOLE = Span(limit=256, cursor=None, reverse=False)  # Its limit bounds only how much is read at once.


def export_messages(
    context: Context, covered: Scope, target: File, progress: Progress | None, skip_damaged: bool
) -> Transfer:
    """The result counts the lines as `branches`, and their messages as `events`."""
    context.keyring.check_unlocked()
    meter, done = Meter(progress, covered.events), Transfer(0, 0, 0)
    with writing(target, "messages") as file, spool() as draft:
        for conversation in covered.conversations:
            try:
                counts = _settled(partial(_draft, context.log, conversation, draft))
            except CorruptLog as error:
                if not skip_damaged:
                    remedy = "Run `turnstore verify`, or export the rest with --skip-damaged (skip_damaged=True)."
                    raise CorruptLog(f"Conversation {conversation.id!r} is damaged. {error.cause}", remedy) from error
                done.problems.append(Problem(conversation.tenant, conversation.id, None, None, error.cause))
                counts = []
            if counts:
                draft.seek(0)
                shutil.copyfileobj(draft, file)
                done.conversations += 1
                done.branches += len(counts)
                done.events += sum(counts)
            meter.advance(conversation.size)
    meter.finish()
    return done


def _settled(draft: partial[list[int]]) -> list[int]:
    """Starts again if an erasure overtakes the reading. A conversation that has gone meanwhile gives no lines."""
    with suppress(Erased, NotFound):
        while True:
            with suppress(StaleRead):
                return draft()
    return []


def _draft(log: Log, conversation: StoredConversation, draft: IO[bytes]) -> list[int]:
    """Writes the conversation's lines over the draft, and returns how many messages each has."""
    draft.seek(0)
    draft.truncate()
    branches = log.branches(
        BranchRef.of(conversation.tenant, conversation.id, conversation.id, conversation.key, 0, None, 0, 0)
    )
    readers = [Reader(log, ref, tip) for ref, tip in branches if tip.status == "live"]
    if not readers:
        return []
    root = Reader(log, *branches[0])
    if not isinstance(created := root.event(1), ev.ConversationCreated):
        raise CorruptLog("It has no first event.")
    about = {"conversation": created.id, "owner": created.owner, "metadata": loads(metadata_of(root) or b"{}")}
    shown = (reader for reader in readers if not is_helper(reader.event(reader.ref.forked_at + 1)))
    return [_write_line(reader, about, draft) for reader in shown]


def _write_line(reader: Reader, about: dict[str, Json], draft: IO[bytes]) -> int:
    heading = {"turnstore": "messages", **about, "branch": reader.ref.id}
    if reader.ref.forked_at:
        heading["branch_metadata"] = loads(metadata_of(reader) or b"{}")
    draft.write(_encoded(heading)[:-1] + b', "messages": [')
    count = 0
    for count, message in enumerate(readable_messages(_WHOLE.scan(reader, standing_ranges(reader))), 1):
        draft.write((b", " if count > 1 else b"") + _encoded(message))
    draft.write(b"]}\n")
    return count


def _encoded(value: Json) -> bytes:
    """Line and paragraph separators are escaped, since some readers of JSON Lines end a line at them."""
    text = json.dumps(value, ensure_ascii=False)
    return (
        text.replace("\u2028", "\\u2028")
        .replace("\u2029", "\\u2029")
        .replace("\x85", "\\u0085")
        .encode(errors="replace")
    )
