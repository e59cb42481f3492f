"""List prices, from the data that the `genai-prices` package ships. Nothing is fetched."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

from turnstore_projections.errors import MissingExtra
from turnstore_projections.ledger import Charge
from turnstore_projections.wires.json_access import obj
from turnstore_projections.wires.neutral import Usage
from turnstore_projections.wires.providers import UNKNOWN

from ..extras import require

_PRICE_LISTS = {"bedrock": "aws", "xai": "x-ai"}  # where genai-prices has another name for the provider
# The provider and API flavour of the extractor that reads each wire. Bedrock reports no kinds of token.
_EXTRACTORS = {
    "anthropic": ("anthropic", "default"),
    "openai-chat": ("openai", "chat"),
    "openai-responses": ("openai", "responses"),
    "gemini": ("google", "default"),
}
_MEDIA = ("audio", "image", "video")
# The four totals are the wires' own, which allow for more servers' ways of counting than the extractors do.
_DETAIL = re.compile(r"(input|output|cache)_(audio|image|video)(_read)?_tokens|web_searches")
_VARIANTS = ("service_tier", "speed")


class Prices:
    """Prices one ledger's charges, and notes once why any has no price."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._found: dict[tuple[str, tuple[str, ...]], Any] = {}

    @cached_property
    def _library(self) -> Any:
        try:
            return require("genai_prices", "prices")
        except MissingExtra as error:
            self._note(f"No prices are installed, so only tokens are shown. {error.remedy}")
            return None

    def tariff(self, charge: Charge, time: datetime) -> Callable[[Usage], float] | None:
        if charge.provider.local or charge.models[0].endswith(":free"):
            return lambda _: 0.0
        key = charge.provider.name, charge.models
        if key not in self._found:
            self._found[key] = self._find(*key) if self._library else None
        if (found := self._found[key]) is None:
            return None
        reported = charge.response | obj(charge.response.get("usage"))
        variant = {name: reported[name] for name in _VARIANTS if isinstance(reported.get(name), str)}
        details = self._details(charge)

        def total(counts: dict[str, int]) -> float:
            usage = self._library.Usage(**counts)
            priced = found.model.calc_price(usage, found.provider, genai_request_timestamp=time, price_context=variant)
            return float(priced.total_price)

        def price(usage: Usage) -> float:
            counts = _totals(usage, charge.for_an_hour)
            try:
                return total(counts | _within(details, usage))
            except ValueError:
                self._note("A response's counts of image or audio tokens do not add up, so they are priced as text.")
                return total(counts)

        return price

    def _find(self, provider: str, models: tuple[str, ...]) -> Any:
        if provider == UNKNOWN.name:
            self._note(f"It is not known who served the model {models[0]!r}. To price it, set Profile(provider=).")
            return None
        price_list = _PRICE_LISTS.get(provider, provider)
        for model in models:
            with suppress(LookupError):
                return self._library.calc_price(self._library.Usage(), model, provider_id=price_list)
        self._note(f"genai-prices has no price for {models[0]!r} on {provider}, so only its tokens are shown.")
        return None

    def _details(self, charge: Charge) -> dict[str, int]:
        """The counts that have rates of their own, such as audio tokens."""
        if charge.wire not in _EXTRACTORS:
            return {}
        provider, flavour = _EXTRACTORS[charge.wire]
        # With a model's name in the response, the extractor would insist on a price for it at that provider.
        usage = {key: charge.response[key] for key in ("usage", "usageMetadata") if key in charge.response}
        try:
            extracted = self._library.extract_usage(usage, provider_id=provider, api_flavor=flavour).usage
        except ValueError:  # the response was erased, or a compatible server leaves out a count
            return {}
        return {name: count for name, count in vars(extracted).items() if count and _DETAIL.fullmatch(name)}

    def _note(self, note: str) -> None:
        if note not in self.notes:
            self.notes.append(note)


def _totals(usage: Usage, for_an_hour: int) -> dict[str, int]:
    return {
        "input_tokens": usage.total_input,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
        "cache_write_1h_tokens": min(for_an_hour, usage.cache_write),
        "output_tokens": usage.output,
    }


def _within(details: dict[str, int], usage: Usage) -> dict[str, int]:
    """The details, with as much of each medium read from the cache as this usage allows and requires."""
    sent = {medium: details[key] for medium in _MEDIA if (key := f"input_{medium}_tokens") in details}
    read = {medium: details.get(f"cache_{medium}_read_tokens", 0) if usage.cache_read else 0 for medium in sent}
    # What was read beyond all the text must have been media, though OpenAI does not say so.
    beyond_text = usage.cache_read - sum(read.values()) - (usage.total_input - sum(sent.values()))
    for medium in sent:
        more = max(min(beyond_text, sent[medium] - read[medium]), 0)
        read[medium], beyond_text = read[medium] + more, beyond_text - more
    return details | {f"cache_{medium}_read_tokens": count for medium, count in read.items()}
