"""What a request cost, and what it would have cost had the cache served it otherwise."""

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import NamedTuple, Protocol

from ..wires.neutral import Usage
from .charges import Charge

Tariff = Callable[[Usage, int], float]  # It is given a usage, and how many of the written tokens are kept for an hour.


class Pricing(Protocol):
    """The source of prices. Its `notes` say why any is missing."""

    notes: list[str]

    def tariff(self, charge: Charge, time: datetime) -> Tariff | str:
        """Returns a function that prices the charge's usage, or the same tokens cached otherwise. Or says why not."""


class Counterfactual(NamedTuple):
    """How a request might have been served instead."""

    read: int = 0  # so many more of its tokens are read from the cache
    dropped: int = 0  # these tokens, which it no longer holds, are paid for as reads
    marked: bool = False  # all that it does not read is written
    for_an_hour: bool = False


class Bill:
    """One request's charges. Every amount is None if any of its models has no price, and `note` then says why."""

    def __init__(self, charges: Sequence[Charge], time: datetime, pricing: Pricing) -> None:
        tariffs = [(charge, pricing.tariff(charge, time)) for charge in charges]
        self.note = next((tariff for _, tariff in tariffs if isinstance(tariff, str)), "")
        self._priced = [] if self.note else [(charge, tariff) for charge, tariff in tariffs if callable(tariff)]
        self._costs = [tariff(charge.usage, charge.for_an_hour) for charge, tariff in self._priced]

    @property
    def cost(self) -> float | None:
        return sum(self._costs) if self._priced else None

    @property
    def saved(self) -> float | None:
        uncached = (tariff(Usage(c.usage.total_input, 0, 0, c.usage.output), 0) for c, tariff in self._priced)
        return round(sum(uncached) - sum(self._costs), 10) if self._priced else None

    def above(self, other: Counterfactual) -> float | None:
        """How much more the model that answered cost than it would have."""
        if not self._priced:
            return None
        if not any(other):
            return 0.0
        charge, tariff = self._priced[0]
        usage = charge.usage
        read = min(usage.cache_read + other.read, usage.total_input)
        written = usage.total_input - read if other.marked else max(usage.cache_write - other.read, 0)
        instead = Usage(usage.total_input - read - written, read, written, usage.output)
        price = tariff(instead, written if other.for_an_hour else charge.for_an_hour)
        if other.dropped and (size := usage.total_input):
            price += tariff(Usage(0, size, 0, 0), 0) * other.dropped / size
        return round(self._costs[0] - price, 10)
