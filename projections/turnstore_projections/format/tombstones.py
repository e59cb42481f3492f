"""What is left of a conversation once it has been erased."""

from hashlib import sha256


def name_of(tenant: str, id: str) -> bytes:
    """The digest that stands for a branch's id where the id itself must not outlast erasure."""
    return sha256(f"{tenant}\n{id}".encode()).digest()
