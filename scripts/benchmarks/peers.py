"""Each store behind one interface. Every method returns the seconds that it spent on storage and serialising.

All flush each write to disk, and peers serialise with orjson. Their histories are loaded in bulk, which leaves
their tables small; turnstore's is built turn by turn, with every request recorded. A cold load is timed on a newly
opened store after one trivial read, so that it leaves out connecting. The writer is still open.
"""

import asyncio
import operator
import os
import sqlite3
from hashlib import sha256
from pathlib import Path
from time import perf_counter
from typing import Annotated, TypedDict

import orjson

from .harness import PROFILE, Driver, seconds

BOUNDARY = "The history above is for reference only."
LOOP = asyncio.new_event_loop()


def body_of(messages):
    return orjson.dumps({"model": PROFILE.model, "messages": messages}, default=wire_form)


def wire_form(message):
    """Of a LangChain message, by the least work that keeps its content."""
    return {"role": message.type, "content": message.content, "tool_calls": getattr(message, "tool_calls", None)}


def awaited(work):
    async def run():
        start = perf_counter()
        await work()
        return perf_counter() - start

    return LOOP.run_until_complete(run())


def messages_of(steps):
    return [message for inputs, reply in steps for message in (*inputs, reply)]


def create_schema(place):
    import psycopg

    with psycopg.connect(place.url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {place.schema}")


class Turnstore:
    name, kinds = "turnstore", ["sqlite", "postgres"]

    def __init__(self, place, steps):
        self.place, self.store = place, place.open()
        self.store.conversation("other", PROFILE)
        self.driver = Driver(self.store.conversation("chat", PROFILE))
        for step in steps:
            self.driver.step(*step)

    def step(self, inputs, reply):
        return seconds(lambda: self.driver.step(inputs, reply))

    def cold(self):
        with self.place.open() as store:
            store.branch("other").payload()
            return seconds(lambda: store.branch("chat").payload().body)

    def fork(self):
        return seconds(lambda: self.driver.branch.fork(boundary=BOUNDARY))

    def close(self):
        self.store.close()


class SQLiteSession:
    name, kinds, fork = "SQLiteSession", ["sqlite"], None

    def __init__(self, place, steps):
        self.place = place
        self.session = self.open()
        awaited(lambda: self.session.add_items(messages_of(steps)))

    def open(self):
        from agents import SQLiteSession

        return SQLiteSession("chat", self.place.url)

    def step(self, inputs, reply):
        async def work():
            await self.session.add_items(inputs)
            body_of(await self.session.get_items())
            await self.session.add_items([reply])

        return awaited(work)

    def cold(self):
        async def work():
            body_of(await session.get_items())

        session = self.open()
        awaited(lambda: session.get_items(limit=1))
        try:
            return awaited(work)
        finally:
            self.dispose(session)

    def dispose(self, session):
        session.close()

    def close(self):
        self.dispose(self.session)


class AdvancedSQLiteSession(SQLiteSession):
    name = "AdvancedSQLiteSession"

    def open(self):
        from agents.extensions.memory import AdvancedSQLiteSession

        return AdvancedSQLiteSession(session_id="chat", db_path=self.place.url, create_tables=True)

    def fork(self):
        last = LOOP.run_until_complete(self.session.get_conversation_turns())[-1]["turn"]
        spent = awaited(lambda: self.session.create_branch_from_turn(last))
        awaited(lambda: self.session.switch_to_branch("main"))
        return spent


class SQLAlchemySession(SQLiteSession):
    name, kinds = "SQLAlchemySession", ["sqlite", "postgres"]

    def __init__(self, place, steps):
        if place.kind == "postgres":
            create_schema(place)
        super().__init__(place, steps)

    def open(self):
        from agents.extensions.memory import SQLAlchemySession
        from sqlalchemy.ext.asyncio import create_async_engine

        if self.place.kind == "sqlite":
            engine = create_async_engine(f"sqlite+aiosqlite:///{self.place.url}")
        else:
            url = "postgresql+asyncpg://" + self.place.url.partition("://")[2]
            engine = create_async_engine(url, connect_args={"server_settings": {"search_path": self.place.schema}})
        return SQLAlchemySession("chat", engine=engine, create_tables=True)

    def dispose(self, session):
        awaited(session.engine.dispose)


class LangGraph:
    """A graph of one node. Only the saver's calls and the body's serialising are timed, not the graph's own work."""

    name, kinds = "LangGraph", ["sqlite", "postgres"]
    config = {"configurable": {"thread_id": "chat"}}  # noqa: RUF012

    def __init__(self, place, steps):
        self.place, self.spent, self.reply = place, 0, None
        if place.kind == "postgres":
            create_schema(place)
        self.graph = self.open()
        self.graph.update_state(self.config, {"messages": messages_of(steps)}, as_node="model")

    def channel(self):
        from langgraph.graph import add_messages

        return add_messages

    def open(self):
        from langgraph.graph import START, StateGraph

        graph = StateGraph(TypedDict("State", {"messages": Annotated[list, self.channel()]}))
        graph.add_node("model", self.model)
        graph.add_edge(START, "model")
        saver = self.saver()
        saver.setup()
        for method in ("get_tuple", "put", "put_writes", "get_delta_channel_history"):
            setattr(saver, method, self.timing(getattr(saver, method)))
        return graph.compile(checkpointer=saver)

    def saver(self):
        if self.place.kind == "sqlite":
            from langgraph.checkpoint.sqlite import SqliteSaver

            return SqliteSaver(sqlite3.connect(self.place.url, check_same_thread=False))
        import psycopg
        from langgraph.checkpoint.postgres import PostgresSaver

        options = {"autocommit": True, "prepare_threshold": 0, "row_factory": psycopg.rows.dict_row}
        return PostgresSaver(psycopg.connect(self.place.url, options=f"-csearch_path={self.place.schema}", **options))

    def timing(self, function):
        """Calls that overlap on the graph's threads count once."""

        def timed(*args, **kwargs):
            start = perf_counter()
            try:
                return function(*args, **kwargs)
            finally:
                self.spans.append((start, perf_counter()))

        self.spans = []
        return timed

    def measure(self, work):
        self.spans.clear()
        work()
        spent = covered = 0
        for start, end in sorted(self.spans):
            spent, covered = spent + max(0, end - max(start, covered)), max(covered, end)
        return spent

    def serialise(self, messages):
        start = perf_counter()
        body_of(messages)
        self.spans.append((start, perf_counter()))

    def model(self, state):
        self.serialise(state["messages"])
        return {"messages": [self.reply]}

    def step(self, inputs, reply):
        self.reply = reply
        return self.measure(lambda: self.graph.invoke({"messages": inputs}, self.config, durability="sync"))

    def cold(self):
        graph = self.open()
        graph.get_state({"configurable": {"thread_id": "other"}})
        try:
            return self.measure(lambda: self.serialise(graph.get_state(self.config).values["messages"]))
        finally:
            graph.checkpointer.conn.close()

    def fork(self):
        self.point = getattr(self, "point", None) or self.graph.get_state(self.config).config
        boundary = {"messages": [{"role": "user", "content": BOUNDARY}]}
        return self.measure(lambda: self.graph.update_state(self.point, boundary, as_node="model"))

    def close(self):
        self.graph.checkpointer.conn.close()


class LangGraphDicts(LangGraph):
    """The state as bare dicts, which LangChain's models and agents do not use. It shows the saver at its fastest."""

    name = "LangGraph with bare dicts"

    def channel(self):
        return operator.add


class LangGraphDelta(LangGraph):
    name = "LangGraph with DeltaChannel"

    def channel(self):
        from langgraph.channels.delta import DeltaChannel

        return DeltaChannel(lambda state, writes: [*state, *(message for write in writes for message in write)])


class Strands:
    """Its snapshot manager keeps files, so it stands beside SQLite. It does not flush them itself, so this does."""

    name, kinds = "Strands", ["sqlite"]

    def __init__(self, place, steps):
        self.folder, self.forks = Path(f"{place.url}-strands"), 0
        self.manager, self.agent = self.open("chat")
        self.save(messages_of(steps))

    def open(self, session):
        from strands import Agent
        from strands.models.openai import OpenAIModel
        from strands.session import SnapshotSessionManager
        from strands.storage import LocalFileStorage

        folder = self.folder

        class Flushed(LocalFileStorage):
            async def write(self, key, data):
                await super().write(key, data)
                with open(folder / key, "rb") as file:
                    os.fsync(file.fileno())

        model = OpenAIModel(client_args={"base_url": "http://127.0.0.1:9", "api_key": "unused"}, model_id="unused")
        manager = SnapshotSessionManager(session, storage=Flushed(str(folder)))
        return manager, Agent(model=model, session_manager=manager, callback_handler=None)

    def save(self, messages):
        self.agent.messages += [
            {"role": "assistant" if m["role"] == "assistant" else "user", "content": [{"text": text_of(m)}]}
            for m in messages
        ]
        return awaited(lambda: self.manager.save_snapshot(self.agent, is_latest=True))

    def step(self, inputs, reply):
        return self.save(inputs) + seconds(lambda: body_of(self.agent.messages)) + self.save([reply])

    def cold(self):
        manager, agent = self.open("chat")
        return awaited(lambda: manager.restore_snapshot(agent)) + seconds(lambda: body_of(agent.messages))

    def fork(self):
        self.forks += 1
        manager, _ = self.open(f"fork{self.forks}")
        return awaited(lambda: manager.save_snapshot(self.agent, is_latest=True))

    def close(self):
        pass


def text_of(message):
    return orjson.dumps(message.get("tool_calls") or message["content"]).decode()


class Floor:
    """What no durable store can go without: two bare commits, one copy of the body, and one hash of the new bytes."""

    name, kinds, cold, fork = "floor", ["sqlite", "postgres"], None, None

    def __init__(self, place, steps):
        self.history = bytearray()
        if place.kind == "sqlite":
            self.connection, self.insert = sqlite3.connect(place.url, isolation_level=None), "INSERT INTO t VALUES (?)"
            self.connection.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (state BLOB)")
        else:
            import psycopg

            create_schema(place)
            self.connection = psycopg.connect(place.url, autocommit=True)
            self.connection.execute(f"CREATE TABLE {place.schema}.t (state BYTEA)")
            self.insert = f"INSERT INTO {place.schema}.t VALUES (%b)"
        for step in steps:
            self.step(*step)

    def step(self, inputs, reply):
        start = perf_counter()
        for data in (orjson.dumps(inputs), orjson.dumps(reply)):
            self.connection.execute(self.insert, [data])
            self.history += data
            sha256(data).digest()
        bytes(self.history)
        return perf_counter() - start

    def close(self):
        self.connection.close()


PEERS = [SQLiteSession, AdvancedSQLiteSession, SQLAlchemySession, LangGraph, LangGraphDicts, LangGraphDelta, Strands]
