"""A framework's own names for its conversations, as branches of a store."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from turnstore_projections.errors import Conflict, Erased, InvalidInput, NotFound
from turnstore_projections.jsonio import Json
from turnstore_projections.payloads.entries import BranchState, branch_state, joined_state
from turnstore_projections.payloads.profile import Profile
from turnstore_projections.validation import check_name, check_optional_name, if_given

from ..branch import Branch, address_of
from ..engine import names
from ..engine.reader import Reader, not_found
from ..store import Store, context_of


def read_branch(branch: Branch, wire: str | None = None, at: int | None = None, *, joined: bool = False) -> BranchState:
    """The history that the model sees, in this wire's form, with the branch's head, status and state.

    With `joined`, the messages before the last exchange may come as one run of bytes, which is far quicker to read.
    """
    context, ref = address_of(branch)
    if joined and wire:
        return context.journal.read(ref, lambda loaded: joined_state(loaded.history, loaded.views, wire), at)
    return context.journal.read(ref, lambda loaded: branch_state(loaded.history, wire), at)


def identity_of(branch: Branch) -> str:
    """Text that tells a branch from any other in its database, even one that had the same id before an erasure."""
    _, ref = address_of(branch)
    return ref.uuid.hex


class Branches:
    """Finds the branch for each of a framework's names. A name that was deleted or erased starts afresh.

    Messages are written in the form of `wire`, under `profile`. A framework builds its own requests, so the profile
    matters only to the branch's `payload()` and `turn()`.
    """

    def __init__(self, store: Store, framework: str, wire: str, profile: Profile | None = None) -> None:
        if not isinstance(store, Store):
            raise InvalidInput(f"The store is of type {type(store).__name__}.", "Pass what turnstore.open() returns.")
        profile = profile or Profile(name=framework, wire=wire, model="unknown")
        if not isinstance(profile, Profile) or profile.wire != wire:
            raise InvalidInput(f"{framework} keeps {wire} messages.", "Pass a Profile for that wire.")
        self.store, self.profile, self._log = store, profile, context_of(store).log

    def find(self, name: str, owner: str | None = None) -> Branch | None:
        """None if the name is free, as it is after a deletion or an erasure. Another owner's branch is `NotFound`."""
        ref = next((use.live for use in self._uses(name) if use.live), None)
        if ref is None:
            return None
        branch = Branch(context_of(self.store), ref, self.profile)
        if check_optional_name(owner, "owner") is not None and branch.owner != owner:
            raise not_found(name)
        return branch

    def open(self, name: str, owner: str | None = None, metadata: Mapping[str, Json] | None = None) -> Branch:
        """As `find`, but a free name gets a new conversation."""

        def create(id: str) -> Branch:
            return self.store.conversation(
                id, self.profile, owner=if_given(owner), metadata=_naming(name, id, metadata)
            )

        return self.find(name, owner) or self._start(name, create)

    def fork(self, branch: Branch, name: str | None = None, at: int | None = None, **options: Any) -> Branch:
        """As `branch.fork`, under this name or a new one. It is a `Conflict` if the name is in use."""
        if name is None:
            return branch.fork(at, **options)
        if self.find(name):
            raise Conflict(f"The id {name!r} is taken.", "Choose another, or open that branch.")
        metadata = options.pop("metadata", None)
        return self._start(name, lambda id: branch.fork(at, id=id, metadata=_naming(name, id, metadata), **options))

    def delete(self, name: str, owner: str | None = None) -> None:
        """Destroys all of the branch that no fork inherits. The name is then free."""
        if branch := self.find(name, owner):
            with suppress(NotFound, Erased):
                branch.delete()

    def name_of(self, branch: Branch) -> str:
        _, ref = address_of(branch)
        return names.name_of(self._log, ref, Reader(self._log, ref).tip) if "#" in ref.id else ref.id

    def live(self, owner: str | None = None, metadata: Mapping[str, Json] | None = None) -> Iterator[Branch]:
        """Every branch of this owner or of any, forks included, from the conversation that was last spoken in."""
        for listing in self.store.conversations(owner=if_given(owner), metadata=metadata):
            ids = [listing.latest_branch]
            with suppress(NotFound, Erased):
                if listing.branches > 1:
                    ids = [node.id for node in self.store.tree(listing.latest_branch) if not node.deleted]
            for id in ids:
                with suppress(NotFound, Erased):
                    yield self.store.branch(id, self.profile)

    def _uses(self, name: str) -> Iterator[names.NameUse]:
        return names.uses_of(self._log, self.store.tenant_name, check_name(name, "conversation id"))

    def _start(self, name: str, create: Callable[[str], Branch]) -> Branch:
        """Tries the name's ids in order, and passes over one that a deleted branch still holds."""
        *earlier, unused = self._uses(name)
        for use in earlier:
            try:
                return create(use.id)
            except (NotFound, Conflict):
                if self.store.status(use.id) != "deleted":
                    raise
        return create(unused.id)


def _naming(name: str, id: str, metadata: Mapping[str, Json] | None) -> Mapping[str, Json] | None:
    return metadata if id == name else {**(metadata or {}), names.NAME: name}
