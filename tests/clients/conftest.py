import pytest

from support.provider import Server, clients

# Every client that can send, with its wire.
CLIENTS = {
    "anthropic": ("anthropic", clients.anthropic),
    "anthropic-bedrock": ("anthropic", clients.anthropic_bedrock),
    "anthropic-vertex": ("anthropic", clients.anthropic_vertex),
    "openai-chat": ("openai-chat", clients.openai),
    "openai-responses": ("openai-responses", clients.openai),
    "azure-chat": ("openai-chat", clients.azure_openai),
    "azure-responses": ("openai-responses", clients.azure_openai),
    "boto3": ("bedrock-converse", clients.bedrock),
    "gemini": ("gemini", clients.gemini),
    "gemini-vertex": ("gemini", clients.gemini_vertex),
}


class Sdk:
    """Makes one kind of client for the test's server."""

    def __init__(self, name, server):
        self.name, self.server = name, server
        self.wire, self._make = CLIENTS[name]

    def client(self, **options):
        return self._make(self.server, **options)

    def async_client(self, **options):
        """boto3 has none, so there it is the sync one."""
        if self.wire == "gemini":
            self._owner = self.client(**options)  # which closes its connections when it is dropped
            return self._owner.aio
        return self.client(**options) if self.name == "boto3" else self.client(asynchronous=True, **options)


@pytest.fixture
def server():
    with Server() as server:
        yield server


@pytest.fixture
def provider(server):
    return server.provider


@pytest.fixture(params=CLIENTS)
def platform(request, server):
    """Each SDK on each platform."""
    return Sdk(request.param, server)


@pytest.fixture(params=["anthropic", "openai-chat", "openai-responses", "boto3", "gemini"])
def sdk(request, server):
    """One client for each wire."""
    return Sdk(request.param, server)
