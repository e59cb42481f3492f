"""The fields that a request carries over from the reply before it, such as the container in which code is running."""

from ..format import events as ev
from ..format.events import MessageAdded, ProfileStored
from ..history.fold import History
from ..history.message import response_of
from ..jsonio import Object
from ..wires import wire_named
from ..wires.openai_responses_replies import asking_for_reasoning
from .layout import fields_in_tail, head_of


def carried_fields(history: History, profile: ProfileStored, tail: bytes) -> Object:
    """The cache-neutral fields to set in this tail."""
    wire = wire_named(profile.wire)
    if profile.provider == "azure" and wire.name == "openai-responses":
        return asking_for_reasoning(profile.model, {**head_of(profile).params, **fields_in_tail(tail)})
    reply = _reply_under_way(history) if wire.carry_hint else None
    # Older releases noted who made a reply only where it held reasoning.
    is_own = reply and reply.wire == wire.name and (reply.origin or profile.signer).startswith(profile.signer)
    if reply and is_own and wire.carry_hint in reply.attachment:
        needed = wire.reply(response_of(reply)).next_fields or {}
        return wire.carried(needed, fields_in_tail(tail), paused=not reply.calls)
    return {}


def _reply_under_way(history: History) -> MessageAdded | None:
    """The model's last reply, if it has not ended its turn and only results have followed it."""
    for point in reversed(history.entries):
        message = history.message(point)
        if not (message.answers or message.traits & ev.REMINDER):
            is_reply = message.cuts is not None and point not in history.blanked
            return message if is_reply and not message.traits & ev.FINAL else None
    return None
