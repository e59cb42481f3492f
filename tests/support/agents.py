"""Profiles, and turns taken against the test provider with no socket."""

import json

from turnstore import Profile, Tool

from .provider import MODELS, Provider, Say

LOOKUP = Tool("lookup", "Finds an order.", {"type": "object", "properties": {"zebra": {"type": "string"}, "a": {}}})
HISTORY_KEYS = {"openai-responses": "input", "gemini": "contents"}


def profile(wire="anthropic", name="support", **fields):
    defaults = {"model": MODELS[wire], "system": f"You are the {name} agent.", "tools": [LOOKUP]}
    return Profile(name=name, wire=wire, **{**defaults, **fields})


def exchange(turn, say=None, provider=None, account="default", **options):
    """One model call. The strict provider raises if it would refuse the request."""
    request = turn.request(**options)
    response = (provider or Provider()).respond(
        request.wire, request.body, model=request.model, account=account, say=say
    )
    return request, turn.record(response)


def talk(branch, text, say=None, account="default", **turn_options):
    """A whole turn of one model call. Returns its request."""
    with branch.turn(text, **turn_options) as turn:
        return exchange(turn, say or Say(f"About {text}"), account=account)[0]


def calling(count=1, **fields):
    return Say(calls=[("lookup", {"zebra": f"order {n}", "a": n}) for n in range(count)], **fields)


def history(payload):
    return json.loads(payload.body)[HISTORY_KEYS.get(payload.wire, "messages")]


def texts(messages):
    return [message.text for message in messages]
