"""What an id stands for when a person types it, as the command line and the service both take it."""

from . import Ledger, Store


def ledger_named(store: Store, id: str, forks: bool | None) -> Ledger:
    """`forks` is by default on for a conversation's id. That id names the forks even if its branch is deleted."""
    if forks is not False and store.status(id) == "deleted":
        root = store.tree(id)
        survivor = next((node for node in root if not node.deleted), None)
        if survivor and root.id == id:
            id, forks = survivor.id, True
    branch = store.branch(id)
    return branch.ledger(forks=branch.forked_at is None if forks is None else forks)
