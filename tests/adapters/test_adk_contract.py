"""The ADK backend against the public contract, with a real runner, on each database."""

import asyncio

import pytest
from google.adk.apps.llm_event_summarizer import LlmEventSummarizer

from support import adk
from turnstore.adapters.adk import TurnstoreSessionService
from turnstore.testing import BackendContract


class Agent:
    def __init__(self, store, server, name, owner):
        self.service, self.server = TurnstoreSessionService(store), server
        self.key = {"user_id": owner or "ann", "session_id": name}

    @property
    def branch(self):
        return asyncio.run(self.service.branch(app_name="shop", **self.key))

    def say(self, text, meanwhile=None):
        def lookup(order: str) -> str:
            """Finds an order."""
            if meanwhile:
                meanwhile()
            return f"found {order}"

        async def run():
            async with adk.model(self.server) as llm:
                await adk.ask(adk.runner(self.service, adk.agent(llm, tools=[lookup])), text, **self.key)

        asyncio.run(run())
        return self.server.provider.received[-1].json["contents"]

    def fork(self):
        return asyncio.run(self.service.fork_session(app_name="shop", **self.key)).id

    def summarise(self):
        async def run():
            session = await self.service.get_session(app_name="shop", **self.key)
            async with adk.model(self.server) as llm:
                summary = await LlmEventSummarizer(llm).maybe_summarize_events(events=session.events[:4])
            await self.service.append_event(session, summary)

        asyncio.run(run())

    def delete(self):
        asyncio.run(self.service.delete_session(app_name="shop", **self.key))


class TestAdk(BackendContract):
    @pytest.fixture
    def open_store(self, database, server):
        self.server, server.provider.brain = server, adk.brain
        return database.open

    def agent(self, store, name, owner=None):
        return Agent(store, self.server, name, owner)
