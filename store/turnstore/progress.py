"""How long-running calls report their progress."""

from collections.abc import Callable

Progress = Callable[[int, int], None]  # told how much is done, and of how much
