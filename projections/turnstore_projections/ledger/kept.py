"""What a redaction keeps of each request, so that the ledger goes on telling the same story. None of it is content."""

from ..format import events as ev, spared
from ..format.conversation import ConversationRows, readable_events
from ..history.sent import BeforeContext
from ..jsonio import Object
from .build import believed
from .prefixes import BranchEvents, Seen

_FACTS = ("observed", "options")


def kept_by_redaction(conversation: ConversationRows) -> dict[str, ev.Spared]:
    """By branch, the point and the facts of each request that no earlier redaction has kept."""
    records, streams = {record.id: record for record in conversation.records}, []
    for record in records.values():
        events = list(readable_events(conversation, record, records.get(record.parent or ""), {*ev.TOPICS.values()}))
        fields = spared.spared_in(events)
        events = [spared.with_spared(event, fields) for event in events]
        streams.append(BranchEvents(record.id, record.parent, events, record.status != "live"))
    kept: dict[str, ev.Spared] = {}
    for request in believed(streams)[0]:
        if not request.event.erased and "broke" not in request.extra:
            kept.setdefault(request.event.branch, []).append((request.event.point, _facts(request)))
    return kept


def _facts(request: Seen) -> Object:
    facts = {name: request.extra[name] for name in _FACTS if name in request.extra} | {"reach": request.reach}
    if before := BeforeContext.of(request.event):  # Its sizes and its digest could confirm a guess at a message.
        facts["context"] = list(before._replace(size=0, last=0, digest=""))
    names = ("cause", "deliberate", "request", "point", "pattern")
    return facts | {"broke": request.broke and {name: getattr(request.broke, name) for name in names}}
