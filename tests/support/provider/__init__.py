"""A strict stand-in for the model providers, which shares no code with turnstore's wires.

Checking a body (bytes or a dict; `model` is needed where it travels in the URL):

    refusal(wire, body, model=None, account="default")    why the provider would refuse it, or None
    schema_problems(wire, body, model=None)               where it departs from the SDK's own request types

Answering in process:

    provider = Provider(cache_minimum=0)
    provider.respond(wire, body, model=None, account="default", say=None)    the response; raises Refused
    provider.stream_events(wire, body, ...)    the same as a list of events, each a dict
    provider.script(Say(calls=[("lookup", {"id": 1})], thinking="Hm."), Say("Done."), Say(status=500))
    provider.brain = lambda received: Say(...)    asked when the script is empty; else "Reply 1.", "Reply 2.", ...
    provider.received    every request, as a Received; provider.refusals has the reasons of those refused
    provider.cache.clear()    as if every prompt cache had expired

Answering the official SDKs over HTTP:

    with Server() as server:    # server.url, server.provider
        client = clients.for_wire(wire, server)    # see clients.py for async, Bedrock, Vertex and Azure
        os.environ.update(environment(server.url))    # or for clients made with no arguments

`Say` also describes faults and canned responses. `Server(strict=False)` neither parses nor checks, for benchmarks.
The credential `clients.key(account)` is that account. `MODELS[wire]` and `OTHER_MODELS[wire]` are model ids.
The providers that copy OpenAI's wires have rules of their own: see compatible.py.

Where providers differ by model, or would silently drop something, this one refuses. Its signatures hold digests of
what they are bound to, so checking needs no state; signatures from elsewhere pass.
"""

from . import clients, compatible
from .clients import MODELS, OTHER_MODELS, environment
from .exchange import Received, Refused, Say
from .provider import WIRES, Provider, refusal
from .schemas import schema_problems
from .server import Server

__all__ = [
    "MODELS",
    "OTHER_MODELS",
    "WIRES",
    "Provider",
    "Received",
    "Refused",
    "Say",
    "Server",
    "clients",
    "compatible",
    "environment",
    "refusal",
    "schema_problems",
]
