"""What every recording client does ahead of sending: tell a model call from other traffic, and store it."""

import warnings
from collections.abc import Callable, Mapping
from functools import partial

from ..clients.call import is_under_way
from ..clients.failures import secrets_of
from .branch_matcher import BranchMatcher
from .callers import Caller
from .collector import watch_collections
from .endpoints import endpoint_of
from .exchange import Exchange
from .placement import AlreadyRecorded
from .settings import Settings


class Recorder:
    """Stores the model calls of one recording client or proxy, each before it is sent."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._matcher = settings, BranchMatcher()
        watch_collections()

    def prepare(self, method: str, url: str, headers: Mapping[str, str]) -> Callable[[bytes], Exchange | None] | None:
        """Returns a function that records the request's body, or None for other traffic. This reads no database."""
        settings = self._settings.in_context()
        endpoint = endpoint_of(method, url, headers, settings.agent or "default", settings.account or "default")
        if endpoint is None:
            return None
        context, caller = settings.context, Caller.of(url, headers)
        is_named = bool(settings.branch or caller.conversation)
        # Where somebody else appends the messages, only they know the branch that has them.
        if context is None or not (settings.messages or is_named):
            message = "A model call was not recorded: name its branch with recording() or recording_to()."
            warnings.warn(message, RuntimeWarning, stacklevel=2)
            return None

        def begin(body: bytes) -> Exchange | None:
            if not is_named and is_under_way(body):
                return None
            try:
                placed, leaver = self._matcher.record(context, settings, caller, endpoint, body)
            except AlreadyRecorded:
                return None
            return Exchange(context, placed.ref, placed.recorded, partial(secrets_of, url, headers), leaver)

        return begin
