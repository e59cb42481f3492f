"""Plants each pattern of waste under a release of its own, and holds the same conversations without it.

A habit is a function that has one conversation, with its fault or without. What a fault really costs is the difference
between the two bills, which are priced here from the test provider's usage, with no part of the ledger.
"""

import json
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from functools import partial
from random import Random
from typing import NamedTuple
from unittest.mock import patch
from uuid import UUID

import genai_prices

import turnstore
from turnstore.engine import journal

from .agents import exchange, profile
from .provider import MODELS, Provider, Say
from .recorded import MARKER, Program, assistant, compact, user

WORDS = [
    "order",
    "parcel",
    "refund",
    "late",
    "courier",
    "invoice",
    "address",
    "account",
    "broken",
    "return",
    "label",
    "warehouse",
    "ticket",
    "thanks",
]
RULES = " ".join(Random(0).choices(WORDS, k=2500))  # about 4,600 tokens, which is past every provider's minimum
TURNS = 4
TOOLS = [
    {"name": name, "description": f"Use it to {name}.", "input_schema": {"type": "object", "properties": {}}}
    for name in ("search", "refund", "escalate", "track", "cancel", "email")
]


class World:
    """A clock, and a provider whose cache lasts five minutes and whose bill is added up."""

    def __init__(self):
        self.provider, self.now, self.bill = Provider(), journal.now() - 30 * 86400 * 10**6, 0
        self.store = self.program = self.random = self.id = None

    @contextmanager
    def running(self):
        def tick():
            self.now += 200_000
            return self.now

        with patch.object(journal, "now", tick):
            yield self

    def pause(self, minutes, expires=True):
        self.now += minutes * 60 * 10**6
        if expires:
            self.provider.cache.clear()

    def text(self, words):
        return " ".join(self.random.choices(WORDS, k=self.random.randint(words // 2, words * 2)))

    def respond(self, wire, body, *, model=None, account="default", say=None):
        response = self.provider.respond(wire, body, model=model, account=account, say=say)
        self.provider.received.clear()
        if wire in ("anthropic", "openai-responses"):
            host, flavour = ("anthropic", "default") if wire == "anthropic" else ("openai", "responses")
            usage = genai_prices.extract_usage(response, provider_id=host, api_flavor=flavour)
            self.bill += float(usage.calc_price().total_price)
        return response

    def post(self, body, say):
        response = self.respond("anthropic", compact(body), say=say)
        with turnstore.recording_to(self.id):
            self.program.post(body, response)
        return assistant(response["content"])

    def talk(self, branch, options=None, **turn_options):
        with branch.turn(self.text(60), **turn_options) as turn:
            exchange(turn, Say(self.text(120)), self, **options or {})


def program(change, world, faulty, pause=0, lasting=False):
    """A program that builds its own requests, and calls a tool in each turn. `change` spoils a turn's bodies."""
    marker = {"cache_control": {"type": "ephemeral", "ttl": "1h"}} if lasting else MARKER
    history, system = [], [{"type": "text", "text": RULES, **marker}]
    question, result, reply = partial(world.text, 60), partial(world.text, 200), partial(world.text, 120)

    def ask(turn, say):
        body = {"model": MODELS["anthropic"], "max_tokens": 99, "tools": TOOLS, "system": system, "messages": history}
        body = json.loads(compact({**body, **marker}))
        if faulty and change:
            change(body, turn, Random(f"{world.id} {turn}"), world.id)
        history.append(world.post(body, say))

    for turn in range(TURNS):
        if turn and pause and faulty:
            world.pause(pause, expires=not lasting)
        history.append(user(question()))
        ask(turn, Say(calls=[("search", {"query": world.text(6), "limit": 5})]))
        call = history[-1]["content"][-1]["id"]
        history.append(user([{"type": "tool_result", "tool_use_id": call, "content": result()}]))
        ask(turn, Say(reply()))


def a_time_in_the_prompt(body, turn, random, id):
    body["system"][0]["text"] = f"It is {random.randrange(24)}:{random.randrange(60):02}:{turn:02}. {RULES}"


def an_id_in_the_prompt(body, turn, random, id):
    body["system"][0]["text"] = f"Session {UUID(int=Random(id).getrandbits(128))}. {RULES}"


def a_changing_prompt(body, turn, random, id):
    if turn:
        body["system"][0]["text"] = f"The topic is {' '.join(random.sample(WORDS, 5))}. {RULES}"


def shuffled_tools(body, turn, random, id):
    if turn:  # With more orders than conversations, hardly any is in the cache by chance.
        random.shuffle(body["tools"])


def one_more_tool(body, turn, random, id):
    if turn:
        body["tools"].append({**TOOLS[0], "name": "_".join(random.sample(WORDS, 4))})


def a_changing_description(body, turn, random, id):
    if turn:
        body["tools"][0]["description"] = " ".join(random.sample(WORDS, 4))


def earlier_turns(body, turn, offset):
    """The message at this offset in each turn before the current one."""
    return body["messages"][offset : 4 * turn : 4]


def keys_as_a_database_returns_them(body, turn, random, id):
    for message in earlier_turns(body, turn, 1):
        call = message["content"][-1]
        call["input"] = dict(sorted(call["input"].items()))


def shortened_questions(body, turn, random, id):
    for message in earlier_turns(body, turn, 0):
        message["content"] = message["content"][:-40]


def shortened_results(body, turn, random, id):
    for message in earlier_turns(body, turn, 2):
        message["content"][0]["content"] = message["content"][0]["content"][:-300]


def the_last_turn_alone(body, turn, random, id):
    del body["messages"][: 4 * max(turn - 1, 0)]


def another_tool_choice(body, turn, random, id):
    if turn >= 2:
        body["tool_choice"] = {"type": "auto", "disable_parallel_tool_use": True}


def a_marker_on_the_prompt_alone(body, turn, random, id):
    del body["cache_control"]


def a_marker_on_the_end_alone(body, turn, random, id):
    del body["system"][0]["cache_control"]


def support(wire="anthropic", name="support", **fields):
    return profile(wire, name, system=f"You are the {name} agent. {RULES}", **fields)


def caching_off(world, faulty):
    chat = world.store.conversation(world.id, support(cache=not faulty))
    for _ in range(TURNS):
        world.talk(chat)


def append_then_exclude(world, faulty):
    chat = world.store.conversation(world.id, support())
    for _ in range(TURNS):
        [passage] = chat.append(world.text(200))
        world.talk(chat)
        if faulty:
            chat.exclude(passage.point)


def a_fork_with_another_key(world, faulty):
    agent = support("openai-responses")
    chat = world.store.conversation(world.id, agent)
    for _ in range(TURNS - 1):
        world.talk(chat)
    keyed = replace(agent, params={**agent.params, "prompt_cache_key": f"{world.id} side"})
    world.talk(chat.fork(profile=keyed if faulty else None))


def blameless(world, faulty):
    """What is done on purpose, once: a swap of agents and back, context, a fork, a compaction and a rewind."""
    if (wire := world.random.choice([*turnstore.WIRES, None])) is None:
        program(None, world, False)
        return
    chat = world.store.conversation(world.id, support(wire))
    world.talk(chat)
    world.talk(chat, profile=support(wire, "billing"))
    world.talk(chat)
    world.talk(chat, context=world.text(200))
    world.talk(chat.fork())
    world.talk(chat)
    chat.compact(world.text(60))
    point = chat.head
    world.talk(chat)
    chat.rewind(point)
    world.talk(chat)


# By release: the pattern that the ledger should name, and the habit.
HABITS = {
    "clean": (None, blameless),
    "time": ("volatile_system", partial(program, a_time_in_the_prompt)),
    "id": ("volatile_system", partial(program, an_id_in_the_prompt)),
    "topic": ("system_changed", partial(program, a_changing_prompt)),
    "shuffled": ("tools_reordered", partial(program, shuffled_tools)),
    "added": ("tools_added", partial(program, one_more_tool)),
    "described": ("tools_changed", partial(program, a_changing_description)),
    "keys": ("keys_reordered", partial(program, keys_as_a_database_returns_them)),
    "questions": ("message_rewritten", partial(program, shortened_questions)),
    "results": ("tool_result_rewritten", partial(program, shortened_results)),
    "window": ("sliding_window", partial(program, the_last_turn_alone)),
    "excluded": ("message_dropped", append_then_exclude),
    "choice": ("setting_changed", partial(program, another_tool_choice)),
    "fork": ("cache_key", a_fork_with_another_key),
    "off": ("caching_off", caching_off),
    "prompt marked": ("marker_misplaced", partial(program, a_marker_on_the_prompt_alone)),
    "end marked": ("marker_misplaced", partial(program, a_marker_on_the_end_alone)),
    "pauses": ("expired", partial(program, None, pause=10)),
}


class Release(NamedTuple):
    name: str
    pattern: str | None
    since: object
    until: object
    bill: float
    rise: float  # over the same conversations without the fault


def hold(world, store, release, habit, conversations, faulty):
    """Returns the bill for so many conversations, which start with a cold cache."""
    world.pause(120)
    world.store, world.program, world.bill = store, Program(store), 0
    with world.running():
        for number in range(conversations):
            world.id, world.random = f"{release} {number}", Random(f"{release} {number}")
            habit(world, faulty)
            world.program.sent.clear()
    return world.bill


def plant(open_store, conversations, clean=None, releases=tuple(HABITS)):
    """Yields each release once it is stored. `open_store(labels=)` opens the one database."""
    world, twin = World(), World()
    for name in releases:
        (pattern, habit), since = HABITS[name], world.now + 1
        with open_store(labels={"release": name}) as store, turnstore.open(":memory:") as scratch:
            bill = hold(world, store, name, habit, conversations if pattern else clean or conversations, True)
            rise = bill - hold(twin, scratch, name, habit, conversations, False) if pattern else 0
        yield Release(name, pattern, *map(moment, (since, world.now + 1)), bill, rise)


def moment(microseconds):
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=microseconds)
