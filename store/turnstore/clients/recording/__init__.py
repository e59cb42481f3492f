"""Records the model calls of a program that builds its own requests."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Json

from ...extras import require
from .settings import CURRENT, Settings

if TYPE_CHECKING:
    from ...branch import Branch
    from ...store import Store

__all__ = ["recording", "recording_to"]


def recording(
    target: "Store | Branch | None" = None,
    id: str | None = None,
    *,
    agent: str = "default",
    account: str = "default",
    owner: str | None = None,
    metadata: Mapping[str, Json] | None = None,
    messages: bool = True,
    strict: bool = False,
    asynchronous: bool = False,
    boto3: Any = None,
    **client_options: Any,
) -> Any:
    """An `httpx2` client that records model calls; or, given a `boto3` client, that client with the same hooked in.

    `target` is a branch, or a store and the `id` of a conversation, which is created with `owner` and `metadata` if
    need be. `recording_to` overrides either. With `messages=False` somebody else appends the branch's messages.
    With `strict`, an accidental break raises `PrefixBroken` before it is sent.
    """
    from .recorder import Recorder

    recorder = Recorder(Settings.of(target, id, agent, account, owner, metadata, messages, strict))
    if boto3 is not None:
        from .boto import Hook

        if asynchronous or client_options:
            raise InvalidInput("A boto3 client takes no HTTP options.", "Set them in its botocore Config.")
        return Hook(recorder).attach(boto3)
    require("httpx2", "anthropic")
    from .http import AsyncRecordingClient, RecordingClient

    return (AsyncRecordingClient if asynchronous else RecordingClient)(recorder, **client_options)


@contextmanager
def recording_to(
    target: "Branch | str | None" = None,
    *,
    agent: str | None = None,
    account: str | None = None,
    owner: str | None = None,
    metadata: Mapping[str, Json] | None = None,
    messages: bool | None = None,
    strict: bool | None = None,
) -> Iterator[None]:
    """Within the block, this thread's or task's calls go to this branch or id, through any recording client.

    What is left out stays as the enclosing block, or else the client, has it.
    """
    branch, id = (None, target) if isinstance(target, str) else (target, None)
    token = CURRENT.set((*CURRENT.get(), Settings.of(branch, id, agent, account, owner, metadata, messages, strict)))
    try:
        yield
    finally:
        CURRENT.reset(token)
