"""Google ADK for tests: events made by hand, and a real runner on the test provider."""

import json
from contextlib import asynccontextmanager
from itertools import count

from google.adk.agents import LlmAgent
from google.adk.apps import App
from google.adk.events import Event, EventActions
from google.adk.events.event_actions import EventCompaction
from google.adk.models import Gemini
from google.adk.runners import Runner
from google.genai.types import Content, FunctionCall, FunctionResponse, Part

import turnstore

from .provider import MODELS, Say, clients

KEY = {"app_name": "shop", "user_id": "ann", "session_id": "chat"}

_seconds = count(1_700_000_000)


def event(*parts, author="user", role=None, **fields):
    """Each event is a second later than the last, and by default an invocation of its own."""
    parts = [Part(text=part) if isinstance(part, str) else part for part in parts]
    role = role or ("user" if author == "user" or any(part.function_response for part in parts) else "model")
    second = next(_seconds)
    fields = {"timestamp": second + 0.1234567, "invocation_id": f"e-{second}"} | fields
    return Event(author=author, content=Content(role=role, parts=parts) if parts else None, **fields)


def call(id, name="lookup", **arguments):
    return Part(function_call=FunctionCall(id=id, name=name, args=arguments))


def result(id, value, name="lookup"):
    return Part(function_response=FunctionResponse(id=id, name=name, response={"result": value}))


def summary(text, first, last, **fields):
    content = Content(role="model", parts=[Part(text=text)])
    covers = EventCompaction(start_timestamp=first.timestamp, end_timestamp=last.timestamp, compacted_content=content)
    return event(actions=EventActions(compaction=covers), **fields)


def rewind(before, **state):
    return event(actions=EventActions(rewind_before_invocation_id=before.invocation_id, state_delta=state))


def texts(branch):
    return [message.text for message in branch.messages()]


def brain(received):
    """Answers a question by calling `lookup` with it, a result by quoting it, and a request with no tools in short."""
    last = received.json["contents"][-1]["parts"][-1]
    if "tools" not in received.json:
        return Say("SUMMARY")
    if "text" in last:
        return Say(calls=[("lookup", {"order": last["text"][:200]})], call_ids=False)
    return Say(f"It is {last['functionResponse']['response'].get('result')}")


def lookup(order: str) -> str:
    """Finds an order."""
    return f"found {order}"


@asynccontextmanager
async def model(url, record=False):
    options = {"httpx_async_client": turnstore.recording(asynchronous=True)} if record else {}
    with clients.gemini(url, **options) as client:
        async with client.aio:
            yield Gemini(model=MODELS["gemini"], client=client)


def agent(llm, name="support", tools=(lookup,), **options):
    return LlmAgent(name=name, model=llm, instruction=f"You are the {name} agent.", tools=list(tools), **options)


def runner(service, root, **options):
    return Runner(app=App(name="shop", root_agent=root, **options), session_service=service, auto_create_session=True)


async def ask(runner, *parts, session_id="chat", user_id="ann", **options):
    """Runs one invocation, and returns its events."""
    message = Content(role="user", parts=[Part(text=part) if isinstance(part, str) else part for part in parts])
    run = runner.run_async(user_id=user_id, session_id=session_id, new_message=message, **options)
    return [each async for each in run]


def sent(server, index=-1):
    """The history in one of the requests that the provider received, as text."""
    return json.dumps(server.provider.received[index].json["contents"])
