"""A base for the wires on which each item of the history is a whole message."""

from abc import abstractmethod
from typing import ClassVar

from ..jsonio import Object
from .base import Items, MessageFacts, Wire
from .json_access import is_objects, obj, require
from .neutral import Part


class ItemwiseWire(Wire):
    """Several items are one message in two cases: results and what `write` put after them, and a divided reply."""

    merging_role: ClassVar[str | None] = None  # the model's role, where the provider joins a run of its messages

    @abstractmethod
    def inspect_item(self, item: Object) -> MessageFacts: ...

    @abstractmethod
    def tidy_item(self, item: Object, reasoning: bool) -> Object | None:
        """None where nothing of it is left to send."""

    @abstractmethod
    def read_item(self, item: Object) -> list[Part]: ...

    def group(self, items: Items) -> list[Items]:
        """The model's messages between a call and its result belong with the call."""
        messages: list[Items] = []
        follows = joining = False
        for item in items:
            models = self.merging_role is not None and obj(item).get("role") == self.merging_role
            if models and (joining or (follows and self.inspect(messages[-1]).calls)):
                messages[-1].append(item)
                joining = True
            else:
                messages.append([item])
                follows, joining = models, False
        return messages

    def inspect(self, items: Items) -> MessageFacts:
        require(items and is_objects(items), self.name, "a message must be an object")
        if len(items) == 1:
            return self.inspect_item(items[0])
        each = [self.inspect_item(item) for item in items]
        calls = tuple(call for facts in each for call in facts.calls)
        divided = self.merging_role and all(facts.role == "assistant" for facts in each)
        require(
            divided or (each[0].results and not calls), self.name, "these are several messages, where one is expected"
        )
        return MessageFacts(
            each[0].role,
            calls,
            results=tuple(result for facts in each for result in facts.results),
            mixed=not divided and any(facts.mixed or not facts.results for facts in each),
            reasoning=any(facts.reasoning for facts in each),
            flawed=any(facts.flawed for facts in each),
            markers=sum(facts.markers for facts in each),
        )

    def tidy(self, items: Items, *, reasoning: bool, markers: bool) -> Items:
        tidied = (self.tidy_item(item if markers else self.unmarked(item), reasoning) for item in items)
        return [item for item in tidied if item is not None]

    def read(self, items: Items) -> list[Part]:
        return [part for item in items for part in self.read_item(item)]
