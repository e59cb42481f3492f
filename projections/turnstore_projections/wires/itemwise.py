"""A base for the wires on which each item of the history is a whole message."""

from abc import abstractmethod

from ..jsonio import Object
from .base import Facts, Items, Wire
from .neutral import Part
from .shapes import is_objects, require


class ItemwiseWire(Wire):
    """Several items are one message only where `write` made them so: results, and then other content."""

    @abstractmethod
    def inspect_item(self, item: Object) -> Facts: ...

    @abstractmethod
    def tidy_item(self, item: Object, reasoning: bool) -> Object | None:
        """None where nothing of it is left to send."""

    @abstractmethod
    def read_item(self, item: Object) -> list[Part]: ...

    def inspect(self, items: Items) -> Facts:
        require(items and is_objects(items), self.name, "a message must be an object")
        if len(items) == 1:
            return self.inspect_item(items[0])
        each = [self.inspect_item(item) for item in items]
        together = each[0].results and not any(facts.calls for facts in each)
        require(together, self.name, "these are several messages, where one is expected")
        return Facts(
            "tool",
            results=tuple(result for facts in each for result in facts.results),
            mixed=any(facts.mixed or not facts.results for facts in each),
            reasoning=any(facts.reasoning for facts in each),
            flawed=any(facts.flawed for facts in each),
            markers=sum(facts.markers for facts in each),
        )

    def tidy(self, items: Items, *, reasoning: bool, markers: bool) -> Items:
        tidied = (self.tidy_item(item if markers else self.unmarked(item), reasoning) for item in items)
        return [item for item in tidied if item is not None]

    def read(self, items: Items) -> list[Part]:
        return [part for item in items for part in self.read_item(item)]
