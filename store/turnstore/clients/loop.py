"""The tool loop of `ask` and `Turn.run`. `ToolLoop` holds its rules, and leaves the waiting to whoever drives it."""

import inspect
import logging
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass
from threading import Event
from typing import Any, NamedTuple

from turnstore_projections.errors import InvalidInput, TooManySteps
from turnstore_projections.format.events import ProfileStored
from turnstore_projections.jsonio import Json, Object
from turnstore_projections.payloads.layout import params_of
from turnstore_projections.validation import check_count
from turnstore_projections.wires.neutral import ToolCall

from .call import must_stream, prepared
from .failures import scrub
from .sdks.function import is_async, not_awaited
from .turn import SendingTurn

RunTool = Callable[[ToolCall], Any]

MAX_STEPS = 50
MAX_PARALLEL = 8


class _SettingsOf(NamedTuple):
    """The settings of a turn that is yet to be stored."""

    wire: str
    model: str
    profile: ProfileStored

    @property
    def params(self) -> Mapping[str, Json]:
        return params_of(self.profile)


@dataclass(slots=True)
class ToolLoop:
    """What a caller asked of a whole turn. Making one checks it, so that a mistake writes nothing."""

    client: Any
    run_tool: RunTool | None
    max_steps: int
    max_parallel: int
    options: Mapping[str, Any]
    awaited: bool = False

    def __post_init__(self) -> None:
        check_count(self.max_steps, "`max_steps`", 1)
        check_count(self.max_parallel, "`max_parallel`", 1)
        if self.run_tool is not None and not _takes_one_argument(self.run_tool):
            raise InvalidInput(
                "`run_tool` is not a function of one argument.", "Pass one that takes a ToolCall, and gives its result."
            )
        if self.run_tool and not self.awaited and is_async(self.run_tool):
            raise InvalidInput("`run_tool` is async, and this store is not.", "Open the store with open_async.")

    def first_request(self, profile: ProfileStored) -> tuple[Object, str | None]:
        """The options and the path with which `send` will ask for its request."""
        settings = _SettingsOf(profile.wire, profile.model, profile)
        stream = must_stream(settings, self.client, self.options)
        options = {**self.options, "stream": True} if stream else self.options
        return prepared(settings, self.client, options, stream=stream, awaited=self.awaited)[1:]

    def steps(self, turn: SendingTurn, calls: list[ToolCall]) -> Iterator[list[ToolCall]]:
        """Yields calls for the driver to answer, or no calls for it to send a request. `calls` are open already.

        A reply with no calls need not be final: the provider may have paused it, or given only a piece of it.
        """
        sent = 0
        while not turn.done:
            if calls and (self.run_tool or sent):  # Only a call that has just come is known not to have run.
                yield calls
            if calls and self.run_tool is None:
                raise InvalidInput(
                    f"The model called the tool {calls[0].name!r:.80}, and nothing was given to run it.",
                    "Pass `run_tool`, and ask again with no input.",
                )
            if sent == self.max_steps:
                raise TooManySteps(
                    f"The model has given no final reply after {sent} requests on branch {turn.branch!r}.",
                    "Every step is stored. Ask again with no input to go on, or raise `max_steps`.",
                )
            yield []
            sent, calls = sent + 1, turn.reply.tool_calls if turn.reply else []

    def result_of(self, call: ToolCall) -> tuple[Any, bool]:
        """What the tool gave, and whether that is an error."""
        if self.run_tool is None:
            return "This tool was not run.", True
        try:
            return self.run_tool(call), False
        except Exception as error:
            return told_of(error, call)


def _takes_one_argument(function: Any) -> bool:
    """Otherwise each call would raise a TypeError, of which only the model would hear."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(None)
    except TypeError:
        return False
    except ValueError:  # Some built-in functions have no signature.
        pass
    return True


def told_of(error: Exception, call: ToolCall) -> tuple[str, bool]:
    """The result for a tool that raised. The model can often put its own mistake right, but must see no credential."""
    logging.getLogger("turnstore").info("The tool %r raised.", call.name, exc_info=error)
    return f"{type(error).__name__}: {scrub(str(error), ())}", True


def run_tools(loop: ToolLoop, turn: SendingTurn, calls: list[ToolCall]) -> None:
    """Each result is stored as it comes, so that a crash loses none that was ready."""

    def answer(call: ToolCall) -> None:
        content, is_error = loop.result_of(call)
        turn.tool_result(call.id, not_awaited(content, "`run_tool`"), is_error)

    if len(calls) == 1 or loop.max_parallel == 1:
        for call in calls:
            answer(call)
        return
    pool = ThreadPoolExecutor(loop.max_parallel, "turnstore-tool")
    stopped = Event()

    def answer_unless_stopped(call: ToolCall) -> None:
        try:
            if not stopped.is_set():
                answer(call)
        except BaseException:
            stopped.set()
            raise

    try:
        for job in [pool.submit(copy_context().run, answer_unless_stopped, call) for call in calls]:
            job.result()
    finally:  # Once the turn has failed or been stopped, no further tool starts.
        pool.shutdown(cancel_futures=True)
