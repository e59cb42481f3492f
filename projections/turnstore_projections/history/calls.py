"""The tool calls that await their results."""

from typing import NamedTuple

from ..format import events as ev
from ..format.events import MessageAdded


class OpenCalls(NamedTuple):
    """A message's tool calls, while any is unanswered. Its results enter the history together."""

    point: int
    wire: str
    calls: list[list[str]]
    waiting: list[int]  # positions in `calls`
    results: list[list[int]]  # in order of arrival: a call's position, the result's point, its traits

    @classmethod
    def after(cls, before: "OpenCalls | None", message: MessageAdded) -> "OpenCalls | None":
        if message.calls:
            return cls(message.point, message.wire, message.calls, list(range(len(message.calls))), [])
        if before and message.role == "tool":  # A late result has no position, and waits for the batch to end.
            answers = message.answers or [len(before.calls)]
            waiting = [index for index in before.waiting if index not in answers]
            result = [answers[0], message.point, message.traits]
            return cls(before.point, before.wire, before.calls, waiting, [*before.results, result])
        return before

    def with_edit(self, edit: MessageAdded) -> "OpenCalls":
        results = [[r[0], edit.point, r[2]] if r[1] == edit.through else r for r in self.results]
        return self._replace(point=edit.point if self.point == edit.through else self.point, results=results)

    def result_points(self) -> list[int]:
        own = [result for result in self.results if result[0] < len(self.calls)]
        late = [result for result in self.results if result[0] == len(self.calls)]
        movable = all(traits & ev.BUILT for _, _, traits in own)
        return [point for _, point, _ in (sorted(own) if movable else own) + late]
