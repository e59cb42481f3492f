"""Tables that are derived from the log: dropping and rebuilding them changes no result."""

from .database import Transaction

TABLES: dict[str, tuple[str, ...]] = {"sqlite": (), "postgres": ()}


def forget(transaction: Transaction, kind: str, conversation: int) -> None:
    """Removes all that was derived from a conversation, and marks its branches to be taken in again."""
    params = {"conversation": conversation}
    transaction.execute("DELETE FROM {snapshots} WHERE conversation = :conversation", params)
    transaction.execute("UPDATE {branches} SET stale = TRUE WHERE conversation = :conversation", params)
