"""List prices, from the data that the `genai-prices` package ships. Nothing is fetched."""

from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

from turnstore_projections.errors import MissingExtra
from turnstore_projections.wires.neutral import Usage

from ..extras import require

# Whose list to try for a wire's model, in order. None leaves it to the model's name.
_PROVIDERS = {
    "anthropic": ("anthropic", "aws", None),
    "bedrock-converse": ("aws",),
    "gemini": ("google",),
}
_OPENAI_AND_COMPATIBLE = (None, "openai", "openrouter")


class Prices:
    def __init__(self) -> None:
        self.notes: list[str] = []
        self._models: dict[tuple[str, str], Any] = {}

    @cached_property
    def _library(self) -> Any:
        try:
            return require("genai_prices", "prices")
        except MissingExtra as error:
            self.notes.append(f"No prices are installed, so only tokens are shown. {error.remedy}")
            return None

    def tariff(self, wire: str, model: str, time: datetime) -> Callable[[Usage, int], float] | None:
        if (wire, model) not in self._models:
            self._models[wire, model] = self._find(wire, model) if self._library else None
        if (found := self._models[wire, model]) is None:
            return None
        rates = found.get_prices(time)

        def price(usage: Usage, for_an_hour: int) -> float:
            counts = self._library.Usage(
                input_tokens=usage.total_input,
                cache_read_tokens=usage.cache_read,
                cache_write_tokens=usage.cache_write,
                cache_write_1h_tokens=for_an_hour,
                output_tokens=usage.output,
            )
            return float(rates.calc_price(counts)["total_price"])

        return price

    def _find(self, wire: str, model: str) -> Any:
        for provider in _PROVIDERS.get(wire, _OPENAI_AND_COMPATIBLE):
            with suppress(LookupError):
                return self._library.calc_price(self._library.Usage(), model, provider_id=provider).model
        self.notes.append(f"genai-prices has no price for the model {model!r}, so only its tokens are shown.")
        return None
