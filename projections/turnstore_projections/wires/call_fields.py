"""Results that must repeat a field of their call: Anthropic's `toolset_name`, and `caller` on the Responses API."""

from collections.abc import Sequence

from .base import Items, Wire, items_in


def repeat_call_field(wire: Wire, results: Items, calls: bytes, answers: Sequence[int]) -> list[str]:
    """Gives each result, in place, the value that its call has in the message `calls`. Returns what it changed.

    `answers` has the position of each result's call, since the ids in `calls` may have been mended.
    """
    name, changes = wire.call_field, []
    values = [call.get(name) for call in wire.calls_in(items_in(calls))]
    for result, position in zip(wire.results_in(results), answers, strict=False):
        if position < len(values) and result.get(name) != values[position]:
            result[name] = values[position]
            if values[position] is None:
                del result[name]
            changes = [f"a result's {name}, written as its call's"]
    return changes
