"""Every backend against the public contract, with the real framework, on each database."""

import asyncio

import pytest

from support import frameworks
from turnstore.testing import BackendContract


class Agent:
    """A driver as the contract takes it."""

    def __init__(self, driver, provider):
        self.driver, self.provider = driver, provider

    @property
    def branch(self):
        return self.driver.branch

    def say(self, text, meanwhile=None):
        self.driver.tool = lambda order: (meanwhile and meanwhile()) or f"found {order}"
        self.driver.say(text)
        return frameworks.history(self.provider.received[-1])

    def fork(self):
        return self.driver.fork(self.branch.transcript()[-1].point).id

    def summarise(self):
        self.driver.compact()

    def delete(self):
        if isinstance(self.driver, frameworks.LangGraph):
            self.driver.saver.delete_thread(self.driver.id)
        elif isinstance(self.driver, frameworks.PydanticAI):
            asyncio.run(self.driver.conversations.delete(self.driver.id))
        else:
            self.branch.delete()


class TestBackends(BackendContract):
    @pytest.fixture(params=frameworks.DRIVERS, ids=lambda driver: driver.__name__)
    def open_store(self, request, database, server):
        self.driver, self.server = request.param, server
        return database.open

    def agent(self, store, name, owner=None):
        return Agent(self.driver(store, self.server.url, id=name, owner=owner), self.server.provider)
