"""The recording client of each HTTP library, and the errors that a caller such as LiteLLM expects of it."""

import pickle
import subprocess
import sys

import anthropic
import httpx
import httpx2
import openai
import pytest

import turnstore
from support.provider import MODELS, Say, clients
from support.recorded import assistant, replayed, user

LIBRARIES = [httpx, httpx2]
each_library = pytest.mark.parametrize("library", LIBRARIES, ids=lambda library: library.__name__)
HEADERS = {"x-api-key": clients.key()}
OPENING, FOLLOWING = [user("Hi")], [user("Hi"), assistant("Reply 1."), user("More")]


def recording(store, library, **options):
    return turnstore.recording(store, "chat", library=library.__name__, verify=False, **options)


def post(server, messages, **fields):
    body = {"model": MODELS["anthropic"], "max_tokens": 9, "messages": messages, **fields}
    return {"method": "POST", "url": f"{server.url}/v1/messages", "json": body, "headers": HEADERS}


def check_two_turns(store, server):
    chat = store.conversation("chat")
    assert replayed(store, chat) == [received.body for received in server.provider.received]
    assert [message.text for message in chat.messages()] == ["Hi", "Reply 1.", "More", "Reply 2."]


@each_library
def test_a_client_is_its_librarys_own_and_records(memory, server, library):
    with recording(memory, library) as client:
        assert [isinstance(client, one.Client) for one in LIBRARIES] == [one is library for one in LIBRARIES]
        assert type(client.request(**post(server, OPENING))) is library.Response
        with client.stream(**post(server, FOLLOWING, stream=True)) as response:
            assert "message_stop" in "".join(response.iter_text())
    check_two_turns(memory, server)


@each_library
async def test_an_async_client_is_its_librarys_own_and_records(memory, server, library):
    async with recording(memory, library, asynchronous=True) as client:
        assert isinstance(client, library.AsyncClient)
        await client.request(**post(server, OPENING))
        async with client.stream(**post(server, FOLLOWING, stream=True)) as response:
            assert [chunk async for chunk in response.aiter_bytes()]
    check_two_turns(memory, server)


@each_library
@pytest.mark.parametrize("catching", LIBRARIES, ids=lambda library: library.__name__)
async def test_either_librarys_handler_catches_a_clients_errors(memory, server, library, catching):
    server.provider.script(*[Say(status=429), Say(cut_after=0)] * 2)
    client, async_client = recording(memory, library), recording(memory, library, asynchronous=True)
    with pytest.raises(catching.HTTPStatusError) as limited:
        client.request(**post(server, OPENING)).raise_for_status()
    with pytest.raises(catching.TransportError) as dropped:
        client.request(**post(server, OPENING))
    with pytest.raises(catching.HTTPStatusError):
        (await async_client.request(**post(server, OPENING))).raise_for_status()
    with pytest.raises(catching.TransportError):
        await async_client.request(**post(server, OPENING))
    assert (limited.value.response.status_code, dropped.value.request.method) == (429, "POST")
    assert isinstance(pickle.loads(pickle.dumps(dropped.value)), library.TransportError)
    assert [request.outcome for request in memory.conversation("chat").requests()] == ["failed"] * 4


@pytest.mark.parametrize("sdk", [anthropic, openai], ids=lambda sdk: sdk.__name__)
def test_the_installed_sdk_takes_the_client_of_its_own_library(memory, server, sdk):
    library = next(one for one in LIBRARIES if issubclass(sdk.DefaultHttpxClient, one.Client))
    client = getattr(clients, sdk.__name__)(server, http_client=recording(memory, library))
    create = client.messages.create if sdk is anthropic else client.chat.completions.create
    create(model="model", max_tokens=9, messages=OPENING)
    list(create(model="model", max_tokens=9, messages=FOLLOWING, stream=True))
    check_two_turns(memory, server)


def test_another_library_is_refused(memory):
    with pytest.raises(turnstore.InvalidInput, match="requests"):
        turnstore.recording(memory, library="requests")


def test_the_collectors_callback_is_added_once_and_only_with_a_client():
    program = """
import gc, turnstore, turnstore.recorder.http
print(len(gc.callbacks))
turnstore.recording(verify=False), turnstore.recording(verify=False)
print(len(gc.callbacks))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).split() == ["0", "1"]
