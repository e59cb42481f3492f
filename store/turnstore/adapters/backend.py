"""What every backend needs: a branch for an id, a hold on it for one run, and threads to wait in."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from threading import RLock
from typing import Any, ClassVar, Self

from turnstore_projections.commands.inputs import Input
from turnstore_projections.errors import BranchBusy, InvalidInput, NotFound
from turnstore_projections.history.message import Message
from turnstore_projections.jsonio import Json
from turnstore_projections.payloads.profile import Profile, cache_key_for
from turnstore_projections.validation import check_name

from ..aio.workers import Workers
from ..branch import Branch
from ..store import Store
from ..turn import Turn

WORKERS = Workers()


def open_branch(store: Store, id: str, profile: Profile, owner: str | None) -> Branch:
    """The conversation or fork with this id, or else a new conversation."""
    try:
        return store.branch(id, profile, owner=owner)
    except NotFound:
        return store.conversation(id, profile, owner=owner)


def profile_in(store: Store, framework: str, wire: str, profile: Profile | None) -> Profile:
    """Checks a backend's arguments, and gives the profile that it writes under."""
    if not isinstance(store, Store):
        raise InvalidInput(f"The store is of type {type(store).__name__}.", "Pass what turnstore.open() returns.")
    profile = profile or Profile(name=framework, wire=wire, model="unknown")
    if not isinstance(profile, Profile) or profile.wire != wire:
        raise InvalidInput(f"{framework} keeps {wire} messages.", "Pass a Profile for that wire.")
    return profile


class SessionBackend:
    """The conversation or fork `session_id` in `store`, created for `owner` on first use.

    A framework builds its own requests, so `profile` only matters to the branch's `payload()` and `turn()`.
    """

    framework: ClassVar[str]
    wire: ClassVar[str]

    def __init__(
        self, session_id: str, store: Store, *, owner: str | None = None, profile: Profile | None = None
    ) -> None:
        profile = profile_in(store, self.framework, self.wire, profile)
        self.session_id, self.store = check_name(session_id, "session id"), store
        self._owner, self._profile = owner, profile

    @cached_property
    def branch(self) -> Branch:
        return open_branch(self.store, self.session_id, self._profile, self._owner)

    @property
    def cache_key(self) -> str:
        """A prompt cache key that every fork shares. The framework's own differs for each."""
        return cache_key_for(self.store.tenant_name, self.branch.conversation)

    def recording(self, **options: Any) -> Any:
        """`turnstore.recording` on this branch, for requests only: an async HTTP client, or with `boto3=` that one."""
        from ..recording_client import recording

        return recording(self.branch, **{"asynchronous": "boto3" not in options, **options, "messages": False})

    def _forked(self, at: int | None, before: int | None, boundary: str | None, id: str | None) -> Self:
        fork = self.branch.fork(at, before=before, boundary=boundary, id=id)
        return type(self)(fork.id, self.store, owner=self._owner, profile=self._profile)


class Hold:
    """Keeps other writers off a branch for one run of a framework. Without it taken, a write waits for its turn."""

    def __init__(self, branch: Branch) -> None:
        self.branch = branch
        self.turn: Turn | None = None
        self.lock = RLock()

    def take(self, *, resume: bool) -> bool:
        """True if it took up a suspended turn, which it does only with `resume`."""
        with self.lock:
            try:
                self.turn = self.turn or self.branch.turn()
            except BranchBusy:
                if not resume or self.branch.status != "suspended":
                    raise
                self.turn = self.branch.resume()
                return True
            return False

    def append(self, messages: Sequence[Input], state: Mapping[str, Json] | None = None) -> list[Message]:
        with self.lock:
            return (self.turn or self.branch).append(*messages, state=state, repair=True)

    def release(self, *, suspend: bool = False, failed: bool = False) -> None:
        with self.lock:
            turn, self.turn = self.turn, None
            if turn and suspend:
                turn.suspend()
            elif turn:
                turn.close(failed=failed)
