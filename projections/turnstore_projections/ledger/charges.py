"""What a request is billed for: by which provider, for which models, and how many tokens each."""

from typing import NamedTuple

from ..format.events import MessageAdded, RequestEnded
from ..format.spending import tokens_of
from ..history.message import response_of
from ..jsonio import Object, loads
from ..wires.json_access import count, obj, objects, string, without
from ..wires.neutral import Usage
from ..wires.providers import PROVIDERS, UNKNOWN, Provider, provider_for
from ..wires.usage import BILLED_APART, anthropic_usage
from .caches import HOUR
from .platforms import platform_of
from .prefixes import Seen


class Charge(NamedTuple):
    """The tokens that one model processed for a request."""

    provider: Provider
    wire: str
    models: tuple[str, ...]  # the model's names, of which the first that has a price counts
    usage: Usage
    for_an_hour: int  # how many of the written tokens are kept that long
    response: Object  # which may say what kinds of token they were


def usage_of(request: Seen, response: Object) -> tuple[Usage | None, bool]:
    """The request's usage, and whether that is an estimate. A stream that was stopped has not counted its output."""
    for answer in request.answers:
        if isinstance(answer, RequestEnded) and answer.outcome == "cut" and (tokens := tokens_of(answer)):
            return Usage(*tokens), True
    return request.usage, bool(request.usage and response.get("estimated_usage"))


def plain_charge(wire: str, model: str, usage: Usage, declared: str = "") -> Charge:
    """For tokens of which no response is kept."""
    provider = provider_for(wire, model, declared) if wire and model else UNKNOWN
    return Charge(provider, wire, (model.removeprefix("models/"),), usage, 0, {})


def charges_of(request: Seen, usage: Usage, response: Object) -> list[Charge]:
    """The first is for the model that answered. Anthropic bills a compaction or an advisor's pass beside it."""
    answered, reported = _answering_model(response), obj(response.get("usage"))
    provider = _provider(request, response, answered)
    models = _names(provider, request.profile.model, answered)

    def charge(models: tuple[str, ...], usage: Usage, reported: Object, response: Object) -> Charge:
        lives = obj(reported.get("cache_creation"))
        asked_for = usage.cache_write * (request.rules.marked and request.life >= HOUR)
        hour = count(lives.get("ephemeral_1h_input_tokens", asked_for))
        return Charge(provider, request.profile.wire, models, usage, hour, response)

    apart = [step for step in objects(reported.get("iterations")) if step.get("type") in BILLED_APART]
    if not apart:
        return [charge(models, usage, reported, response)]
    own = without(reported, ("iterations",))
    return [
        charge((string(step["model"]),) if step.get("model") else models, counted, step, {"usage": step})
        for step in (own, *apart)
        if (counted := anthropic_usage(step))
    ] or [charge(models, usage, reported, response)]


def response_to(request: Seen) -> Object:
    """It is empty where the response was erased."""
    for answer in request.answers:
        if isinstance(answer, MessageAdded):
            if answer.cuts is not None and not answer.erased:
                return obj(response_of(answer))
        elif answer.response:
            return obj(loads(answer.response))
    return {}


def _answering_model(response: Object) -> str:
    routed = obj(obj(response.get("trace")).get("promptRouter")).get("invokedModelId")  # by Bedrock
    return string(response.get("model") or response.get("modelVersion") or routed).removeprefix("models/")


def _provider(request: Seen, response: Object, answered: str) -> Provider:
    profile, provider = request.profile, request.provider
    if profile.provider or not profile.model or platform_of(request.path):
        return provider
    if signed := _signed_by(response):
        return PROVIDERS[signed]
    # A gateway or a deployment may serve any model under the name that was asked for.
    named = provider_for(profile.wire, answered) if answered else provider
    return provider if named.name == UNKNOWN.name and _is_version_of(profile.model, answered) else named


def _signed_by(response: Object) -> str:
    """Some servers that run other makers' models leave a mark of their own on a response."""
    marks = {
        "groq": "x_groq" in response,
        "openrouter": string(response.get("id")).startswith("gen-"),
        "ollama": response.get("system_fingerprint") == "fp_ollama",
        "llama.cpp": "predicted_n" in obj(response.get("timings")),
    }
    return next((name for name, marked in marks.items() if marked), "")


def _names(provider: Provider, asked: str, answered: str) -> tuple[str, ...]:
    """The name that was asked for counts only where the same model answered, and first where it says more."""
    asked = asked.removeprefix("models/")
    if not answered:
        return (asked,)
    if asked.endswith(":free") or (provider.name == "bedrock" and answered in asked):  # the region sets the price
        return asked, answered
    return (answered, asked) if _is_version_of(asked, answered) else (answered,)


def _is_version_of(asked: str, answered: str) -> bool:
    return answered.startswith(asked.removesuffix("-latest"))
