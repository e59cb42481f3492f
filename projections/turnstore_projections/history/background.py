"""Calls that run in the background, which a wire may let stay unanswered while the conversation goes on.

Such a call is open like any other, until something else must come first. It is then left running by a notice with no
data. Its own wire sends nothing for that notice, and other wires send a result that says so. The true result comes
late: it stands where it arrives, and answers no open call.

On Anthropic's wire it is a result that leaves a call running, by its status. Late results follow until one does not.
"""

from collections.abc import Iterable
from itertools import compress
from typing import NamedTuple

from ..format.events import MessageAdded
from ..jsonio import loads
from ..wires import wire_named
from ..wires.neutral import ToolCallRef

STILL_RUNNING = "This call is running in the background. Its result will come later."


class RunningCall(NamedTuple):
    caller: MessageAdded
    position: int  # It counts among the caller's calls.
    call: ToolCallRef


def leaves_running(message: MessageAdded) -> bool:
    return message.kind == "notice" and bool(message.answers) and not (message.data or message.erased)


def is_late_result(message: MessageAdded) -> bool:
    return message.role == "tool" and not message.answers


def call_answered_by(late: MessageAdded) -> str:
    """The id is empty once the result has been erased."""
    return wire_named(late.wire).inspect(loads(b"[%s]" % late.data)).results[0][0] if late.data else ""


def running_call(earlier: Iterable[MessageAdded], call_id: str) -> RunningCall | None:
    """The call with this id, if these messages, latest first, leave it running and hold no last result for it."""
    running: set[int] = set()
    for message in earlier:
        if leaves_running(message):
            running.update(message.answers or ())
        elif message.role == "tool" and any(statuses := wire_named(message.wire).says_running(message.data)):
            running.update(compress(message.answers or (), statuses))
        elif is_late_result(message) and call_answered_by(message) == call_id:
            return None
        elif message.calls:
            for position, call in enumerate(message.calls):
                if call[0] == call_id:
                    return RunningCall(message, position, ToolCallRef(*call)) if position in running else None
            running.clear()
    return None
