"""LangGraph's checkpointer interface, over a follower of each thread's branch."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import groupby, islice
from typing import Any, cast
from uuid import UUID, uuid4

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    empty_checkpoint,
    get_checkpoint_metadata,
)

from ... import Branch, Conflict, Erased, InvalidInput, NotFound, Profile, Store, recording_to
from ...extend import CACHE_BYTES, UNKNOWN_OUTCOME, WORKERS, Branches, Followers, dumps, identity_of, loads
from ..chat import WIRE
from ..rewrites import store_record
from . import private
from .bookmarks import BookmarkedThread
from .private import TranscriptContents, TranscriptRef
from .runs import Read, Runs
from .thread import MESSAGES, Thread
from .values import Types, Unpacker
from .writing import Task, Writer

_NO_TASK = str(UUID(int=0))  # LangGraph applies this task's writes as soon as it loads a checkpoint.
# This stands for the checkpoint of a conversation that no graph has run on yet.
_BLANK = "00000000-0000-6000-8000-000000000000"
_ANY = "*"  # Under this, in place of a checkpoint's id, is the latest read of any checkpoint of a thread.

ToolMessages = list[ToolMessage]


class TurnstoreSaver(BaseCheckpointSaver[Any]):
    """Keeps each thread as the branch of that id in `store`, created for `owner` or the config's "owner".

    `types` are classes that may be rebuilt by calling them. `profile` is only needed for `branch.payload()`.
    """

    def __init__(
        self,
        store: Store,
        *,
        owner: str | None = None,
        types: Iterable[type] = (),
        profile: Profile | None = None,
        cache_bytes: int = CACHE_BYTES,
    ) -> None:
        private.check()
        known = Types(types)
        super().__init__(serde=known.serde)
        self.store, self._owner, self._runs = store, owner, Runs()
        self._branches = Branches(store, "langgraph", WIRE, profile)
        self._threads = Followers[Thread](self._branches, partial(BookmarkedThread, types=known), cache_bytes)

    def _address(self, config: RunnableConfig) -> tuple[str, str | None, str, str | None]:
        """The thread, its owner, the namespace and the checkpoint."""
        given = config.get("configurable") or {}
        if given.get("thread_id") is None:
            raise InvalidInput("The config names no thread.", 'Pass {"configurable": {"thread_id": ...}}.')
        owner = given.get("owner") if self._owner is None else self._owner
        id = given.get("checkpoint_id")
        return str(given["thread_id"]), owner, given.get("checkpoint_ns") or "", None if id == _BLANK else id or None

    # Reading

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        name, owner, ns, chosen = self._address(config)

        def read(thread: Thread) -> CheckpointTuple | None:
            id = chosen or thread.latest(ns)
            found = _tuple(thread, name, ns, id)
            if ns:
                return found
            seen = Read(thread.point, "latest" if id == thread.position.id else "chosen", identity_of(thread.branch))
            self._runs.note(name, id, seen)
            self._runs.note(name, _ANY, seen)
            if id != thread.position.id:
                return found
            news = thread.news()
            found = found or (_blank(thread, name) if news or thread.salvaged else None)
            if found is None or not news:
                return found
            return found._replace(pending_writes=[*(found.pending_writes or ()), (_NO_TASK, MESSAGES, news)])

        if not (ns or chosen):
            self._runs.note(name, None, Read(0, "latest"))
            self._runs.note(name, _ANY, Read(0, "latest"))
        return self._threads.read(name, owner, read)

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        given = (config or {}).get("configurable") or {}
        ceiling = before["configurable"].get("checkpoint_id") if before else None
        owner = given.get("owner") if self._owner is None else self._owner

        def addresses(name: str, thread: Thread) -> Sequence[tuple[str, str, str]]:
            spaces = [
                pair for pair in thread.every_namespace().items() if given.get("checkpoint_ns") in (None, pair[0])
            ]
            found = [(id, name, ns) for ns, space in spaces for id in space.checkpoints]
            return [
                at for at in found if given.get("checkpoint_id") in (None, at[0]) and (not ceiling or at[0] < ceiling)
            ]

        def matching(id: str, name: str, ns: str, thread: Thread) -> CheckpointTuple | None:
            metadata = thread.field(saved, "metadata") if filter and (saved := thread.find(ns, id)) else {}
            matches = all(metadata.get(key) == value for key, value in (filter or {}).items())
            return _tuple(thread, name, ns, id) if matches else None

        names = (
            map(self._branches.name_of, self._branches.live(owner))
            if given.get("thread_id") is None
            else [str(given["thread_id"])]
        )
        every = [at for name in names for at in self._threads.read(name, owner, partial(addresses, name)) or ()]
        tuples = (self._threads.read(at[1], owner, partial(matching, *at)) for at in sorted(every, reverse=True))
        yield from islice((found for found in tuples if found), None if limit is None else max(limit, 0))

    def get_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> TranscriptContents:
        name, owner, ns, _ = self._address(config)
        if found := self._threads.read(name, owner, lambda thread: thread.transcript(ns, ref)):
            return found
        raise ValueError(f"Thread {name!r} has no transcript {ref.transcript_id}.")

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        name, owner, ns, id = self._address(config)
        found = self._threads.read(name, owner, lambda thread: {c: thread.deltas(ns, id, c) for c in channels})
        return found or {channel: {"writes": []} for channel in channels}

    # Writing

    def get_next_version(self, current: int | str | None, channel: None) -> int | str:
        """A thread that was copied from one of LangGraph's own savers goes on with versions in their form."""
        if isinstance(current, str):
            return f"{int(current.partition('.')[0]) + 1:032}.0"
        return (current or 0) + 1

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        name, owner, ns, parent = self._address(config)
        id, described = checkpoint["id"], cast(Any, get_checkpoint_metadata(config, metadata))

        def write(thread: Thread) -> None:
            read = self._read_by(config)
            writer = Writer(thread, ns, id, read.point if read else None)
            if saved := thread.find(ns, id):
                return writer.check_replay(checkpoint, saved)
            if not ns:
                follows = read is not None and read.way == "latest" and metadata.get("source") != "fork"
                if read and follows and _overtaken(thread, parent, read):
                    raise _conflict(name)
                writer.rewind = _way_back(thread, parent)
            writer.checkpoint(checkpoint, described, parent, new_versions)
            writer.writes(self._runs.held((name, ns, id)))
            writer.commit()
            if read and not ns:
                onward = read if read.way == "latest" else read._replace(way="travelling")
                self._runs.note(name, parent, onward if parent else onward._replace(branch=None))
                self._runs.note(name, id, onward._replace(branch=identity_of(thread.branch)))
            return None

        try:
            if not self._continue(config, write):
                self._threads.write(name, owner, write)
        except Erased:  # LangGraph may already have handed over the run's next checkpoint, which must be refused too.
            if not ns and (read := self._read_by(config)):
                self._runs.note(name, id, read)
            raise
        finally:
            self._runs.release((name, ns, id))
        return _config(name, ns, id)

    def put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        name, _, ns, id = self._address(config)
        task = Task(task_id, task_path, list(writes))

        def write(thread: Thread) -> None:
            if id is None or thread.find(ns, id) is None:
                return self._runs.hold((name, ns, id or ""), task)
            read = self._read_by(config)
            writer = Writer(thread, ns, id, read.point if read else None)
            if not ns and read and read.way == "latest" and writer.collides(task):
                raise _conflict(name)
            if not ns and read and read.way == "chosen":
                writer.rewind = _way_back(thread, id)
            writer.aside = not ns and id != thread.position.id and writer.rewind is None
            writer.writes([task])
            if not writer.added:
                writer.rewind = None
            return writer.commit()

        if not self._continue(config, write):
            self._runs.hold((name, ns, id or ""), task)

    def _continue(self, config: RunnableConfig, write: Callable[[Thread], None]) -> bool:
        """Runs `write` on the thread, and returns False if there is none yet.

        It refuses a run whose thread has gone since the run read it, since its checkpoints would bring it all back.
        """
        name, owner, ns, id = self._address(config)
        # A subgraph may save before its parent does. Then all that is known is this process's last read of the thread.
        nested = ns and config["configurable"].get("checkpoint_map")
        read = self._read_by(config) or (self._runs.read(name, _ANY) if nested else None)
        expected = read.branch if read else None

        def write_if_same(thread: Thread) -> bool:
            if same := expected in (None, identity_of(thread.branch)) or thread.find(ns, id) is not None:
                write(thread)
            return same

        written = self._threads.read(name, owner, write_if_same)
        if expected and not written:
            raise Erased(f"Thread {name!r} was erased or deleted during this run.", "Run again, to start it afresh.")
        return bool(written)

    def _read_by(self, config: RunnableConfig) -> Read | None:
        name, _, ns, id = self._address(config)
        if not ns:
            return self._runs.read(name, id)
        root = (config["configurable"].get("checkpoint_map") or {}).get("")
        return self._runs.read(name, root) if root else None

    def delete_thread(self, thread_id: str) -> None:
        """Destroys all of the thread that no fork inherits. Its id can be used again."""
        self._branches.delete(str(thread_id), self._owner)

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self.fork({"configurable": {"thread_id": source_thread_id}}, str(target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """With "keep_latest", earlier checkpoints are no longer listed or read. They stay in the log."""
        if strategy not in ("keep_latest", "delete"):
            raise InvalidInput(f"The strategy is {strategy!r:.60}.", 'Pass "keep_latest" or "delete".')

        def keep_latest(ns: str, thread: Thread) -> None:
            store_record(thread, {"ns": ns, "id": thread.latest(ns), "prunes": True})

        for name in map(str, thread_ids):
            if strategy == "delete":
                self.delete_thread(name)
            for ns in self._threads.read(name, self._owner, lambda thread: [*thread.every_namespace()]) or ():
                self._threads.read(name, self._owner, partial(keep_latest, ns))

    # Beyond LangGraph's interface

    def branch(self, config: RunnableConfig) -> Branch:
        """The thread's branch, which is created if need be."""
        name, owner, _, _ = self._address(config)
        return self._threads.write(name, owner, lambda thread: thread.branch)

    def fork(
        self, config: RunnableConfig, thread_id: str | None = None, *, boundary: str | None = None
    ) -> RunnableConfig:
        """The config of a new thread that shares this one's history, through the config's checkpoint if it has one."""
        name, owner, ns, id = self._address(config)
        target = uuid4().hex if thread_id is None else str(thread_id)

        def fork(thread: Thread) -> Branch:
            if id and not thread.find(ns, id):
                raise NotFound(f"Thread {name!r} has no checkpoint {id!r}.", "Take it from get_state_history().")
            at = saved.point if (saved := thread.find(ns, id)) else None
            return self._branches.fork(thread.branch, target, at, boundary=boundary)

        if self._threads.read(name, owner, fork) is None:
            raise NotFound(f"There is no thread {name!r}.", "Check the id, the tenant and the owner.")
        return {"configurable": {"thread_id": target} | ({} if owner is None else {"owner": owner})}

    def copy_from(self, source: BaseCheckpointSaver[Any], config: RunnableConfig) -> None:
        """Moves a thread in from another saver: every checkpoint, with its writes. Doing it again adds what is new."""
        name, owner, _, _ = self._address(config)
        thread: RunnableConfig = {"configurable": {"thread_id": name}}
        self.get_tuple({"configurable": {"thread_id": name, "owner": owner}})  # Like any run, it reads first.
        for saved in sorted(source.list(thread), key=lambda saved: saved.checkpoint["id"]):
            parent = saved.parent_config["configurable"]["checkpoint_id"] if saved.parent_config else None
            address = {**saved.config["configurable"], "checkpoint_id": parent, "owner": owner}
            self.put({"configurable": address}, saved.checkpoint, saved.metadata, {})
            for task, writes in groupby(saved.pending_writes or (), key=lambda write: write[0]):
                written: RunnableConfig = {"configurable": {**address, "checkpoint_id": saved.checkpoint["id"]}}
                self.put_writes(written, [write[1:] for write in writes], task)

    def recording(self, config: RunnableConfig, **options: Any) -> AbstractContextManager[None]:
        """Within the block, any `turnstore.recording()` client records to this thread, as in `recording_to`."""
        return recording_to(self.branch(config), messages=False, **options)

    def abandon_calls(self, config: RunnableConfig) -> ToolMessages:
        """Results for the calls that a dead run left open. Put them ahead of new input, or the provider refuses it."""
        calls = self.branch(config).open_calls
        return [ToolMessage(UNKNOWN_OUTCOME, tool_call_id=call.id, name=call.name, status="error") for call in calls]

    # The same, off the event loop

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await WORKERS.run(partial(self.get_tuple, config))

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        tuples = self.list(config, filter=filter, before=before, limit=limit)
        while found := await WORKERS.run(lambda: next(tuples, None)):
            yield found

    async def aget_transcript(self, *, config: RunnableConfig, ref: TranscriptRef) -> TranscriptContents:
        return await WORKERS.run(partial(self.get_transcript, config=config, ref=ref))

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        return await WORKERS.run(partial(self.get_delta_channel_history, config=config, channels=channels))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        return await WORKERS.finish(partial(self.put, config, checkpoint, metadata, new_versions))

    async def aput_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, task_path: str = ""
    ) -> None:
        await WORKERS.finish(partial(self.put_writes, config, writes, task_id, task_path))

    async def adelete_thread(self, thread_id: str) -> None:
        await WORKERS.finish(partial(self.delete_thread, thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await WORKERS.finish(partial(self.copy_thread, source_thread_id, target_thread_id))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await WORKERS.finish(partial(self.prune, thread_ids, strategy=strategy))

    async def afork(
        self, config: RunnableConfig, thread_id: str | None = None, *, boundary: str | None = None
    ) -> RunnableConfig:
        return await WORKERS.finish(partial(self.fork, config, thread_id, boundary=boundary))


def _config(name: str, ns: str, id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": name, "checkpoint_ns": ns, "checkpoint_id": id}}


def _tuple(thread: Thread, name: str, ns: str, id: str | None) -> CheckpointTuple | None:
    saved = thread.find(ns, id)
    if id is None or saved is None or id in thread.space(ns).pruned:
        return None
    checkpoint = thread.field(saved, "checkpoint") | {"channel_values": thread.values(saved)}
    parent = _config(name, ns, saved.parent) if saved.parent else None
    return CheckpointTuple(
        _config(name, ns, id), checkpoint, thread.field(saved, "metadata"), parent, thread.pending(ns, id)
    )


def _blank(thread: Thread, name: str) -> CheckpointTuple:
    values = Unpacker(thread.types).unpack(loads(dumps(thread.salvaged)))
    checkpoint = empty_checkpoint()
    checkpoint.update({"id": _BLANK, "channel_values": values, "channel_versions": dict.fromkeys(values, 1)})
    return CheckpointTuple(_config(name, "", _BLANK), checkpoint, {"step": -2})


def _conflict(name: str) -> Conflict:
    return Conflict(f"Another run changed thread {name!r} first.", "Run again, from its latest state.")


def _overtaken(thread: Thread, parent: str | None, read: Read) -> bool:
    """Whether the thread has a checkpoint or a message that the run has not seen."""
    unheard = thread.unheard()
    return thread.position.id != parent or (unheard is not None and thread.messages[unheard].point > read.point)


def _way_back(thread: Thread, id: str | None) -> int | None:
    """The point to rewind to, so that the history is this checkpoint's. None if it is the latest."""
    saved = thread.find("", id)
    if saved is None or id == thread.position.id:
        return None
    thread.need_every_record()
    return saved.point
