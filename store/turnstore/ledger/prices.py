"""List prices, from the data that the `genai-prices` package ships. Nothing is fetched."""

import re
from contextlib import suppress
from datetime import datetime
from functools import cached_property, partial
from typing import Any, NamedTuple

from turnstore_projections.errors import MissingExtra
from turnstore_projections.ledger import Charge, Tariff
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
_MILLION = 10**6

NO_PRICES = "No prices are installed, so only tokens are shown. Install turnstore with its extra: turnstore[prices]."


class Rates(NamedTuple):
    """Dollars for a request, and for each kind of token of text, at one tier of one price list."""

    request: float
    input: float
    cache_read: float
    cache_write: float
    hour_write: float
    output: float

    def price(self, usage: Usage, for_an_hour: int) -> float:
        hour = min(for_an_hour, usage.cache_write)
        written = self.cache_write * (usage.cache_write - hour) + self.hour_write * hour
        read = self.input * usage.input + self.cache_read * usage.cache_read
        return self.request + read + written + self.output * usage.output


class Prices:
    """Prices one ledger's charges, and notes once why any has no price."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self._found: dict[tuple[str, tuple[str, ...]], Any] = {}  # a model with its provider, or why there is none
        self._rates: dict[tuple[str, int], Rates] = {}

    @cached_property
    def _library(self) -> Any:
        with suppress(MissingExtra):
            return require("genai_prices", "prices")
        return None

    @property
    def installed(self) -> bool:
        return self._library is not None

    def tariff(self, charge: Charge, time: datetime) -> Tariff | str:
        if charge.provider.local or charge.models[0].endswith(":free"):
            return lambda usage, for_an_hour: 0.0
        key = charge.provider.name, charge.models
        if key not in self._found:
            self._found[key] = self._find(*key)
        if isinstance(found := self._found[key], str):
            return self._note(found)
        reported = charge.response | obj(charge.response.get("usage"))
        variant = {name: reported[name] for name in _VARIANTS if isinstance(reported.get(name), str)}
        prices = found.model.get_prices(time, variant)
        if details := self._details(charge):
            return partial(self._price_with_details, prices, details)
        return partial(self._price_of_text, prices, repr(prices))

    def _price_with_details(self, prices: Any, details: dict[str, int], usage: Usage, for_an_hour: int) -> float:
        counts = _totals(usage, for_an_hour)
        try:
            return self._total(prices, counts | _within(details, usage))
        except ValueError:
            self._note("A response's counts of image or audio tokens do not add up, so they are priced as text.")
            return self._total(prices, counts)

    def _price_of_text(self, prices: Any, name: str, usage: Usage, for_an_hour: int) -> float:
        """The library takes longer over one price than the ledger over all else, so it is asked once for each tier."""
        size = usage.total_input
        tiers = (tier.start for price in vars(prices).values() for tier in getattr(price, "tiers", ()))
        key = name, sum(size > start for start in tiers)
        if key not in self._rates:
            self._rates[key] = self._rates_at(prices, size or 1)
        return self._rates[key].price(usage, for_an_hour)

    def _rates_at(self, prices: Any, size: int) -> Rates:
        """The rates for requests with this much input. Within a tier, a price is linear in the tokens."""

        def total(fresh: int = 0, read: int = 0, written: int = 0, hour: int = 0, output: int = 0) -> float:
            return self._total(prices, _totals(Usage(fresh, read, written, output), hour))

        request = total()
        inputs = (total(size), total(read=size), total(written=size), total(written=size, hour=size))
        output = (total(size, output=_MILLION) - inputs[0]) / _MILLION
        return Rates._make((request, *((price - request) / size for price in inputs), output))

    def _total(self, prices: Any, counts: dict[str, int]) -> float:
        return float(prices.calc_price(self._library.Usage(**counts))["total_price"])

    def _find(self, provider: str, models: tuple[str, ...]) -> Any:
        if not self.installed:
            return NO_PRICES
        if provider == UNKNOWN.name:
            return f"It is not known who served the model {models[0]!r}. To price it, set Profile(provider=)."
        price_list = _PRICE_LISTS.get(provider, provider)
        for model in models:
            with suppress(LookupError):
                return self._library.calc_price(self._library.Usage(), model, provider_id=price_list)
        return f"genai-prices has no price for {models[0]!r} on {provider}, so only its tokens are shown."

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

    def _note(self, note: str) -> str:
        if note not in self.notes:
            self.notes.append(note)
        return note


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
