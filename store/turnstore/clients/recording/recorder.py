"""What every recording client does ahead of sending: tell a model call from other traffic, and store it."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial

from ..failures import secrets_of
from .exchange import Exchange
from .lines import AlreadyRecorded, Lines
from .routes import route_of
from .settings import Settings


class Recorder:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._lines = settings, Lines()

    def prepare(self, method: str, url: str, headers: Mapping[str, str]) -> Callable[[bytes], Exchange | None] | None:
        """What records this request's body, or None if it is no model call. Only the former touches the database."""
        settings = self._settings.in_context()
        route = route_of(method, url, headers, settings.agent or "default", settings.account or "default")
        if route is None:
            return None
        journal = settings.journal
        if journal is None or settings.branch is None:
            message = "A model call was not recorded: name its branch with recording() or recording_to()."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return None

        def begin(body: bytes) -> Exchange | None:
            try:
                ref, recorded = self._lines.record(journal, settings, route, body)
            except AlreadyRecorded:
                return None
            return Exchange(journal, ref, recorded, partial(secrets_of, url, headers))

        return begin
