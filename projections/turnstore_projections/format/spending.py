"""The tokens of one response. A stream that was stopped has not counted its output, so that is estimated."""

from ..jsonio import dumps_unlimited, loads
from ..tokens import estimate
from ..wires.json_access import obj
from .events import MessageAdded, RequestEnded

_OUTPUT_KEYS = ("content", "choices", "output", "candidates")  # where each wire's response has what the model wrote


def tokens_of(event: MessageAdded | RequestEnded) -> list[int] | None:
    if not (isinstance(event, RequestEnded) and event.outcome == "cut" and event.usage and event.response):
        return event.usage
    response = obj(loads(event.response))
    written = sum(estimate(dumps_unlimited(response[key])) for key in _OUTPUT_KEYS if response.get(key))
    return [*event.usage[:3], max(event.usage[3], written)]
