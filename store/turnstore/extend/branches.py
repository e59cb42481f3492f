"""A framework's own names for its conversations, as branches of a store."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from turnstore_projections.errors import Conflict, Erased, InvalidInput, NotFound
from turnstore_projections.jsonio import Json
from turnstore_projections.payloads.entries import BranchState, branch_state
from turnstore_projections.payloads.profile import Profile
from turnstore_projections.validation import check_name

from ..branch import Branch, address_of
from ..engine import names
from ..engine.reader import Reader
from ..store import Store, context_of


def read_branch(branch: Branch, wire: str | None = None, at: int | None = None) -> BranchState:
    """The history that the model sees, in this wire's form, with the branch's head, status and state."""
    context, ref = address_of(branch)
    return context.journal.read(ref, lambda loaded: branch_state(loaded.history, wire), at)


class Branches:
    """Finds the branch for each of a framework's names. A name that was deleted starts afresh on another branch.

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
        """None if the name is free. Another owner's branch is `NotFound`, and an erased one is `Erased`."""
        use = self._current(name)
        return self.store.branch(use.id, self.profile, owner=owner) if use.ref else None

    def open(self, name: str, owner: str | None = None, metadata: Mapping[str, Json] | None = None) -> Branch:
        """As `find`, but a free name gets a new conversation."""
        use = self._current(name)
        if use.ref:
            return self.store.branch(use.id, self.profile, owner=owner)
        return self.store.conversation(use.id, self.profile, owner=owner, metadata=_naming(name, use.id, metadata))

    def fork(self, branch: Branch, name: str | None = None, at: int | None = None, **options: Any) -> Branch:
        """As `branch.fork`, under this name or a new one. It is a `Conflict` if the name is in use."""
        if name is None:
            return branch.fork(at, **options)
        if (use := self._current(name)).ref:
            raise Conflict(f"The id {name!r} is taken.", "Choose another, or open that branch.")
        metadata = _naming(name, use.id, options.pop("metadata", None))
        return branch.fork(at, id=use.id, metadata=metadata, **options)

    def delete(self, name: str, owner: str | None = None) -> None:
        """Destroys all of the branch that no fork inherits. The name is then free, even if it had been erased."""
        try:
            branch = self.find(name, owner)
        except Erased:
            self.free(name)
            return
        with suppress(NotFound):
            if branch:
                branch.delete()

    def free(self, name: str) -> None:
        """Lets an erased name be used again. Unlike `delete`, it leaves alone a branch that has the name by now."""
        *earlier, last = self._uses(name)
        if not last.ref and earlier and earlier[-1].status == "erased":
            with suppress(NotFound):  # A later use that is deleted at once marks the name as free.
                self.store.conversation(last.id, self.profile, metadata=_naming(name, last.id, None)).delete()

    def name_of(self, branch: Branch) -> str:
        _, ref = address_of(branch)
        return (names.name_of(self._log, ref, Reader(self._log, ref).tip) if "#" in ref.id else None) or ref.id

    def live(self, owner: str | None = None, metadata: Mapping[str, Json] | None = None) -> Iterator[Branch]:
        """Every branch of this owner or of any, forks included, from the conversation that was last spoken in."""
        for listing in self.store.conversations(owner=owner, metadata=metadata):
            ids = [listing.latest_branch]
            with suppress(NotFound, Erased):
                if listing.branches > 1:
                    ids = [node.id for node in self.store.tree(listing.latest_branch) if not node.deleted]
            for id in ids:
                with suppress(NotFound, Erased):
                    yield self.store.branch(id, self.profile)

    def _uses(self, name: str) -> Iterator[names.Use]:
        return names.uses_of(self._log, self.store.tenant_name, check_name(name, "conversation id"))

    def _current(self, name: str) -> names.Use:
        """An erased name stays erased until it is deleted, so that a live agent cannot write it all back."""
        *earlier, last = self._uses(name)
        return earlier[-1] if not last.ref and earlier and earlier[-1].status == "erased" else last


def _naming(name: str, id: str, metadata: Mapping[str, Json] | None) -> Mapping[str, Json] | None:
    return metadata if id == name else {**(metadata or {}), names.NAME: name}
