"""Keeps an HTTP client's turn alive between its calls, as a thread does for a turn in the library's own process."""

import time
from contextlib import suppress
from threading import Lock

from .. import Store, Turn, TurnstoreError
from ..store import context_of


class Holds:
    """A turn's lease is renewed for as long as it is in here. Any worker can still carry the turn on."""

    def __init__(self, store: Store) -> None:
        self._leases, self._lock = context_of(store).leases, Lock()
        self._turns: dict[str, tuple[Turn, float]] = {}

    def keep(self, turn: Turn, seconds: float) -> None:
        with self._lock:
            earlier = self._turns.get(turn.token)
            self._turns[turn.token] = turn, time.monotonic() + seconds
        if earlier:
            earlier[0].detach()
        self._leases.keep(self)

    def drop(self, token: str, only: Turn | None = None) -> None:
        with self._lock:
            if (held := self._turns.get(token)) and only in (None, held[0]):
                del self._turns[token]
                held[0].detach()

    def renew(self) -> None:
        """Called with each round of renewals. Lets go of turns whose time is up, or that ended elsewhere."""
        with self._lock:
            held = list(self._turns.values())
        for turn, deadline in held:
            with suppress(TurnstoreError):
                if time.monotonic() > deadline or turn.interrupted:
                    self.drop(turn.token, turn)
