"""`recording` and `recording_to`, which point the recorder at a store or a branch."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any, Literal

from turnstore_projections.commands.inputs import pack_metadata
from turnstore_projections.errors import InvalidInput
from turnstore_projections.jsonio import Json
from turnstore_projections.validation import check_optional_name

from .aio.proxies import unwrapped
from .branch import Branch, address_of
from .extras import require
from .recorder.settings import CURRENT, Settings
from .store import Store, context_of

if TYPE_CHECKING:
    from .recorder.recorder import Recorder


def recording(
    target: Store | Branch | Callable[[], Branch] | None = None,
    id: str | None = None,
    *,
    agent: str = "default",
    account: str = "default",
    owner: str | None = None,
    metadata: Mapping[str, Json] | None = None,
    messages: bool = True,
    strict: bool = False,
    asynchronous: bool = False,
    library: Literal["httpx2", "httpx"] | None = None,
    boto3: Any = None,
    **client_options: Any,
) -> Any:
    """Makes an HTTP client that records model calls. Given a `boto3` client, it hooks into that one and returns it.

    `target` is a branch, or a store and the `id` of a conversation, which is created with `owner` and `metadata` if
    need be. `recording_to` overrides either. With a store alone, each call's conversation is found from its headers or
    its history. With `messages=False` somebody else appends the branch's messages.
    With `strict`, an accidental break raises `PrefixBroken` before it is sent. The client is of the HTTP `library`
    named, by default httpx2 where that is installed. A `target` that is a function gives the branch for each call.
    """
    from .recorder.recorder import Recorder

    recorder = Recorder(_settings(target, id, agent, account, owner, metadata, messages, strict))
    if boto3 is not None:
        from .recorder.boto import BotoRecorder

        if asynchronous or library or client_options:
            raise InvalidInput("A boto3 client takes no HTTP options.", "Set them in its botocore Config.")
        return BotoRecorder(recorder).attach(boto3)
    if library not in (None, "httpx2", "httpx"):
        raise InvalidInput(f"There is no recording client for {library!r}.", 'Pass library="httpx2" or "httpx".')
    module = require(library or ("httpx2" if find_spec("httpx2") else "httpx"), "anthropic")
    from .recorder.http import recording_client

    return recording_client(module, recorder, asynchronous, client_options)


def recorder_for(store: Store, conversation: str | None, owner: str | None) -> "Recorder":
    """The recorder of a proxy."""
    from .recorder.recorder import Recorder

    return Recorder(_settings(store, conversation, None, None, owner, None, True, False))


@contextmanager
def recording_to(
    target: Branch | str | None = None,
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
    token = CURRENT.set((*CURRENT.get(), _settings(branch, id, agent, account, owner, metadata, messages, strict)))
    try:
        yield
    finally:
        CURRENT.reset(token)


def _settings(
    target: object,
    id: str | None,
    agent: str | None,
    account: str | None,
    owner: str | None,
    metadata: Mapping[str, Json] | None,
    messages: bool | None,
    strict: bool | None,
) -> Settings:
    settings = Settings(
        branch=check_optional_name(id, "branch id"),
        agent=check_optional_name(agent, "agent"),
        account=check_optional_name(account, "account"),
        owner=check_optional_name(owner, "owner"),
        metadata=None if metadata is None else pack_metadata(metadata),
        messages=messages,
        strict=strict,
    )
    if callable(follow := target):  # A session backend moves to a new branch when its id starts afresh.
        target, settings = follow(), settings._replace(current=lambda: address_of(follow())[1])
    target = unwrapped(target)
    if isinstance(target, Store):
        return settings._replace(context=context_of(target), tenant=target.tenant_name)
    if isinstance(target, Branch) and id is None:
        context, ref = address_of(target)
        return settings._replace(context=context, tenant=ref.tenant, branch=ref)
    if target is not None:
        raise InvalidInput(f"Cannot record to this {type(target).__name__}.", "Pass a branch, or a store and an id.")
    return settings
